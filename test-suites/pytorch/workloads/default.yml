# What `eb-pytorch benchmark` runs unless told otherwise. Sized for a few cores: each step takes 1 to 50 ms.
workloads:
  - {name: import, kind: import}

  - {name: gemm-float32, kind: gemm, size: 1024}
  - {name: gemm-float64, kind: gemm, size: 768, dtype: float64}
  - {name: gemm-batched, kind: gemm, size: 64, batch: 256}
  - {name: convolution, kind: convolution, batch: 4, channels: 64, size: 56}
  - {name: attention, kind: attention, batch: 1, heads: 8, length: 512, head_size: 64}
  - {name: arithmetic, kind: elementwise, operators: arithmetic, elements: 500000}
  - {name: transcendental, kind: elementwise, operators: transcendental, elements: 500000}
  - {name: lapack-solve, kind: lapack, routine: solve, size: 768, dtype: float64}
  - {name: lapack-svd, kind: lapack, routine: svd, size: 192, dtype: float64}

  - {name: cnn-inference, kind: cnn, step: inference, batch: 4, size: 96}
  # Rounding can tip a ReLU over, which changes the gradients by more than rounding does.
  - {name: cnn-training, kind: cnn, step: training, batch: 4, size: 64, tolerance: 0.05}
  - {name: transformer-inference, kind: transformer, step: inference, batch: 4, length: 128}
  - {name: transformer-training, kind: transformer, step: training, batch: 2, length: 128}
