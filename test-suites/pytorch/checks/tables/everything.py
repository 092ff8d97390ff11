"""All the tables, by the kind of their rows."""

from tables import binary, indexing, layers, optimizers, products, reductions, unary, windows

POINTWISE = unary.UNARY + binary.BINARY + optimizers.STEPS
SHAPED = [
    *reductions.REDUCTIONS, *reductions.SCANS, *reductions.SORTING, *optimizers.NORMS,
    *indexing.COPIES, *indexing.INDEXING, *indexing.EMBEDDING,
    *products.PRODUCTS, *products.TRANSFORMS,
    *windows.CONVOLUTIONS, *windows.POOLING, *windows.RESAMPLING,
    *layers.NORMALISATION, *layers.ATTENTION, *layers.RECURRENT, *layers.LOSSES,
]  # fmt: skip
