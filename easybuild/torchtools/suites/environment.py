"""The environment in which PyTorch is tested."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.drivers.pytest import PytestDriver
from easybuild.teststep.lists.manifest import read_manifest
from easybuild.teststep.paths import TEST_SUITES
from easybuild.teststep.targets.callers_shell import drop_variables
from easybuild.teststep.targets.local import Target

SHIPPED = TEST_SUITES / "pytorch"
MANIFEST = read_manifest(SHIPPED)
# PyTorch's tests and test helpers import it.
PROVIDED = ("expecttest",)
# After such an error, every later test of the process would fail.
LOST_GPU = ("CUDA error: ", "HIP error: ")


@dataclass(frozen=True)
class PyTorchDriver(PytestDriver):
    """pytest, with the conventions of PyTorch's tests."""

    alone_marker: str = "serial"
    starters: tuple[str, ...] = ("run_tests", "run_rank")


def drop_rank_variables(target: Target) -> Target:
    """Return the target without torchrun's variables, which would make tests act as part of a parallel job."""
    return drop_variables(target, MANIFEST.patterns["launcher_variables"])


def build_test_variables(scratch: Path) -> dict[str, str]:
    """Return variables that move PyTorch's caches to the scratch folder. $TRITON_PTXAS_PATH is not changed."""
    caches = ("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME", "TRITON_CACHE_DIR")
    caches_too = ("TRITON_DUMP_DIR", "TRITON_OVERRIDE_DIR", "CUDA_CACHE_PATH")
    return {
        **{name: str(scratch / "home" / name.lower()) for name in (*caches, *caches_too)},
        # PyTorch does not make this folder, and without it each process compiles the same kernels again.
        "PYTORCH_KERNEL_CACHE_PATH": str(scratch / "home" / ".cache"),
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # Otherwise each worker starts a compiler process per core.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "MAX_JOBS": "2",
    }
