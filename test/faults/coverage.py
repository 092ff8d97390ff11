"""Which of the operators that have a kernel for a device are called. Overloads and in-place forms count as one."""

import json
import re

from test.faults.copies import NATIVE, compiled, run_python

TARGETS = {"cpu": 0.95, "cuda": 0.9}
WITH_A_KERNEL = """
import json, sys, torch
keys = [kind + sys.argv[1].upper() for kind in ("", "Sparse", "SparseCsr", "Quantized", "NestedTensor")]
names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
print(json.dumps([name for name in names if any(has_kernel(name, key) for key in keys)]))
"""
FOLDERS = "from torch.utils import cpp_extension as c; print(*c.include_paths()); print(*c.library_paths())"


def library(copy):
    includes, libraries = (line.split() for line in run_python(copy, "-c", FOLDERS).splitlines()[-2:])
    flags = [*(f"-I{each}" for each in (*includes, copy.prefix / "include")), *(f"-L{each}" for each in libraries)]
    return compiled((NATIVE / "calls.cpp").read_text(), "-DNDEBUG", *flags, "-ltorch_cpu", "-lc10", language="c++")


def base_name(operator):
    name = re.search(r"::(\w+)", operator)[1]
    return re.sub("^__i", "__", name) if name.endswith("__") else name.rstrip("_")


def unreached(copy, places, device):
    """All operators with a kernel, and those of them that are not among the traced places."""
    existing = set(map(base_name, json.loads(run_python(copy, "-c", WITH_A_KERNEL, device))))
    called = {base_name(place) for place in places if place.startswith(f"called {device} aten::")}
    return existing, sorted(existing - called)


def print_share(copy, places, device):
    """Return the target if it is missed."""
    existing, left = unreached(copy, places, device)
    share = 1 - len(left) / len(existing)
    line = (
        f"basic calls {len(existing) - len(left)} of {len(existing)} operators with a kernel for {device} ({share:.1%})"
    )
    print(f"{line}. Not reached: {' '.join(left)}", flush=True)
    return [f"{line}, below {TARGETS[device]:.0%}"] if share < TARGETS[device] else []
