"""Common training jobs on two ranks with Gloo, and launching with torchrun. Only loopback is used."""

from __future__ import annotations

import importlib
from pathlib import Path

import pytest
from support.features import hide_gpus, need
from support.jobs import JOBS
from support.launching import check_torchrun
from support.ranks import run_in_gloo_group, run_ranks

hide_gpus()


@pytest.mark.parametrize("name", JOBS)
def test_job(name: str, tmp_path: Path) -> None:
    need("distributed", "gloo", "numpy")  # The ranks exchange Python objects through NumPy.
    # Every optimizer imports this, which takes seconds. The ranks inherit it.
    importlib.import_module("torch._dynamo")
    run_ranks(run_in_gloo_group, 2, lambda device: JOBS[name](device, tmp_path))


def test_torchrun(tmp_path: Path) -> None:
    need("distributed", "gloo")
    check_torchrun("gloo", 2, tmp_path)
