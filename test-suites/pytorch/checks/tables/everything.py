"""All the tables, by the kind of their rows."""

from tables import backends, binary, indexing, layers, optimizers, products, reductions, unary, windows

POINTWISE = unary.UNARY + binary.BINARY + optimizers.STEPS
SHAPED = [
    *reductions.REDUCTIONS, *reductions.SCANS, *reductions.SORTING, *optimizers.NORMS,
    *indexing.COPIES, *indexing.INDEXING, *indexing.EMBEDDING,
    *products.PRODUCTS, *products.TRANSFORMS,
    *windows.CONVOLUTIONS, *windows.POOLING, *windows.RESAMPLING,
    *layers.NORMALISATION, *layers.ATTENTION, *layers.RECURRENT, *layers.LOSSES,
]  # fmt: skip
# The operands or results of these differ from the requested size, so tiny and partial vectors need more sizes.
RESIZING = [
    row
    for row in (*SHAPED, *backends.BACKENDS)
    if row.name.startswith(("upsample", "embedding", "glu", "fused.", "pad.replicate", "pixel_", "adaptive_avg"))
]
