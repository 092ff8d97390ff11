"""`check-tree` beside `eb --sanity-check-only` on 300 modules, and alone on 3,000.

Each module has a program, a library with 1,000 symbols, a sanity command and up to six dependencies in all.
"""

import os
import subprocess
import sys
import time

from test.support.trees import ToyTree
from test.teststep.general.building import library, program

SYMBOLS = "".join(f"int value_{number} = {number};" for number in range(1000))
# Modules come in families, as those of a toolchain do.
FAMILY = 100


def build_tree(folder, count):
    """Compile once, and give each copy its own name."""
    tree, models = ToyTree(folder), folder / "home"
    lower = library(models / "libmBBBB.so", "")
    alone, linked = (library(models / "libmAAAA.so", SYMBOLS, *needed).read_bytes() for needed in ([], [lower]))
    code = "extern int value_0; int main(void) { return value_0; }"
    tool = program(models / "tool", code, models / "libmAAAA.so", "-Wl,--allow-shlib-undefined").read_bytes()
    for number in range(count):
        name, below = f"m{number:04}", f"m{number - number % FAMILY + number % FAMILY // 2:04}"
        has_dependency = below != name
        files = {f"lib/lib{name}.so": linked if has_dependency else alone, f"bin/{name}": tool}
        root = tree.add(name, *([below] if has_dependency else []), files=files, commands=[name])
        for path, content in files.items():
            (root / path).parent.mkdir()
            (root / path).write_bytes(content.replace(b"mAAAA", name.encode()).replace(b"mBBBB", below.encode()))
            (root / path).chmod(0o755)
    return tree


def measure(tree, command):
    """Return the seconds, the processor seconds, and the megabytes of the largest process."""
    start, log = time.monotonic(), tree.prefix / "output.txt"
    environment = {**tree.site.environment, "MODULEPATH": str(tree.modules), "TESTSTEP_DISABLE": "1"}
    with open(log, "w") as output:
        process = subprocess.Popen(command, cwd=tree.prefix, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, log.read_text()[-3000:]
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure_ours(tree, count):
    figures = measure(tree, [sys.executable, "-m", "easybuild.teststep", "check-tree", tree.prefix, "--no-lists"])
    print("check-tree, {} modules: {:.1f} s, {:.1f} s of processor time, {:.0f} MB".format(count, *figures), flush=True)
    return figures[0]


def compare(folder, count):
    tree = build_tree(folder, count)
    ours = measure_ours(tree, count)
    easyconfigs = sorted(tree.software.glob("*/1/easybuild/*.eb"))
    # Without RPATH, `eb` does not look at libraries, which saves it time.
    stock = measure(tree, tree.site.command("--sanity-check-only", "--keep-going", "--disable-rpath", *easyconfigs))
    print(
        "eb: {:.1f} s, {:.1f} s of processor time, {:.0f} MB".format(*stock), f"({stock[0] / ours:.1f} times as long)"
    )


def main(folder):
    compare(folder / "small", 300)
    measure_ours(build_tree(folder / "large", 3000), 3000)
