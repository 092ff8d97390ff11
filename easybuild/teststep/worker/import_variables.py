"""Finds the environment variables that imports depend on."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

# The variables that Python code has read or set during the recorded imports.
used: set[str] = set()


@contextmanager
def record() -> Iterator[None]:
    encode = os.environ.encodekey

    def encode_and_record(name: str) -> str:
        encoded = encode(name)
        used.add(name)
        return encoded

    # Each access of `os.environ` calls it.
    os.environ.encodekey = encode_and_record
    try:
        yield
    finally:
        os.environ.encodekey = encode


def read_all() -> dict[str, str]:
    """Return the variables that a new program would get. `os.environ` lacks those that compiled code has set."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    texts = itertools.takewhile(bool, (entries[index] for index in itertools.count()))
    return dict(os.fsdecode(text).partition("=")[::2] for text in texts)


def find_changes(old: dict[str, str], new: dict[str, str]) -> dict[str, str | None]:
    """Return the variables that differ, with their new values. A removed one has None."""
    return {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
