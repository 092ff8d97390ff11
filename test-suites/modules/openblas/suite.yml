name: OpenBLAS
