# Sized for a data-centre GPU, and within 8 GB of its memory. The overlap patterns use every visible GPU.
workloads:
  - {name: gpu-gemm-bfloat16, kind: gemm, device: cuda, dtype: bfloat16, size: 4096}
  - {name: gpu-gemm-float32, kind: gemm, device: cuda, size: 4096}
  - {name: gpu-convolution, kind: convolution, device: cuda, dtype: float16, batch: 32, channels: 128, size: 56}
  - {name: gpu-attention, kind: attention, device: cuda, dtype: bfloat16, batch: 2, heads: 16, length: 4096}
  - {name: gpu-transcendental, kind: elementwise, device: cuda, operators: transcendental, elements: 8000000}
  - {name: gpu-lapack-solve, kind: lapack, device: cuda, routine: solve, size: 2048, dtype: float64}
  - {name: gpu-cnn-inference, kind: cnn, device: cuda, step: inference, batch: 64, size: 224, channels: 64}
  # Rounding can tip a ReLU over, which changes the gradients by more than rounding does.
  - {name: gpu-cnn-training, kind: cnn, device: cuda, step: training, batch: 32, size: 224, channels: 64, tolerance: 0.05}
  - &transformer
    name: gpu-transformer-inference
    kind: transformer
    device: cuda
    dtype: bfloat16
    step: inference
    batch: 16
    length: 1024
    heads: 16
  - {<<: *transformer, name: gpu-transformer-training, step: training}

  - name: gpu-gemm-beside-all-reduce
    kind: overlap
    device: cuda
    dtype: bfloat16
    axes: {compute: {}, data: {}}
    blocks:
      - {op: gemm, axis: compute, size: 4096}
      - {op: all_reduce, axis: data, size: 64M}

  - name: gpu-all-gather-beside-reduce-scatter
    kind: overlap
    device: cuda
    dtype: bfloat16
    axes: {weights: {}, gradients: {}}
    blocks:
      - {op: all_gather, axis: weights, size: 64M}
      - {op: reduce_scatter, axis: gradients, size: 64M}
