"""The headers that an extension includes are installed, also those that only another processor would need."""

from __future__ import annotations

import platform
import re
from pathlib import Path

import torch
from support import features

ENTRIES = (
    "torch/extension.h", "torch/script.h", "torch/library.h", "torch/custom_class.h", "ATen/Parallel.h",
    "ATen/Dispatch.h", "ATen/TensorIterator.h", "ATen/cpu/vec/vec.h", "ATen/cpu/vec/functional.h",
)  # fmt: skip
CUDA_ENTRIES = ("ATen/cuda/CUDAContext.h", "c10/cuda/CUDAGuard.h", "c10/cuda/CUDAStream.h")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]((?:torch|ATen|c10|caffe2)/[^>"]+)[>"]', re.MULTILINE)
# Correct builds install these folders only on the matching architecture.
OF_AN_ARCHITECTURE = {"vsx": "ppc64le", "zarch": "s390x", "sve": "aarch64", "vec128": "aarch64"}
# For phones, and for Meta's own builds.
NEVER_INSTALLED = re.compile(r"selected_mobile_ops|/(fb|facebook)/")


def find(header: str) -> Path | None:
    folders = (folder / below for folder in features.include_folders() for below in ("", "torch/csrc/api/include"))
    return next((folder / header for folder in folders if (folder / header).is_file()), None)


def is_needed(header: str) -> bool:
    is_foreign = any(
        f"/{name}/" in header and owner != platform.machine() for name, owner in OF_AN_ARCHITECTURE.items()
    )
    return not is_foreign and not NEVER_INSTALLED.search(header)


def test_all_that_they_include_is_installed() -> None:
    features.need("headers")
    waiting = [*ENTRIES, *(CUDA_ENTRIES if torch.version.cuda else ())]
    seen, missing = set(waiting), []
    while waiting:
        header = waiting.pop()
        if path := find(header):
            included = set(filter(is_needed, INCLUDE.findall(path.read_text(errors="replace")))) - seen
            seen |= included
            waiting += included
        else:
            missing.append(header)
    assert not missing, f"headers that are included and not installed: {' '.join(sorted(missing))}"
