name: BLIS
aliases: [AOCL-BLAS]
