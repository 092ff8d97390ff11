"""Usage: torchrun ... ranks.py ORDER

Runs the workloads that need several ranks. Every rank gets the results, and one rank on each node records them.
"""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import traceback

import measuring
import torch
from overlap import overlap
from team import Team
from transport import transport

KINDS = {"overlap": overlap, "transport": transport}


def main(order_file: str) -> None:
    faulthandler.enable()
    with open(order_file) as file:
        order = json.load(file)
    torch.set_num_threads(order["threads"])
    workload = order["workloads"][0]
    try:
        team = Team(order)
        for workload in order["workloads"]:
            try:
                result = KINDS[workload["kind"]](team, workload)
            except measuring.Unavailable as reason:
                result = {"skipped": str(reason)}
            if team.local_rank == 0:
                measuring.record(order, workload, **result)
            team.barrier()
    except Exception as error:
        traceback.print_exc()
        measuring.record(order, workload, failed=f"rank {os.environ['RANK']}: {measuring.describe_error(error)}")
        # Exit at once: a normal exit would wait for collectives that the other ranks never join.
        os._exit(1)
    # Destroying a Gloo group can deadlock: it holds the GIL while it joins a thread that needs it to free a tensor.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
