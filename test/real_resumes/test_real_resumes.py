"""Real easyconfigs: a build that fails its tests and is resumed installs what stock EasyBuild installs in one go."""

import shutil

import pytest

from test.real_resumes import builds
from test.real_suites.projects import Unavailable
from test.support.installed_files import describe_installed


@pytest.mark.slow
@pytest.mark.parametrize("name", builds.BUILDS)
def test_a_resume_compiles_nothing_again_and_equals_a_straight_build(name, tmp_path):
    build = builds.BUILDS[name]
    try:
        site, easyconfig = builds.open_site(build, tmp_path)
    except Unavailable as reason:
        pytest.skip(str(reason))
    straight = builds.attempt(build, site, easyconfig, TESTSTEP_DISABLE="1")
    expected = describe_installed(site)
    (tmp_path / "software").rename(tmp_path / "straight")
    shutil.rmtree(tmp_path / "modules/all" / name)

    failed = builds.attempt(build, site, easyconfig, failing=build.failing)
    assert failed.compiles
    if build.is_saved:
        site.end_job()
    resumed = builds.attempt(build, site, easyconfig, resumes=True)
    print(f"{name}: {failed.starts[-1]:.1f} s until the failed tests, {resumed.starts[0]:.1f} s when resumed")
    print(f"{name}: compiles: {straight.compiles.total()}, {failed.compiles.total()}, {resumed.compiles.total()}")
    assert "Nothing is compiled again" in resumed.output
    assert not (failed.compiles + resumed.compiles) - straight.compiles
    # Cargo links its program only when it installs, also in a straight build.
    assert build.failing > 1 or set(resumed.compiles) <= {"main.rs"}
    installed = describe_installed(site)
    assert [file for file in {*expected, *installed} if expected.get(file) != installed.get(file)] == []
