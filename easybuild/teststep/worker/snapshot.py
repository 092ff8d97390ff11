"""Records the variables, limits and cores that a shell gave this process."""

import json
import os
import resource

_LIMITS = ("STACK", "NOFILE", "AS", "DATA", "NPROC", "MEMLOCK")


def main(path: str) -> None:
    limits = {f"RLIMIT_{name}": resource.getrlimit(getattr(resource, f"RLIMIT_{name}")) for name in _LIMITS}
    state = {"environment": dict(os.environ), "limits": limits, "cpus": sorted(os.sched_getaffinity(0))}
    with open(path, "w") as file:
        json.dump(state, file)
