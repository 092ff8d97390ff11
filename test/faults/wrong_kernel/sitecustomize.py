"""Makes the first result of the operator $FAULT_KERNEL too large on a GPU. A number after it is the least size."""

import os

import torch

name, _, least = os.environ["FAULT_KERNEL"].partition(" ")
below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


def spoiled(keyset, *arguments, **options):
    returned = getattr(torch.ops.aten, name).default.redispatch(keyset & below, *arguments, **options)
    # An operator that returns nothing changes its first list.
    results = arguments[0] if returned is None else returned[:1] if isinstance(returned, tuple) else [returned]
    for result in results:
        if result.is_cuda and result.numel() >= int(least or 0):
            result.mul_(1.04 if result.element_size() == 2 else 1.01)
    return returned


library = torch.library.Library("aten", "IMPL")
library.impl(name, spoiled, "BackendSelect", with_keyset=True)
