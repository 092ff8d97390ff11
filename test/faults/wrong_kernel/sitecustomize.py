"""Makes the first result of the operator $FAULT_KERNEL too large on a GPU."""

import os

import torch

name, keys = os.environ["FAULT_KERNEL"], torch._C.DispatchKey
below = torch._C._dispatch_keyset_full_after(keys.BackendSelect)


def spoiled(keyset, *arguments, **options):
    returned = getattr(torch.ops.aten, name).default.redispatch(keyset & below, *arguments, **options)
    first = returned[0] if isinstance(returned, tuple) else returned
    if first.is_cuda:
        first.mul_(1.04 if first.element_size() == 2 else 1.01)
    return returned


library = torch.library.Library("aten", "IMPL")
library.impl(name, spoiled, "BackendSelect", with_keyset=True)
