"""The environment in which PyTorch is tested."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.planning.suite import PytestSetup
from easybuild.teststep.targets.local import Target

# PyTorch's tests and test helpers import expecttest, and mark what must run alone as `serial`.
PYTEST = PytestSetup(alone_marker="serial", starters=("run_tests", "run_rank"), lent=("expecttest",))
# Variables that change what torch or its tests do, less those that say where things are and what to compile for.
SETTINGS = (
    r"(?!\w*_(HOME|DIR|PATH|ARCH|ARCH_LIST)$)(PY)?TORCH(DYNAMO|INDUCTOR)?_.*|EXPECTTEST_.*|TRITON_INTERPRET"
    r"|(ONEDNN|DNNL|MKLDNN)_(VERBOSE|DEFAULT_FPMATH_MODE)|NVIDIA_TF32_OVERRIDE|GLOO_DEVICE_TRANSPORT"
    r"|TEST_(CONFIG|REPORT_SOURCE_OVERRIDE)|TESTS_TO_INCLUDE|BUILD_ENVIRONMENT|INSIDE_RE_WORKER|TW_JOB_USER"
)
KERNEL_CHOICES = (
    r"ATEN_CPU_CAPABILITY|(ONEDNN|DNNL)_MAX_CPU_ISA|OPENBLAS_CORETYPE|BLIS_ARCH_TYPE|FLEXIBLAS"
    r"|MKL_(ENABLE_INSTRUCTIONS|CBWR|THREADING_LAYER)|LD_PRELOAD"
)
_OF_A_LAUNCHER = re.compile(r"TORCHELASTIC_.*|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)")


def without_ranks(target: Target) -> Target:
    """Drop torchrun's variables, which would make tests believe that they are part of a parallel job."""
    kept = {name: value for name, value in target.environment.items() if not _OF_A_LAUNCHER.fullmatch(name)}
    return replace(target, environment=kept)


def test_environment(scratch: Path) -> dict[str, str]:
    """Send PyTorch's caches to the scratch folder, even where the site has set them. $TRITON_PTXAS_PATH stays."""
    caches = ("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME", "TRITON_CACHE_DIR")
    caches_too = ("TRITON_DUMP_DIR", "TRITON_OVERRIDE_DIR", "CUDA_CACHE_PATH")
    return {
        **{name: str(scratch / "home" / name.lower()) for name in (*caches, *caches_too)},
        # PyTorch does not make this folder, and without it each process compiles the same kernels anew.
        "PYTORCH_KERNEL_CACHE_PATH": str(scratch / "home" / ".cache"),
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # Otherwise each worker starts a compiler process per core.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "MAX_JOBS": "2",
    }
