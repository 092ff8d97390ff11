# What a site would write once it has found the causes: three defects of this build, which basic is right to report.
include: [basic.yml]
known_failures:
  - &complex-dot
    test: checks/test_*::*complex_dot*
    reason: With BLAS=OpenBLAS, PyTorch 2.6 does not find out how cdotu and zdotu return their result, and reads zero
    link: https://github.com/pytorch/pytorch/issues/99868
  - <<: *complex-dot
    test: test_linalg::*::test_*dot_vs_numpy_cpu_complex*
  - <<: *complex-dot
    test: test_linalg::*::test_matmul_small_brute_force_1d_Nd_cpu_complex*
  - test: checks/test_pointwise::test_extremes[log1p]
    reason: The log1p of Debian's SLEEF overflows near the largest double
  - test: checks/test_large::test_shaped[attention.long]
    reason: Where oneDNN finds AMX, bfloat16 attention needs the AVX-512 kernels, which kernels.cmake leaves out
    flaky: true  # it depends on the processor
