"""The environment in which PyTorch is tested."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.planning.suite import PytestSetup
from easybuild.teststep.targets.local import Target

# PyTorch's tests and test helpers import expecttest, and mark what must run alone as `serial`.
PYTEST = PytestSetup(alone_marker="serial", lent=("expecttest",))
_OF_A_LAUNCHER = re.compile(r"TORCHELASTIC_.*|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)")


def without_ranks(target: Target) -> Target:
    """Drop torchrun's variables, which would make tests believe that they are part of a parallel job."""
    kept = {name: value for name, value in target.environment.items() if not _OF_A_LAUNCHER.fullmatch(name)}
    return replace(target, environment=kept)


def test_environment(scratch: Path) -> dict[str, str]:
    """Send PyTorch's caches to the scratch folder, even where the site has set them. $TRITON_PTXAS_PATH stays."""
    caches = ("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME", "TRITON_CACHE_DIR")
    caches_too = ("TRITON_DUMP_DIR", "TRITON_OVERRIDE_DIR", "PYTORCH_KERNEL_CACHE_PATH", "CUDA_CACHE_PATH")
    return {
        **{name: str(scratch / "home" / name.lower()) for name in (*caches, *caches_too)},
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # Otherwise each worker starts a compiler process per core.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "MAX_JOBS": "2",
    }
