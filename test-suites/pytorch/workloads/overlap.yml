# Computation beside communication on CPUs, over Gloo. gpu.yml has patterns for NCCL.
workloads:
  # As in data-parallel training: gradients are summed while the backward pass goes on.
  - name: gemm-beside-all-reduce
    kind: overlap
    axes: {compute: {}, data: {}}
    blocks:
      - {op: gemm, axis: compute, size: 512}
      - {op: all_reduce, axis: data, size: 4M}

  # As in sharded training: the next layer's weights are fetched while experts exchange tokens.
  - name: all-gather-beside-all-to-all
    kind: overlap
    axes: {weights: {}, experts: {}}
    blocks:
      - {op: all_gather, axis: weights, size: 2M}
      - {op: all_to_all, axis: experts, size: 2M}
