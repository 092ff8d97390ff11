"""Real suites under the stock command, the tool's own -j and our runner. It reuses the builds of test/real_suites."""

import os
import shutil
import time

from test.real_suites import projects

CORES = len(os.sched_getaffinity(0))
PARALLEL = {
    "ctest": f"ctest -j{CORES}",
    "automake": f"make -j{CORES} check",
    "meson": f"meson test --num-processes={CORES}",
}


def reset(project, site):
    """Put the build folder back to the start of the test step."""
    done = projects.run_in_build(project, site, project.clean)
    assert done.returncode == 0, done.stdout
    # CTest would start its longest tests first from the second run on, and an installation has only a first.
    (projects.find_build_folder(project, site) / "Testing/Temporary/CTestCostData.txt").unlink(missing_ok=True)


def time_command(project, site, command):
    reset(project, site)
    start = time.monotonic()
    code = projects.run_in_build(project, site, command).returncode
    return time.monotonic() - start, code


def time_ours(project, site):
    reset(project, site)
    start = time.monotonic()
    _, report = projects.run_eb_test(project, site)
    return time.monotonic() - start, report


def main(_folder):
    for name in os.environ.get("SUITES", " ".join(projects.PROJECTS)).split():
        project, kept = projects.PROJECTS[name], projects.KEPT / name
        try:
            site = projects.open_site(kept) if projects.is_compiled(project) else projects.build(project, kept)
        except projects.Unavailable as reason:
            print(f"{name}: skipped, {reason}")
            continue
        shutil.rmtree(kept / "timings", ignore_errors=True)
        stock, stock_code = time_command(project, site, project.command)
        own, own_code = time_command(project, site, PARALLEL[project.runner])
        ours, report = time_ours(project, site)
        again, _ = time_ours(project, site)
        outcomes = [test["outcome"] for test in report["tests"]]
        print(
            f"{name:10} {len(outcomes):4} tests: stock {stock:6.1f} s (exit code {stock_code}), "
            f"-j{CORES} {own:6.1f} s (exit code {own_code}), ours {ours:6.1f} s ({outcomes.count('flaky')} flaky): "
            f"{stock / ours:.2f} times as fast as stock, {ours / own - 1:+.0%} on -j{CORES}; "
            f"with its timings {again:6.1f} s: {stock / again:.2f} times, {again / own - 1:+.0%}",
            flush=True,
        )
