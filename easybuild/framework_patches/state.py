"""What the patches remember between one seam and the next."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from easybuild.teststep.eb.step import BuildTests


class _State:
    def __init__(self) -> None:
        # Of the command line or easystack entry under way. Not all of them become build options.
        self.options: Any = None
        # The easyconfigs on the command line, by name and full version. They serve as each other's dependencies.
        self.named: dict[tuple[str, str], str] = {}
        # By software name. `--try-*` builds from a copy in a temporary folder, and the lists stay beside the original.
        self.original_folders: dict[str, list[Path]] = {}
        # The last one is under way. Components have no link to their bundle by which to find it.
        self.builds: list[BuildTests] = []
        # The names in --test-step-input that were held against a whole easystack.
        self.checked_names: list[str] = []
        # True if --test-step-resume is for a whole easystack, in which one kept build is enough.
        self.is_easystack_resumed = False
        # Of the latest installation. Its file may have been promoted by the time that it is archived, a day later.
        self.is_experimental = False


STATE = _State()
