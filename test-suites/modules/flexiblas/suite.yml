name: FlexiBLAS
