"""An earlier check of the tree, with which a run is compared."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError, check_format
from easybuild.teststep.journal.verdict import PASSED
from easybuild.teststep.tree.blame import name_stem
from easybuild.teststep.tree.model import ModuleResult, TreeFinding
from easybuild.teststep.tree.scanning import stamp_file

REPORT_FORMAT = 1


@dataclass(frozen=True)
class _Earlier:
    verdict: str
    stamp: str
    # The identities of what has failed, and of what was only a doubt.
    failures: frozenset[str]
    doubts: frozenset[str]
    libraries: Mapping[str, str]


@dataclass(frozen=True)
class Baseline:
    path: Path
    modules: Mapping[str, _Earlier] = field(default_factory=dict)
    # The stamp of each, and the modules that used it.
    system_files: Mapping[str, tuple[str, list[str]]] = field(default_factory=dict)

    def has_failure(self, module: str, finding: TreeFinding) -> bool:
        return module in self.modules and finding.identity in self.modules[module].failures

    def confirms(self, result: ModuleResult, doubt: TreeFinding) -> bool:
        """Return True if the same installation did not have this doubt, so that it has lost something."""
        earlier = self.modules.get(result.name)
        if earlier is None or earlier.stamp != result.stamp or doubt.identity in earlier.doubts:
            return False
        # A module that has failed for another reason may not have come to this check.
        return earlier.verdict == PASSED or doubt.identity in earlier.failures

    def locate_library(self, name: str, modules: Iterable[str]) -> str:
        """Return where one of the modules has found a library, or ""."""
        for libraries in (self.modules[each].libraries for each in modules if each in self.modules):
            # A link may have given it another name.
            related = (path for other, path in libraries.items() if name in (other, os.path.basename(path)))
            if path := libraries.get(name) or next(related, ""):
                return path
        return ""

    def list_system_changes(self, results: Mapping[str, ModuleResult], is_this_node: bool) -> list[dict[str, Any]]:
        """Return the files outside the tree that the checked modules used, and that are no longer the same."""
        now = {path: stamp for result in results.values() for path, stamp in result.system_files.items()}
        by_stem = {(os.path.dirname(path), name_stem(path)): path for path in now if path not in self.system_files}
        changes: list[dict[str, Any]] = []
        for path, (stamp, users) in sorted(self.system_files.items()):
            checked = [name for name in users if name in results]
            present = now.get(path) or (stamp_file(path) if is_this_node else "")
            if not checked or present == stamp:
                continue
            successor = name_stem(path) and by_stem.get((os.path.dirname(path), name_stem(path)))
            gone = "is gone" if is_this_node else "is no longer used"
            change = (
                "has changed" if present else f"is replaced by {os.path.basename(successor)}" if successor else gone
            )
            changes.append({"path": path, "change": change, "modules": checked})
        return changes


def read_baseline(path: Path) -> Baseline:
    file = path / "report.json" if path.is_dir() else path
    fix = "Name the --output-dir of an earlier check-tree."
    try:
        stored = json.loads(file.read_bytes())
        check_format(file, "report format", stored["format"], REPORT_FORMAT)
        modules, users = {}, dict[str, list[str]]()
        for each in stored["modules"]:
            failures, doubts = (frozenset(each.get(key, ())) for key in ("failures", "doubts"))
            modules[each["name"]] = _Earlier(
                each["verdict"], each.get("stamp", ""), failures, doubts, dict(each.get("libraries", {}))
            )
            for name in each.get("system_files", ()):
                users.setdefault(name, []).append(each["name"])
        files = {name: (stamp, users.get(name, [])) for name, stamp in stored["system_files"].items()}
    except OSError as error:
        raise InputError(f"--baseline: {file} cannot be read ({error.strerror}). {fix}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"--baseline: {file} is not a report of check-tree. {fix}") from None
    return Baseline(path, modules, files)
