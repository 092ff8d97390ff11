"""Our settings as EasyBuild reads them: which exist, and where the user has given them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from easybuild.framework_patches import features
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.seams import CONFIG_FILES
from easybuild.teststep import modes
from easybuild.teststep.eb.printing import print_warning
from easybuild.tools.build_log import EasyBuildError, EasyBuildExit

MODE = "test-step-mode"
INPUT = "test-step-input"
MAX_TIME = "test-step-max-time"
RUNNER = "test-step-runner"
RESUME = "test-step-resume"
KNOWN_FAILURES = "test-step-known-failures"
KEEP_PATH = "test-step-keep-path"
USE_EXPERIMENTAL = "use-experimental-easyconfigs"
DEFAULTS_OF_JOB = "TESTSTEP_SITE_DEFAULTS"
STOCK, AUTO = "stock", "auto"
# As EasyBuild takes them: the help, the type, the action, the default, and any choices.
DEFINITIONS = {
    MODE: ("How much the test step tests: skip, minimal, basic or full", None, "store", modes.BASIC),
    INPUT: (
        "Test list for the software, extension or component NAME, as NAME:FILE (FILE alone if one easyconfig is "
        "named); can be repeated",
        None,
        "append",
        None,
    ),
    RUNNER: (
        "With 'auto', our runner runs the tests for which the stock step calls CTest, Automake's 'make check' or Meson",
        "choice",
        "store",
        STOCK,
        [STOCK, AUTO],
    ),
    KNOWN_FAILURES: (
        "File with the site's known failures for all software; applies in every mode",
        None,
        "store",
        None,
    ),
    MAX_TIME: (
        "Time limit for one installation's whole test step, like 90s, 45m, 1h30m or 01:30:00",
        None,
        "store",
        None,
    ),
    RESUME: (
        "Test the build that a failed test step kept, and finish its installation without compiling",
        None,
        "store_true",
        False,
    ),
    KEEP_PATH: (
        "Save the build here if its test step fails, so that --test-step-resume works on any node (default: only "
        "record it, in kept-builds in the source path)",
        None,
        "store",
        None,
    ),
    USE_EXPERIMENTAL: ("Allow, and find, experimental easyconfigs", None, "store_true", False),
}


def get_default(option: str) -> Any:
    return DEFINITIONS[option][3]


def name_key(option: str) -> str:
    return option.replace("-", "_")


def name_variable(option: str) -> str:
    return f"EASYBUILD_{name_key(option).upper()}"


def is_for_eb(parser: object) -> bool:
    # Not by its class, since a program may reload the module that defines that.
    return any(each.__module__ == "easybuild.tools.options" for each in type(parser).__mro__)


def list_given(parser: Any) -> list[str]:
    """Return the full names of the long options on the command line, in order. An easystack entry's come last.

    Call it before the configuration files are read, which EasyBuild does with the same parser.
    """
    known = [*DEFINITIONS, "skip-test-step", "disable-skip-test-step", "enable-skip-test-step"]
    given = []
    for typed in (argument.partition("=")[0] for argument in parser.commandline_arguments):
        if parser.has_option(typed):
            given.append(typed.removeprefix("--"))
        elif typed.startswith("--") and typed != "--":
            # The parser has accepted it, so it abbreviates one option.
            given += [name for name in known if f"--{name}".startswith(typed)]
    # EasyBuild writes the site's defaults on the command line of a job too.
    defaults = os.environ.get(DEFAULTS_OF_JOB, "").split(",")
    return [name for name in given if name not in defaults]


def ignore_settings(reason: str, advice: str) -> None:
    """Let stock EasyBuild start at a site whose variables or configuration files have our settings."""
    for option in DEFINITIONS:
        if any(argument.partition("=")[0] == f"--{option}" for argument in sys.argv[1:]):
            raise EasyBuildError(
                "--%s cannot be used, because %s. %s, or leave the option out.",
                option,
                reason,
                advice,
                exit_code=EasyBuildExit.OPTION_ERROR,
            )
    ignored = {option for option in DEFINITIONS if os.environ.pop(name_variable(option), None) is not None}
    announced: set[str] = set()

    def announce() -> None:
        if names := ", ".join(sorted(ignored - announced)):
            print_warning(f"These settings are ignored, because {reason}: {names}")
            announced.update(ignored)

    def read_without_ours(original: Callable[..., None], options: Any) -> None:
        read_section = options.configfile_parser.items

        def read_stock_settings(*args: Any, **kwargs: Any) -> list[tuple[str, str]]:
            found = read_section(*args, **kwargs)
            ignored.update(name for name, _ in found if name in DEFINITIONS)
            return [(name, value) for name, value in found if name not in DEFINITIONS]

        options.configfile_parser.items = read_stock_settings
        original(options)
        announce()

    features.check_framework(CONFIG_FILES)
    if features.is_available(CONFIG_FILES):
        wrap("GeneralOption.parseconfigfiles", read_without_ours)
    else:
        announce()
