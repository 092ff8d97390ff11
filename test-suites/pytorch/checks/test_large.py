"""Every operator, at sizes where kernels split their work into blocks and between threads."""

from support.sweep import LARGE, Row, over, sweep
from tables.everything import POINTWISE, SHAPED


@over(POINTWISE)
def test_pointwise(row: Row) -> None:
    sweep(row, LARGE)


@over(SHAPED)
def test_shaped(row: Row) -> None:
    sweep(row, LARGE)
