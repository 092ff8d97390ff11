"""Copies of the reference installation that can be broken, and the libraries that break them."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from test.support import installations

NATIVE = Path(__file__).with_name("native")
# Beside the installations, since hard links do not cross file systems.
WORK = installations.CACHE / "faults"


def reference():
    return installations.conda(installations.REFERENCE)


def compiled(source, *flags, language="c"):
    """Return a shared library that is built once from this source text."""
    headers = [path.read_text() for path in sorted(NATIVE.glob("*.h"))]
    digest = hashlib.sha256(repr((source, flags, headers)).encode()).hexdigest()[:16]

    def build(folder):
        folder.mkdir()
        compiler = ["g++", "-std=c++17"] if language == "c++" else ["gcc"]
        command = [*compiler, "-O1", "-shared", "-fPIC", f"-I{NATIVE}", "-x", language, "-", "-o", "fault.so", *flags]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)

    return installations.fetch_once(f"fault-{digest}", build) / "fault.so"


def stand_in(switch, *flags):
    return compiled((NATIVE / "libraries.c").read_text(), f"-D{switch}", "-ldl", *flags)


@dataclass(frozen=True)
class Copy:
    """Its files are hard links to the reference's, so they are replaced and never edited."""

    installation: installations.Installation
    environment: dict = field(default_factory=dict)
    # The dependencies that an easyconfig would declare; without any, it is tested stand-alone.
    dependencies: dict = field(default_factory=dict)
    test_dir: Path | None = None
    # Its cuda_compute_capabilities.
    capabilities: tuple = ()

    @property
    def prefix(self):
        return self.installation.prefix

    def package_file(self, path):
        return self.installation.site_packages / path

    def write(self, path, content):
        path = path.resolve()
        assert self.prefix.resolve() in path.parents, f"{path} is not in the copy"
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def edit(self, path, old, new):
        content = path.read_bytes()
        assert old.encode() in content, f"{path} has no {old!r}"
        self.write(path, content.replace(old.encode(), new.encode()))

    def append(self, module_file, code):
        path = self.package_file(module_file)
        self.write(path, f"{path.read_text()}\n{code}\n")

    def load_with_torch(self, library):
        self.append("torch/__init__.py", f"ctypes.CDLL({str(library)!r})")

    def preload(self, library):
        self.environment["LD_PRELOAD"] = f"{self.environment.get('LD_PRELOAD', '')} {library}".strip()

    def hide_preloads(self):
        """Make torch itself load the libraries, so that no change of the environment fixes the fault."""
        libraries = self.environment.pop("LD_PRELOAD", "").split()
        loading = "".join(f"ctypes.CDLL({library!r}, ctypes.RTLD_GLOBAL)\n" for library in libraries)
        self.edit(self.package_file("torch/__init__.py"), "\nimport ctypes\n", f"\nimport ctypes\n{loading}")

    def with_variables(self, **variables):
        return replace(self, environment={**self.environment, **variables})


@contextlib.contextmanager
def fresh_copy(original=None):
    original = original or reference()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        prefix = Path(folder, "prefix")
        subprocess.run(["cp", "-al", original.prefix, prefix], check=True)
        copy = Copy(installations.Installation(prefix), test_dir=original.sources if original == reference() else None)
        # Python's compiler flags name the prefix, and would lead to the original's headers.
        for path in prefix.glob("lib/python3.??/_sysconfigdata*.py"):
            copy.write(path, path.read_text().replace(str(original.prefix), str(prefix)))
        yield copy


def run_python(copy, *arguments):
    environment = {**os.environ, **copy.environment, "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([copy.installation.python, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr[-3000:]}"
    return done.stdout
