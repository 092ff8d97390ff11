# Micro-batches from rank 0 to every other rank.
workloads:
  - {name: tcpstore, kind: transport, over: tcpstore, sizes: [4K, 256K, 16M]}
  - {name: files, kind: transport, over: files, sizes: [4K, 256K, 16M]}
  - {name: zeromq, kind: transport, over: zeromq, sizes: [4K, 256K, 16M]}
