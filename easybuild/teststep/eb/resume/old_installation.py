"""Moves a working installation aside while a resume replaces it, and restores it if the resume fails."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from easybuild.tools.filetools import remove_dir


class OldInstallation:
    def __init__(self, prefix: Path, module: Path) -> None:
        self._prefix = prefix
        self._module = module
        # In the same folder, since a read-only folder can be renamed but not moved.
        self.saved_prefix = prefix.with_name(f".{prefix.name}.before-resume")
        self._saved_module = prefix.with_name(f".{prefix.name}.before-resume.module")

    def set_aside(self) -> None:
        """Rename the prefix, and copy the module file. If there is no module, keep the backup of a killed resume."""
        if self._module.is_file() and self._prefix.is_dir() and not self._prefix.is_symlink():
            self.discard()
            shutil.copy2(self._module, self._saved_module)
            self._prefix.rename(self.saved_prefix)

    def restore(self) -> bool:
        """Restore the prefix and the module file. Return False if there is no backup."""
        if not self.saved_prefix.exists():
            return False
        remove_dir(str(self._prefix))
        self.saved_prefix.rename(self._prefix)
        self._module.parent.mkdir(parents=True, exist_ok=True)
        self._module.unlink(missing_ok=True)
        shutil.move(self._saved_module, self._module)
        return True

    def discard(self) -> None:
        # Rename the folder first, so that a partly removed folder is never restored.
        removed = self.saved_prefix.with_name(f"{self.saved_prefix.name}.removed")
        remove_dir(str(removed))
        if os.path.lexists(self.saved_prefix):
            remove_dir(str(self.saved_prefix.rename(removed)))
        self._saved_module.unlink(missing_ok=True)
