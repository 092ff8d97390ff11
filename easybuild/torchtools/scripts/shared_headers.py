"""Precompiles the header of Inductor's kernels once for all tests. Newer releases than 2.7 do that themselves.

Each test has an empty cache, and three quarters of a kernel's compile time go into that header. Run in a test
process, this script puts a wrapper for g++ on $PATH.
The wrapper is `shared_headers.py WRAPPER_FOLDER HEADER_FOLDER COMPILER ARGUMENT...`.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The name of the header is a digest of its content.
_FIRST_INCLUDE = re.compile(rb'\s*#include "(/[^"\n]*/c[a-z0-9]{51}\.h)"')
# Precompiling takes as long as two compiles, and 100 MB for each set of flags.
_USES_BEFORE_PRECOMPILING, _MOST_HEADERS = 2, 8


def install_wrapper() -> None:
    if compiler := shutil.which("g++"):
        folder = os.path.join(tempfile.gettempdir(), "shared-headers")
        wrapper = Path(tempfile.mkdtemp(), "g++")
        command = shlex.join([sys.executable, "-I", "-S", __file__, str(wrapper.parent), folder, compiler])
        wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        wrapper.chmod(0o755)
        os.environ["PATH"] = f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"


def remove_from_path(folder: str) -> None:
    """Hide the wrapper from the compiler. ccache and distcc run the next g++ on $PATH, which would call them again."""
    os.environ["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each != folder)


def compile_kernel(folder: Path, compiler: str, arguments: list[str]) -> None:
    try:
        header = _provide_header(folder, compiler, arguments)
    except OSError:
        header = None
    if header:
        # The kernel's own copy of the header is then skipped, because of its `#pragma once`.
        done = subprocess.run([compiler, "-include", header, *arguments], capture_output=True)
        if done.returncode == 0 and not done.stdout and not done.stderr:
            return
    # Tests get errors and warnings from the unchanged command.
    os.execv(compiler, [compiler, *arguments])


def _provide_header(folder: Path, compiler: str, arguments: list[str]) -> Path | None:
    """Return the precompiled header for a command that compiles one kernel, or None if there is none."""
    sources = [word for word in arguments if word.endswith(".cpp")]
    if len(sources) != 1 or "-o" not in arguments or {"-E", "-include"} & set(arguments):
        return None
    if not (included := _FIRST_INCLUDE.match(Path(sources[0]).read_bytes())):
        return None
    text, output = Path(os.fsdecode(included[1])).read_bytes(), arguments.index("-o")
    others = (*arguments[:output], *arguments[output + 2 :])
    flags = [word for word in others if word not in (*sources, "-shared") and not word.startswith(("-l", "-L", "-Wl,"))]
    paths = [os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    place = folder / hashlib.sha256(repr((compiler, flags, paths, text)).encode()).hexdigest()[:16]
    place.mkdir(parents=True, exist_ok=True)
    header = place / "header.h"
    with open(place / "uses", "ab") as uses:
        fcntl.flock(uses, fcntl.LOCK_EX)
        if uses.seek(0, os.SEEK_END) == _USES_BEFORE_PRECOMPILING and len([*folder.glob("*/*.gch")]) < _MOST_HEADERS:
            (place / "copy.h").write_bytes(text)
            header.write_text('#include "copy.h"\n')
            command = [compiler, "-x", "c++-header", str(header), *flags, "-o", str(place / "unfinished")]
            done = subprocess.run(command, capture_output=True)
            if done.returncode == 0 and not done.stderr:
                (place / "unfinished").rename(place / "header.h.gch")
        uses.write(b".")
    return header if (place / "header.h.gch").exists() else None


if __name__ == "__main__":
    remove_from_path(sys.argv[1])
    compile_kernel(Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
else:
    install_wrapper()
