"""Collects the inputs of a PyTorch build: all that can change its result."""

from __future__ import annotations

import hashlib
import inspect
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.resume.inputs import (
    COMPILER_VARIABLES,
    OPTIONS,
    describe_dependencies,
    describe_patches,
    describe_prefix,
    describe_processor,
    describe_sources,
    normalise_value,
    read_options,
    select_variables,
)
from easybuild.teststep.eb.resume.manifest import Inputs
from easybuild.teststep.paths import digest_tree

_PARAMETERS = re.compile(
    r"version|toolchain(opts)?|custom_opts|build_type|buildcmd|(pre)?(config|build|install)opts|install_(src|target)"
    r"|use_pip.*|pip_(no|ignore)_.*|start_dir|unpack_options|(cuda_compute|amdgcn)_capabilities"
)
# PyTorch's setup.py takes these from the environment. Other names with BUILD_ belong to CI servers.
_SETUP_VARIABLES = re.compile(
    r"USE_.*|CMAKE_(?!BUILD_PARALLEL_LEVEL|.*_PATH).*|BUILD_(BINARY|CAFFE2|CUSTOM|FUNCTORCH|LAZY|LIBTORCH|SPLIT|TEST).*"
    r"|DEBUG|REL_WITH_DEB_INFO|BLAS|ATEN_THREADING|TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH|_GLIBCXX_USE_CXX11_ABI"
)


def collect_build_inputs(block: Any) -> Inputs:
    """Return the inputs of the build. Call this at the build step, after hooks and the configure step."""
    parameters = {name: value for name, value in block.cfg.asdict().items() if _PARAMETERS.fullmatch(name)}
    # The easyblock has put the options before the commands, where a change is harder to read.
    for name in ("prebuildopts", "preinstallopts"):
        for option in parameters["custom_opts"]:
            parameters[name] = parameters[name].replace(option, "", 1)
    kinds: Mapping[str, Mapping[str, object]] = {
        "sources": describe_sources(block.src),
        "patches": describe_patches(block.patches),
        "unpacked source": _digest_source(Path(block.start_dir)),
        "dependencies": describe_dependencies(block),
        "options": {
            **parameters,
            **read_options(OPTIONS),
            **select_variables(_SETUP_VARIABLES),
            **_digest_included_build_steps(block),
        },
        "compiler flags": select_variables(COMPILER_VARIABLES),
        "prefix": describe_prefix(block),
        "processor": describe_processor(),
    }
    return {
        kind: {name: normalise_value(block, value) for name, value in values.items()} for kind, values in kinds.items()
    }


def _digest_included_build_steps(block: Any) -> dict[str, str]:
    """Return a digest of each build step from --include-easyblocks. What earlier steps do shows in the other inputs."""
    steps = {each.__name__: vars(each)["build_step"] for each in type(block).__mro__ if "build_step" in vars(each)}
    return {
        f"build_step of the included {name}": hashlib.sha256(inspect.getsource(step).encode()).hexdigest()[:16]
        for name, step in steps.items()
        if "/included-easyblocks-" in inspect.getfile(step)
    }


def _digest_source(folder: Path) -> dict[str, str]:
    """Return a digest of each top-level entry, which shows what a hook has edited. Omit the backups of `patch`."""
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for name, digest in sorted(digest_tree(folder).items()):
        if not name.endswith(".orig") and ".git" not in name.split("/"):
            digests[name.partition("/")[0]].update(ascii((name, digest)).encode())
    return {name: f"sha256 {digest.hexdigest()[:16]}" for name, digest in digests.items()}
