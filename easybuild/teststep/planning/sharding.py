"""Assigns tests to shards by recorded time. Every shard computes the same assignment without listing any file."""

from __future__ import annotations

import hashlib
import heapq
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from easybuild.teststep.errors import InputError

MAX_SHARDS = 1000


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    @classmethod
    def parse(cls, typed: str) -> Shard:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", typed)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
            raise InputError(f"'{typed}' is not a shard. Write I/N with 1 <= I <= N <= {MAX_SHARDS}, like 2/4.")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class FileWork:
    # The recorded times of its tests, and a guess for all the others together.
    tests: Mapping[str, float]
    untimed_seconds: float = 0.0
    divisible: bool = True

    @property
    def seconds(self) -> float:
        return math.fsum(self.tests.values()) + self.untimed_seconds


class ShardAssignment:
    def __init__(self, files: Mapping[str, FileWork], count: int) -> None:
        # Pieces of a quarter of a shard's time give a good balance, and keep most files whole.
        piece_seconds = math.fsum(work.seconds for work in files.values()) / count / 4 or 1.0
        self._piece_of: dict[str, dict[str, int]] = {}
        sizes: dict[tuple[str, int], float] = {}
        for file, work in files.items():
            most = 2 * count if work.untimed_seconds else min(2 * count, len(work.tests))
            pieces = max(1, min(math.ceil(work.seconds / piece_seconds), most)) if work.divisible else 1
            self._piece_of[file] = _assign_bins(work.tests, pieces) if pieces > 1 else {}
            sizes.update({(file, piece): work.untimed_seconds / pieces for piece in range(pieces)})
            for name, seconds in sorted(work.tests.items()):
                sizes[file, self._piece_of[file].get(name, 0)] += seconds
        self.shards_of: dict[str, list[int]] = {file: [] for file in sorted(files)}
        for (file, _), index in sorted(_assign_bins(sizes, count).items()):
            self.shards_of[file].append(index + 1)

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii([self.shards_of, sorted(self._piece_of.items())]).encode()).hexdigest()

    def find_shard(self, file: str, name: str) -> int:
        shards = self.shards_of[file]
        piece = self._piece_of[file].get(name)
        return shards[zlib.crc32(ascii(name).encode()) % len(shards) if piece is None else piece]

    def tests(self, shard: int, file: str, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.find_shard(file, name) == shard]


def _assign_bins(sizes: Mapping, bins: int) -> dict:
    """Return a bin for each key. The largest key is assigned first, each to the emptiest bin."""
    loads = [(0.0, 0, index) for index in range(bins)]
    placed = {}
    for key in sorted(sizes, key=lambda key: (-sizes[key], key)):
        load, items, placed[key] = loads[0]
        heapq.heapreplace(loads, (load + sizes[key], items + 1, placed[key]))
    return placed
