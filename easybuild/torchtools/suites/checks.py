"""The two sources of tests for PyTorch: our own checks, and the tests that come with its source code."""

from __future__ import annotations

import glob
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from easybuild.teststep import shipped
from easybuild.teststep.planning.suite import Suite
from easybuild.torchtools.suites.upstream import UpstreamSuite

SOFTWARE = "PyTorch"
SUITE = shipped.suite_folder(SOFTWARE)
CHECKS, UPSTREAM = "checks", "pytorch"
NO_TESTS = "PyTorch's own tests are not at hand (a wheel has none); name them with --test-dir"

_TEST_HELPERS = (
    "torch.testing._internal.common_utils",
    "torch.testing._internal.common_device_type",
    "torch.testing._internal.common_methods_invocations",
)


def test_environment(scratch: Path) -> dict[str, str]:
    """PyTorch's caches go to the scratch folder even where the site has set them. $TRITON_PTXAS_PATH stays."""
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


def checks_source(scratch: Path, expectations: Mapping[str, Any]) -> Suite:
    environment = {**test_environment(scratch), "TESTSTEP_EXPECT": json.dumps(expectations, sort_keys=True)}
    # Checks start threads beyond their share of the cores, which must not spin while they wait.
    environment["OMP_WAIT_POLICY"] = "PASSIVE"
    return Suite(CHECKS, SUITE / CHECKS, prefix=f"{CHECKS}/", preload=("torch",), environment=environment)


def upstream_source(scratch: Path, root: Path | None = None) -> UpstreamSuite:
    # PyTorch's test helpers may initialise a GPU, which does not survive a fork.
    has_gpu = bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd"))
    # Some easyconfigs put upstream's list of tests that are known to be broken here.
    disabled = root and root / ".pytorch-disabled-tests.json"
    return UpstreamSuite(
        UPSTREAM,
        root,
        absent=NO_TESTS,
        preload=("torch",) if has_gpu else ("torch", *_TEST_HELPERS),
        environment={
            **test_environment(scratch),
            # As in the stock test step: these make tests skip what needs the network, and one very flaky file.
            "SANDCASTLE": "1",
            "SKIP_TEST_BOTTLENECK": "1",
        },
        script_arguments=(
            "--use-pytest",
            *([f"--import-disabled-tests={disabled}"] if disabled and disabled.exists() else []),
        ),
        # Tests of C++ extensions empty this folder as they go.
        own_folders=("TORCH_EXTENSIONS_DIR",),
        retry=True,
    )
