"""Runs before a distributed test file, and avoids a deadlock that correct builds have too. Forked ranks inherit this.

Gloo's thread needs the GIL to free the tensors of its last operation. If the group is destroyed before that, the main
thread holds the GIL and waits for Gloo's thread forever. A short sleep lets Gloo's thread finish.
"""

import functools
import sys
from time import sleep
from typing import Any

_SECONDS = 0.05

# It is absent if the build has no distributed support, or the file must be the first to import torch.
if c10d := sys.modules.get("torch.distributed.distributed_c10d"):
    _destroy = c10d.destroy_process_group

    @functools.wraps(_destroy)
    def _sleep_and_destroy(*arguments: Any, **options: Any) -> Any:
        sleep(_SECONDS)
        return _destroy(*arguments, **options)

    for module in (c10d, sys.modules["torch.distributed"]):
        vars(module)["destroy_process_group"] = _sleep_and_destroy
