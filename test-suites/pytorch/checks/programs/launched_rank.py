"""Usage: launched_rank.py BACKEND FOLDER. One rank that torchrun has started. Writes the sum over all ranks."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

backend, folder = sys.argv[1], Path(sys.argv[2])
rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ.update(NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
dist.init_process_group(backend, init_method=(folder / "store").as_uri(), rank=rank, world_size=count)
number = torch.tensor([rank + 1], device=f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu")
dist.all_reduce(number)
(folder / f"sum-{rank}").write_text(str(number.item()))
dist.all_reduce(number)
# Exit at once: destroying a Gloo group can deadlock even in a correct build of 2.7.
os._exit(number.item() == 0)
