"""The new options of `eb`, and the new easyconfig parameters."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from easybuild.framework.easyconfig import default
from easybuild.framework_patches import list_option
from easybuild.framework_patches.seams import wrap, wrap_in_main
from easybuild.teststep import modes
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.errors import InputError
from easybuild.teststep.units import parse_duration
from easybuild.tools import config
from easybuild.tools.options import EasyBuildOptions

OPTIONS = {
    "test-step-mode": ("How much the test step tests: skip, minimal, basic or full", None, "store", modes.BASIC),
    "test-step-input": (
        "Test list for software NAME, as NAME:FILE (FILE alone if one easyconfig is named); can be repeated",
        None,
        "append",
        None,
    ),
    "test-step-max-time": (
        "Time limit for one installation's whole test step, like 90s, 45m, 1h30m or 01:30:00",
        None,
        "store",
        None,
    ),
    "test-step-resume": (
        "Test the build that a failed test step kept, and finish its installation without compiling",
        None,
        "store_true",
        False,
    ),
    "test-step-keep-path": (
        "Where builds are kept until their tests pass (default: .kept-builds in the software installation path)",
        None,
        "store",
        None,
    ),
    "use-experimental-easyconfigs": ("Allow, and find, experimental easyconfigs", None, "store_true", False),
}
PARAMETERS = {
    "experimental": [False, "Install as a hidden module with the suffix -EXPERIMENTAL", default.OTHER],
    "test_step_input": [{}, "Test list for each test-step mode, like {'basic': 'basic.yml'}", default.BUILD],
}


def apply() -> None:
    for name, (*_, fallback) in OPTIONS.items():
        config.BUILD_OPTIONS_CMDLINE.setdefault(fallback, []).append(name.replace("-", "_"))
        config.BuildOptions.KNOWN_KEYS.append(name.replace("-", "_"))
    default.DEFAULT_CONFIG.update(PARAMETERS)
    wrap(EasyBuildOptions, "override_options", _define)
    wrap(EasyBuildOptions, "postprocess", _postprocess)
    wrap_in_main("process_easystack", _check_easystack)


def _define(original: Callable[..., None], parser: EasyBuildOptions) -> None:
    original(parser)
    title = ("Test step options", "How the test step runs (easybuild-teststep).")
    parser.add_group_parser(dict(OPTIONS), title, section_name="override")


def _postprocess(original: Callable[..., None], parser: EasyBuildOptions) -> None:
    options = parser.options
    with refusing():
        for name in OPTIONS:
            key = name.replace("-", "_")
            setattr(options, key, _checked(name, getattr(options, key)))
    if options.test_step_mode == modes.SKIP:
        options.skip_test_step = True
    original(parser)


def _checked(name: str, value: Any) -> Any:
    """The value in the form that `--job` can pass on."""
    try:
        if name == "test-step-mode":
            return modes.parse_mode(value)
        if name == "test-step-input" and value:
            return list_option.normalise(value)
        if name == "test-step-max-time" and value:
            parse_duration(value)
        if name == "test-step-keep-path" and value:
            return os.path.abspath(os.path.expanduser(value))
    except InputError as error:
        raise InputError(f"--{name}: {error}") from None
    return value


def _check_easystack(original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
    """Stock reads an entry's options only when its turn comes, which may be hours from now."""
    from easybuild.framework.easystack import parse_easystack

    with refusing():
        if list_option.bare_files(config.build_option("test_step_input") or []):
            raise InputError("--test-step-input: with an easystack, say what the list is for. Write NAME:FILE.")
        for easyconfig, options in parse_easystack(path).ec_opt_tuples:
            for name, value in (options or {}).items():
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                try:
                    _checked(name, [text] if name == "test-step-input" else text)
                except InputError as error:
                    raise InputError(f"{path}, entry {easyconfig}: {error}") from None
    return original(path, *args, **kwargs)
