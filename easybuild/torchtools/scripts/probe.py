"""Usage: probe.py OUTPUT NAME...

Appends what it learns about the installation to OUTPUT, a JSON object per step, so that a crash loses one step only.
Each NAME is looked up as a module, and as a package with a version.
"""

from __future__ import annotations

import faulthandler
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
from typing import Any


def is_importable(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except Exception:
        return False


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except Exception:
        return None


def file_stamps(folder: str) -> list[tuple[str, int, int]]:
    stamps = []
    for parent, folders, names in os.walk(folder):
        # Half of the files are headers, and on a network file system each look costs.
        folders[:] = sorted(set(folders) - {"__pycache__", "include"})
        stamps += [stamp(os.path.join(parent, name)) for name in sorted(names)]
    return stamps


def stamp(path: str) -> tuple[str, int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return path, 0, 0
    return path, status.st_size, int(status.st_mtime)


def loaded_libraries() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.rstrip("\n").split(None, 5)[-1] for line in maps if ".so" in line}
    # The system's own libraries may differ between the nodes that share an installation.
    return sorted(path for path in paths if not path.startswith(("/usr/lib", "/lib")))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def before_import(modules: list[str]) -> dict[str, Any]:
    spec = importlib.util.find_spec("torch")
    location = os.path.dirname(spec.origin) if spec and spec.origin else None
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "location": location,
        "files": digest(file_stamps(location) if location else None),
        "missing_modules": [module for module in modules if not is_importable(module)],
        "packages": {name: version for name in modules if (version := version_of(name))},
    }


def after_import() -> dict[str, Any]:
    import torch

    return {
        "version": str(torch.__version__),
        "git_version": getattr(torch.version, "git_version", None),
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "hip", None),
        "configuration": torch.__config__.show(),
        "libraries": digest([stamp(path) for path in loaded_libraries()]),
    }


def devices() -> dict[str, Any]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return {"gpus": [card.name for card in cards], "gpu_capabilities": [f"{card.major}.{card.minor}" for card in cards]}


def main(output: str, *modules: str) -> None:
    faulthandler.enable()
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    for step in (lambda: before_import(list(modules)), after_import, devices):
        facts = step()
        with open(output, "a") as file:
            print(json.dumps(facts), file=file)
    # How the interpreter exits is for the checks to judge.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
