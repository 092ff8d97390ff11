from __future__ import annotations

import gc
from collections.abc import Iterator

import pytest
import torch

# Make a failed assert in a helper show its values too.
pytest.register_assert_rewrite("support", "tables")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Run the checks that choose a quantized engine last. From 2.9 on, a default of "none" cannot be set again."""
    items.sort(key=lambda item: "engine" in getattr(item, "fixturenames", ()))
    gc.freeze()  # The collected checks stay until the end, so the garbage collector can skip them.


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Free the garbage of earlier files, which would otherwise be frozen with this file's checks."""
    if isinstance(collector, pytest.Module):
        gc.collect()


def pytest_sessionfinish() -> None:
    """Do not destroy the checks' tables at exit, which can take seconds. test_interpreter.py checks a complete exit."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated() -> Iterator[None]:
    """Make each check independent of those that ran before it in the process."""
    from support.state import restoring_state  # Not before the registration above.

    # torch.manual_seed would also queue work for every accelerator, which costs more than a small check.
    torch.default_generator.manual_seed(0)
    with restoring_state(lambda change: print(f"The check has left a change: {change}")):
        yield
