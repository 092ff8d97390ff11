"""Groups of dtypes, by the names that the tables use."""

import torch

HALVES = (torch.bfloat16, torch.float16)
SINGLE_DOUBLE = (torch.float32, torch.float64)
FLOATS = SINGLE_DOUBLE + HALVES
COMPLEX = (torch.complex64, torch.complex128)
SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
INTEGERS = (*SIGNED, torch.uint8)
BOOL = (torch.bool,)
INEXACT = FLOATS + COMPLEX
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
ALL = NUMBERS + BOOL
BLAS = SINGLE_DOUBLE + COMPLEX


def name_dtype(dtype: torch.dtype) -> str:
    return str(dtype).split(".")[1]


def widest(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which references are computed."""
    return torch.complex128 if dtype.is_complex else torch.float64


def epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype in INEXACT else 0.0


def smallest(dtype: torch.dtype) -> float:
    """Return the step between subnormal numbers."""
    return torch.finfo(dtype).tiny * torch.finfo(dtype).eps
