"""The ranks that torchrun started, and their communication outside the measurements."""

from __future__ import annotations

import datetime
import json
import os
from typing import Any

import torch
from torch import distributed

TIMEOUT = datetime.timedelta(minutes=5)


class Team:
    def __init__(self, order: dict[str, Any]) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.local_rank = int(os.environ["LOCAL_RANK"])
        # Where the others reach rank 0, and the address on which it listens.
        self.host: str = order["host"]
        self.listen_on: str = order["listen_on"]
        self.folder: str = order["folder"]
        distributed.init_process_group(
            "gloo", order["init_method"], timeout=TIMEOUT, world_size=self.size, rank=self.rank
        )

    def barrier(self) -> None:
        distributed.barrier()

    def gather(self, value: Any) -> list[Any]:
        """Return each rank's value, on every rank. PyTorch's own all_gather_object would need NumPy."""
        text = json.dumps(value).encode()
        length = torch.tensor([len(text)])
        distributed.all_reduce(length, distributed.ReduceOp.MAX)
        padded = torch.tensor(list(text.ljust(int(length))), dtype=torch.uint8)
        parts = [torch.empty_like(padded) for _ in range(self.size)]
        distributed.all_gather(parts, padded)
        return [json.loads(bytes(part.tolist())) for part in parts]

    def get_from_first(self, value: Any) -> Any:
        return self.gather(value)[0]
