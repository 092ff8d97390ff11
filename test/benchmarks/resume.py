"""What recording adds to a build that passes, and what a resume costs before its tests start."""

import os
import shutil
import statistics
import time

from test.real_resumes import builds
from test.support.eb import Site

ROUNDS, EXTENSIONS = 7, 50
# Only the recording is switched off, so the other features do not count.
WITHOUT_RECORDING = """
from easybuild.framework_patches.test_step import keeping
keeping.list_non_building_options = lambda: ['benchmark']
"""
WITH_RECORDING = "from easybuild.framework_patches.test_step import keeping\n"


def measure_recording(folder):
    """Print the added time for builds whose commands do almost nothing, where it is not lost in noise."""
    site = Site(folder)
    offline = (site.folder / "home/offline_hooks.py").read_text()
    options = "{'nosource': True, 'dummy_package': True, 'modulename': False}"
    parts = (
        f"exts_list = {[(f'part{number}', '1') for number in range(EXTENSIONS)]}\nexts_default_options = {options}\n"
    )
    parts += "allow_system_deps = [('Python', SYS_PYTHON_VERSION)]"
    easyconfigs = {
        "one package": site.easyconfig(),
        f"{EXTENSIONS} extensions": site.easyconfig("bundle", more=parts, easyblock="PythonBundle"),
    }
    for title, easyconfig in easyconfigs.items():
        seconds = {WITHOUT_RECORDING: [], WITH_RECORDING: []}
        for _ in range(ROUNDS):
            for hooks, measured in seconds.items():
                start = time.monotonic()
                site.eb(
                    easyconfig, "--rebuild", "--skip-sanity-check", f"--hooks={site.write('h.py', offline + hooks)}"
                )
                measured.append(time.monotonic() - start)
        without, recorded = map(statistics.median, seconds.values())
        print(f"{title}: {without:.2f} s without recording, {recorded - without:+.2f} s with it", flush=True)


def main(folder):
    measure_recording(folder / "recording")
    for name in os.environ.get("BUILDS", "FFTW SciPy-bundle").split():
        build = builds.BUILDS[name]
        site, easyconfig = builds.open_site(build, folder / name)
        built = builds.attempt(build, site, easyconfig, failing=build.failing).starts[-1]
        site.end_job()
        resumed = builds.attempt(build, site, easyconfig, failing=1, resumes=True).starts[0]
        print(f"{name}: tests start after {built:.0f} s, and after {resumed:.1f} s ({resumed / built:.1%}) in a resume")
        shutil.rmtree(folder / name)
