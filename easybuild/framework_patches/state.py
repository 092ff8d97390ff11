"""The state that the patches share, and the types of EasyBuild's data that they pass around."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from easybuild.teststep.eb.step import BuildTests

# An easyconfig as EasyBuild's process_easyconfig returns it.
Entry = dict[str, Any]
Entries = Sequence[Entry]
# The easyconfig's name and the options of each entry of an easystack.
EasystackEntries = Sequence[tuple[str, Mapping[str, Any]]]


class _State:
    def __init__(self) -> None:
        # The options of the current command line or easystack entry. Not all of them become build options.
        self.options: Any = None
        # The easyconfigs on the command line, by name and full version. They serve as each other's dependencies.
        self.named: dict[tuple[str, str], str] = {}
        # By software name. `--try-*` builds from a copy in a temporary folder, and the lists stay beside the original.
        self.original_folders: dict[str, list[Path]] = {}
        # The last one is the current build. A component has no reference to its bundle, so it finds the build here.
        self.builds: list[BuildTests] = []
        # The names in --test-step-input that were already checked against a whole easystack.
        self.checked_names: list[str] = []
        # True if --test-step-resume is for a whole easystack, in which one kept build is enough.
        self.is_easystack_resumed = False
        # For the latest installation. Its file may be promoted before it is archived, which can be a day later.
        self.is_experimental = False


STATE = _State()
