"""Stores the same values in different memory layouts, since kernels have a code path for each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

# 'mixed' has the first operand contiguous and the others strided.
LAYOUTS = ("contiguous", "transposed", "strided", "offset", "channels_last", "mixed")
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def lay_out(tensor: Tensor, layout: str, device: str = "cpu", position: int = 0) -> Tensor:
    """Return a copy in the layout, or a contiguous copy if the tensor has too few dimensions for that layout."""
    shape, options = tensor.shape, {"dtype": tensor.dtype, "device": device}
    if layout == "transposed":
        space = torch.empty(shape[::-1], **options).permute(tuple(reversed(range(len(shape)))))
    elif shape and (layout == "strided" or (layout == "mixed" and position > 0)):
        space = torch.zeros((*shape[:-1], 2 * shape[-1] + 1), **options)[..., 1::2]
    elif layout == "offset":
        space = torch.empty(tensor.numel() + 1, **options)[1:].view(shape)
    elif layout == "channels_last" and len(shape) in CHANNELS_LAST:
        space = torch.empty(shape, memory_format=CHANNELS_LAST[len(shape)], **options)
    else:
        space = torch.empty(shape, **options)
    return space.copy_(tensor, non_blocking=space.is_cuda)


def differs_from_contiguous(layout: str, tensors: list[Tensor]) -> bool:
    if layout == "channels_last":
        return any(tensor.dim() in CHANNELS_LAST for tensor in tensors)
    if layout == "transposed":
        return any(tensor.dim() > 1 for tensor in tensors)
    return layout != "mixed" or len(tensors) > 1


@contextlib.contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Use this many threads within the block. With None, use as many as the run was given."""
    before = torch.get_num_threads()
    if count in (None, before):
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
