# Minutes of tests: all of our checks, then cases of PyTorch's own tests. Those come from the files that have exposed
# defects of real installations, and leave out what takes seconds per case, needs gigabytes, or opens a port.
format: 1
include: [minimal.yml]
min_tests: {checks: 1200, pytorch: 1000}
groups:
  - name: compilers
    timeout: 10m
    tests:
      - checks/test_compilers
      - checks/test_headers
  - name: numerics-in-depth
    timeout: 5m
    tests:
      - checks/test_operators
      - checks/test_large
      - checks/test_whole_numbers
      - checks/test_bias
      - checks/test_linalg
      - checks/test_backends
      - checks/test_random
      - checks/test_training
      - checks/test_uncommon
  - name: shapes-on-threads
    threads: 2
    timeout: 5m
    tests:
      - checks/test_shapes::*[threads*
  - name: shapes-on-one-thread
    timeout: 5m
    tests:
      - checks/test_shapes
  - name: every-operator
    timeout: 5m
    tests:
      - checks/test_samples
  - name: jobs
    timeout: 5m
    tests:
      - checks/test_jobs
      - checks/test_neighbours
      - checks/test_optional
  - name: gpu-in-depth
    when: {accelerator: [cuda, rocm]}
    needs: {gpus: 1}
    timeout: 10m
    tests:
      - checks/test_gpu
      - checks/test_gpu_numerics
      - checks/test_gpu_samples
      - checks/test_gpu_only
      - checks/test_gpu_sizes
      - checks/test_nccl::test_one_gpu*
  - name: two-gpus
    when: {accelerator: [cuda, rocm]}
    needs: {gpus: 2}
    timeout: 5m
    tests:
      - checks/test_nccl::test_two_gpus*

  # PyTorch renames and splits its classes, and a test that moves to a class for devices gains the suffix _cpu. So a
  # selector names a class only if it needs to, and then only its beginning.

  # Miscompiled vector kernels showed here: uint8 sign on x86, and sin, log and complex abs on POWER.
  - name: upstream-unary
    needs: {modules: [numpy, scipy]}
    tests:
      - test_unary_ufuncs::*::test_reference_numerics_normal_*_cpu_uint8
      - test_unary_ufuncs::*::test_reference_numerics_large_*_cpu_float32
      - test_unary_ufuncs::*::test_contig_vs_every_other_*_cpu_float32
    exclude: ["*__refs_*"]
  # Shifts were wrong on POWER; division and powers have the most special cases.
  - name: upstream-binary
    needs: {modules: [numpy, scipy]}
    tests:
      - test_binary_ufuncs::*::test_*shift*_cpu*
      - test_binary_ufuncs::*::test_div_rounding*_cpu*
      - test_binary_ufuncs::*::test_pow_cpu*
      - test_binary_ufuncs::*::test_fmod_remainder_cpu*
    exclude: ["*__refs_*"]
  # BLAS and LAPACK: SVD was wrong on Arm, complex products at tiny sizes, and complex dot after importing NumPy.
  - name: upstream-linalg
    needs: {modules: [numpy, scipy]}
    tests:
      - test_linalg::*::test_svd_cpu*
      - test_linalg::*::test_eigh_cpu*
      - test_linalg::*::test_cholesky_cpu*
      - test_linalg::*::test_qr_cpu*
      - test_linalg::*::test_*dot_vs_numpy_cpu*
      - test_linalg::*::test_addmm_sizes_cpu*
      - test_linalg::*::test_addmv_cpu*
      - test_linalg::*::test_blas_*_cpu*
      - test_linalg::*::test_matmul_small_brute_force_1d_Nd_cpu*
  # A race in EmbeddingBag without FBGEMM showed here.
  - name: upstream-embedding
    needs: {modules: [numpy]}
    threads: 2
    tests:
      - nn/test_embedding::TestEmbedding*
    exclude:
      - &other-devices "*::*{CUDA,Cuda,XPU,Xpu,MPS,HPU,MTIA,META,LAZY,PRIVATEUSE1}{,Only}::*"
      # These take up to 40 GB.
      - "*large*"
  # The choice of a convolution backend, and each one's gradients. NNPACK's SIGFPE showed in this file.
  - name: upstream-convolution
    needs: {modules: [numpy]}
    tests:
      - nn/test_convolution::*::test_conv_backend_*_cpu
      - nn/test_convolution::*::test_conv_thnn_nhwc_cpu*
  # The bias of oneDNN's bfloat16 convolution was lost.
  - name: upstream-onednn
    needs: {modules: [numpy]}
    when: {arch: x86_64}
    tests:
      - test_mkldnn::*::test_conv1d*
      - test_mkldnn::*::test_conv2d*
      - test_mkldnn::*::test_linear*
      - test_mkldnn::*::test_conversion*
  # Group norm with channels last was wrong on POWER.
  - name: upstream-normalisation
    needs: {modules: [numpy, hypothesis]}
    tests:
      - test_nn::*::test_groupnorm_nhwc_cpu_float32
      - test_nn::*::test_GroupNorm_general{,_cpu}
      - test_nn::*::test_LayerNorm_general{,_cpu}
      - test_nn::*::test_softmax_results_cpu_float32
  # Fused attention, and the fast path of the transformer layers that calls it.
  - name: upstream-attention
    needs: {modules: [numpy]}
    tests:
      - test_transformers::*::test_scaled_dot_product_attention_*_input_dim_*
      - test_transformers::*::test_transformerencoder_batch_first_*
    exclude: [*other-devices]
  # The Python bindings of tensors and storages, whose behaviour changes with the version of Python.
  - name: upstream-tensors
    needs: {modules: [numpy]}
    tests:
      # Not TestTorchDeviceType, which takes minutes.
      - test_torch::TestTorch{,Generic*,CPU*,Cpu*}
    exclude:
      - *other-devices
      # These start an interpreter, check the docstrings, or compile for a GPU.
      - "*test_terminate_handler*"
      - "*test_doc*"
      - "*test_bmm_matmul_mixed_dtype_error*"
      # It inspects every object of the process, and fails on any other module's dead weak proxy.
      - "*test_tensor_cycle_via_slots*"
  # New versions of Python have broken scripting, which reads their syntax trees.
  - name: upstream-script
    needs: {modules: [numpy, hypothesis]}
    tests:
      - test_jit::TestList*
      - test_jit::TestDict*
      - test_jit::TestClassType*
      - test_jit::TestEnum*
    exclude: [*other-devices]
  # They have broken FX too, which rewrites code objects. The class TestFX needs a library that is not installed.
  - name: upstream-fx
    needs: {modules: [numpy]}
    tests:
      - test_fx::TestFunctionalTracing*
      - test_fx::TestSubgraphRewriter*
      - test_fx::TestConstFold*
    exclude: [*other-devices]
  # The profiler has crashed in builds with another Kineto or Python.
  - name: upstream-profiler
    needs: {modules: [numpy, psutil]}
    tests:
      - profiler/test_profiler::*::test_kineto{,_cpu}
      - profiler/test_profiler::*::test_memory_profiler{,_cpu}
      - profiler/test_profiler::*::test_source{,_cpu}
      - profiler/test_profiler::*::test_flops{,_cpu}
      - profiler/test_profiler::*::test_high_level_trace{,_cpu}
    exclude: [*other-devices]
  # Builds against one NumPy have run with another; promotion and complex numbers cost next to nothing.
  - name: upstream-interop
    needs: {modules: [numpy]}
    tests:
      - test_numpy_interop::Test*
      - test_type_promotion::Test*
      - test_complex::Test*
    exclude:
      - *other-devices
      # These need Dynamo, which a release lacks on the newest Python.
      - "*graph_break*"
      - "*test_copy_mode*"
known_failures:
  - test: checks/test_linalg::test_batch_of_large_matrices_on_threads[mkl-lu]
    reason: After set_num_threads(), PyTorch has MKL factorise a batch on threads within threads, which gives invalid pivots
    link: https://github.com/pytorch/pytorch/issues/141358
    flaky: true  # it depends on MKL's version and on the processor
  - test: checks/test_backends::test_fft_of_a_broadcast_tensor[mkl]
    reason: PyTorch hands strides of zero to MKL, which refuses them from 2024.1 on
    link: https://github.com/pytorch/pytorch/issues/154477
    when: {version: "<2.9"}
    flaky: true  # it depends on MKL's version
  - test: checks/test_compilers::test_classes_cross_into_an_extension
    reason: conda-forge compiled these releases with pybind11 3.0, and installs them with 3.1, whose internals differ
    link: https://github.com/conda-forge/pytorch-cpu-feedstock/issues/413
    when: {version: ">=2.7,<2.14", packages: {pybind11: ">=3.1"}}
    flaky: true  # a wheel has its own headers, and another build may have used 3.1
  - &before-numpy-2
    test: test_binary_ufuncs::*::test_shift_limits_cpu_uint8
    reason: The test predates NumPy 2, which refuses to put a negative number into an unsigned array
    link: https://numpy.org/neps/nep-0050-scalar-promotion.html
    when: {version: "<2.6", packages: {numpy: ">=2"}}
  - <<: *before-numpy-2
    test: test_numpy_interop::*::test_numpy_array_interface_cpu
  - <<: *before-numpy-2
    test: test_numpy_interop::*::test_parse_numpy_int_overflow_cpu
  - <<: *before-numpy-2
    test: test_numpy_interop::*::test_parse_numpy_int_cpu
    when: {version: "<2.5", packages: {numpy: ">=2"}}
  - <<: *before-numpy-2
    test: test_torch::TestTorch::test_sobolengine_distribution*
    reason: The test predates NumPy 2, whose percentile of float32 numbers is no longer a float64
    when: {version: "<2.5", packages: {numpy: ">=2"}}
  - test: test_numpy_interop::*::test_ctor_with_numpy_scalar_ctor_cpu
    reason: The release predates NumPy 2.3, whose booleans can no longer be read as integers
    link: https://github.com/pytorch/pytorch/issues/157973
    when: {version: "<2.9", packages: {numpy: ">=2.3"}}
  - test: test_unary_ufuncs::*::test_reference_numerics_normal_nn_functional_threshold_cpu_uint8
    reason: The test's reference has NumPy put -9 into an unsigned array, which NumPy 2.5 refuses
    link: https://github.com/numpy/numpy/pull/30803
    when: {packages: {numpy: ">=2.5"}}
    flaky: true  # 2.14.1 still has this reference, and a later release may correct it
  - test: test_linalg::*::test_{addmv,dot_vs_numpy}_cpu_float16
    reason: On Arm, oneDNN can refuse these float16 products as unsupported, as in conda-forge's build
    link: https://github.com/conda-forge/pytorch-cpu-feedstock/commit/7cf39e4b
    when: {arch: aarch64, version: ">=2.11"}
    flaky: true  # it depends on how oneDNN was built
  - test: checks/test_nccl::*captured_with_symmetric_memory*
    reason: Collectives on symmetric memory are known to be flaky while a CUDA graph is captured
    link: https://github.com/NVIDIA/Megatron-LM/issues/6154
    flaky: true
