"""Reductions, indexing, products and layers against their definitions, at sizes around the width of a vector."""

from support.sweep import SMALLEST, TINY, WHOLE_VECTORS, WITH_TAIL, Row, Setting, over, sweep
from tables.everything import RESIZING, SHAPED

COMMON_LAYOUTS = ("contiguous", "channels_last")


@over(SHAPED)
def test_common_layouts(row: Row) -> None:
    sweep(row, [Setting(WITH_TAIL.shape, COMMON_LAYOUTS)])


@over(SHAPED)
def test_other_layouts_and_sizes(row: Row) -> None:
    others = [layout for layout in WITH_TAIL.layouts if layout not in COMMON_LAYOUTS]
    sweep(row, [Setting(WITH_TAIL.shape, others), WHOLE_VECTORS, TINY])


@over(RESIZING)
def test_less_than_a_vector(row: Row) -> None:
    sweep(row, [SMALLEST])
