"""What saves time in the two longest parts of PyTorch's tests: the start of ranks, and Inductor's compiles."""

from __future__ import annotations

import re
from collections.abc import Iterable

from easybuild.teststep.drivers._forked import Shortcuts, WarmSpawn
from easybuild.torchtools.builds.probe import SCRIPTS

# PyTorch's compiled code reads these when a process group is made, or never.
_LATE_VARIABLES = (
    "MASTER_(ADDR|PORT)|(LOCAL_)?(RANK|WORLD_SIZE)|PYTEST_(CURRENT_TEST|VERSION)"
    "|TORCH_NCCL_(DESYNC_DEBUG|ASYNC_ERROR_HANDLING|BLOCKING_WAIT)"
)
_BY_FILE = {
    # The others are about starting processes, so their ranks must be new interpreters.
    r"distributed/(?!.*(elastic|launch|spawn|share_memory|test_run\b))": Shortcuts(
        warm_spawn=WarmSpawn(_LATE_VARIABLES, str(SCRIPTS / "new_rank.py")), script=str(SCRIPTS / "gloo_teardown.py")
    ),
    # The others are about the compiler's command.
    r"inductor/(?!.*(codecache|cpp_builder|extension_backend))": Shortcuts(script=str(SCRIPTS / "shared_headers.py")),
}


def choose_shortcuts(files: Iterable[str]) -> dict[str, Shortcuts]:
    return {file: chosen for file in files for pattern, chosen in _BY_FILE.items() if re.match(pattern, file)}
