workloads:
- {kind: gemm, time: 0.02s}
