"""The driver for test files that pytest runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._forked import ForkedDriver
from easybuild.teststep.drivers._package_tests import Place, build_package_suite
from easybuild.teststep.errors import InputError
from easybuild.teststep.planning.suite import Suite


@dataclass(frozen=True)
class PytestDriver(ForkedDriver):
    runner = "pytest"
    # The configuration file. Without one, pytest gets no settings.
    settings: Path | None = None
    # The folder up to which settings and conftest.py files belong to the suite, if that is above the root.
    top: Path | None = None
    # True to run pytest as the package expects it: with all built-in plugins and pytest's own import mode.
    is_native: bool = False
    # False to ignore the conftest.py in the root. Those in its folders always count.
    uses_top_conftest: bool = True
    # The marker of tests that need the machine to themselves.
    alone_marker: str = ""
    # True to run a file as a script, up to where it calls pytest, unittest or one of the `starters`.
    runs_scripts: bool = False
    starters: tuple[str, ...] = ()
    # Plugins that are loaded if the target has them. `subtests` stands for pytest-subtests.
    optional_plugins: tuple[str, ...] = ()

    def describe_runner(self, path: str = "", is_plain: bool = False) -> dict[str, Any]:
        top, subfolder = str(self.top or self.root), path.rpartition("/")[0].partition("/")[0]
        # A suite may turn off assertion rewriting to save time. A failure needs it for a useful message.
        rewriting = ["--assert=rewrite"] if is_plain and self.is_native else []
        return {
            **super().describe_runner(),
            "top": top,
            "settings": str(self.settings or ""),
            "options": (*self.options, *rewriting),
            "optional_plugins": self.optional_plugins,
            "conftest_root": top if self.uses_top_conftest else subfolder and str(self.root / subfolder),
            "is_native": self.is_native,
            "is_discovered": path in self.discovered,
            "alone_marker": self.alone_marker,
            "as_script": self.runs_scripts,
            "starters": self.starters,
        }


def find_suite(search: SuiteSearch) -> Suite:
    spec = search.spec

    def make_driver(place: Place, **common: Any) -> PytestDriver:
        settings = place.top / spec.settings if spec.settings else None
        if settings and not search.session.readable(settings):
            raise InputError(f"There is no {settings}. Correct 'settings' in the list's suite.")
        # pytest would look in the installed package for tests that lie inside its sources, and not find them.
        importing = ["--import-mode=importlib"] if place.is_in_package_sources else []
        plugins = [word for plugin in spec.plugins or () for word in ("-p", plugin)]
        options = (*importing, *plugins, *spec.options)
        return PytestDriver(**common, options=options, settings=settings, top=place.top, is_native=True)

    return build_package_suite(search, make_driver)
