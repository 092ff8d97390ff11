#!/usr/bin/python3 -IS
"""Runs a compile command with a precompiled header. ccache calls this on a miss, so it never has to hash one."""

import fcntl
import hashlib
import os
import subprocess
import sys

FOLDER = "/site/headers"
TAKES_A_FILE = ("-o", "-MF", "-MT")
TENSOR = ("ATen/core/Tensor.h", "torch/library.h")
# Chosen by text in the object's path or in a flag; the first match counts.
HEADERS = {
    "-DCPU_CAPABILITY=": ("ATen/core/Tensor.h", "ATen/TensorIterator.h", "ATen/Dispatch.h", "ATen/cpu/vec/vec.h"),
    "-DTORCH_ASSERT_": TENSOR,
    "torch_python.dir": ("torch/csrc/python_headers.h", "ATen/ATen.h", "torch/csrc/jit/python/pybind_utils.h"),
    "/torch/csrc/": ("torch/csrc/jit/ir/ir.h", "ATen/ATen.h", "torch/library.h"),
    "": TENSOR,
}
# GCC's garbage collector then never runs.
FASTER = ("--param", "ggc-min-heapsize=2000000")


def main(compiler, *arguments):
    (source,) = (word for word in arguments if word.endswith(".cpp"))
    flags = [
        word
        for before, word in zip(("", *arguments), arguments)
        if before not in TAKES_A_FILE and word not in (*TAKES_A_FILE, "-c", "-MD", source)
    ]
    traits = " ".join([arguments[arguments.index("-o") + 1], *(each for each in flags if each.startswith("-D"))])
    included = next(names for part, names in HEADERS.items() if part in traits)
    header = f"{FOLDER}/{hashlib.sha256(repr([included, flags]).encode()).hexdigest()[:16]}.h"
    with open(header, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not os.path.getsize(header):
            print(*(f"#include <{name}>" for name in included), sep="\n", file=file, flush=True)
        if not os.path.exists(f"{header}.gch"):
            subprocess.run([compiler, *flags, "-w", "-MD", "-x", "c++-header", header, "-o", f"{header}.gch"])
    # A few files do not expect what the header declares.
    command = [compiler, "-include", header, "-fpch-deps", "-w", *FASTER, *arguments]
    if subprocess.run(command, stderr=subprocess.DEVNULL).returncode:
        os.execv(compiler, [compiler, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
