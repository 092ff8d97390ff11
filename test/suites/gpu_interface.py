"""Run by the Python of a CUDA build, with no GPU: prints, as JSON, what the GPU checks use and that build lacks."""

import ast
import importlib
import inspect
import json
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

CHECKS = Path(sys.argv[1])
sys.path.insert(0, str(CHECKS))
FILES = [
    "test_cuda_build.py", "test_gpu.py", "test_gpu_numerics.py", "test_nccl.py", "support/gpu.py",
    "support/attention.py", "support/gpu_memory.py", "support/collectives.py", "support/ranks.py",
]  # fmt: skip
# What the checks call these modules, some of which they import late.
ALIASES = {
    "torch": "torch",
    "dist": "torch.distributed",
    "F": "torch.nn.functional",
    "attention": "torch.nn.attention",
    "module": "torch.distributed._symmetric_memory",
    "symmetric_memory()": "torch.distributed._symmetric_memory",
}
SERVING_CUDA = (
    "CUDA",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)


def resolve(text):
    """Return the object for a name such as dist.ReduceOp.AVG, or None if the name is not torch's."""
    head, *parts = text.split(".")
    if head not in ALIASES or not all(map(str.isidentifier, parts)):
        return None
    found = importlib.import_module(ALIASES[head])
    for part in parts:
        found = found and getattr(found, part)  # The default group is None until there is one.
    return found


def missing_names():
    for node in (node for file in FILES for node in ast.walk(ast.parse((CHECKS / file).read_text()))):
        name = node.func if isinstance(node, ast.Call) else node
        if not isinstance(name, ast.Attribute):
            continue
        try:
            found = resolve(ast.unparse(name))
        except ImportError as error:
            yield error.name
        except AttributeError:
            yield ast.unparse(name)
        else:
            if isinstance(node, ast.Call) and not takes(found, [each.arg for each in node.keywords if each.arg]):
                yield ast.unparse(node)


def takes(function, keywords):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True  # A function that is written in C++ has no signature.
    try:
        signature.bind_partial(**dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.names.add(operator.name())
        return operator(*arguments, **options or {})


def rows_without_kernels():
    """Run each row on the CPU, forward and backward, and ask the dispatcher about the operators that it reached."""
    from support.batching import check_claims
    from support.sweep import TINY, solve
    from tables.gpu import on_gpu

    for row in on_gpu([torch.float32, torch.int64]):
        if getattr(row.call, "function", True) is None:
            continue
        recording = Recording()
        try:
            problem = row.problem(row.dtypes[0], TINY.shape)
            with recording:
                check_claims(solve(row.call, problem, "contiguous"))
        except (AttributeError, pytest.skip.Exception):
            continue  # The sweep skips a private function that is missing.
        for name in recording.names:
            has_kernel = any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in SERVING_CUDA)
            if not has_kernel:
                yield f"{row.name}: {name}"


if __name__ == "__main__":
    print(json.dumps({"names": sorted(set(missing_names())), "kernels": sorted(set(rows_without_kernels()))}))
