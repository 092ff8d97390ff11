"""Every operator above the size at which kernels block their work and share it between threads."""

from support.sweep import LARGE, Subject, over, sweep
from tables.everything import POINTWISE, SHAPED


@over(POINTWISE)
def test_pointwise(subject: Subject) -> None:
    sweep(subject, LARGE)


@over(SHAPED)
def test_shaped(subject: Subject) -> None:
    sweep(subject, LARGE)
