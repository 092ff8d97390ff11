"""Finds what `make check` does in each folder of an Automake project, and builds what it needs."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from easybuild.teststep.drivers import SuiteSearch
from easybuild.teststep.drivers._build_folders import is_automake, read_makefile
from easybuild.teststep.drivers._build_tools import LAUNCHER, ToolTest, build_tests, name_uniquely, read_tool

# How a test is run: as a log file of the harness, through the old harness without log files, or as a target.
LOGGED, UNLOGGED, TARGET = "logged", "unlogged", "target"
_CHECK_RULE = re.compile(r"^(?:\S+ +)*(check|check-am|check-recursive|check-TESTS)(?: +[^\s:=]+)* *:(?!=)(.*)", re.M)
_OWN_CHECK = re.compile(r" *(check-am|check-recursive|\$\(BUILT_SOURCES\)) *")
_CHECK_STEPS = re.compile(r"^check-am: all-am\n((?:\t.*\n)*)", re.M)
_MAKE = "$(MAKE) $(AM_MAKEFLAGS)"
_VARIABLES = ("SUBDIRS", "BUILT_SOURCES", "TESTS", "TEST_LOGS", "srcdir", "LOG_COMPILER", "TESTS_ENVIRONMENT")
_SCRIPT_START = 64 * 1024
SETTING = re.compile(r"\w+=.*", re.S)
# Each make sets these for its own children.
_OF_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "GNUMAKEFLAGS")


@dataclass(frozen=True)
class Make:
    """How make is started in one folder."""

    words: Sequence[str]
    # What the Makefiles of the folders above have exported.
    variables: Mapping[str, str] = field(default_factory=dict)

    def format(self, *goals: str) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return ["env", *settings, *self.words, *goals] if settings else [*self.words, *goals]


@dataclass(frozen=True)
class MakeTest(ToolTest):
    kind: str = TARGET
    make: Make = Make(())


def is_alias_of_check(folder: Path, target: str) -> bool:
    """Return True if the target's only rule is like `test: check`, without commands."""
    rules = re.findall(rf"^(?:[\w.-]+ +)*{re.escape(target)}(?: +[\w.-]+)* *:(.*\n+\t?)", read_makefile(folder), re.M)
    return len(rules) == 1 and bool(re.fullmatch(r" *(all +)?check *\n+", rules[0]))


def prepare_folders(search: SuiteSearch, make: Make, folder: Path) -> Iterator[tuple[Path, dict[str, ToolTest]]]:
    """Build the tests below a folder, and yield each folder with its tests, in the order of `make check`."""
    text = read_makefile(folder).replace("\\\n", " ")
    steps = _CHECK_STEPS.search(text)
    if not is_automake(folder) or not steps or _has_own_rules(text):
        # Only the project knows what this rule does. Gettext's folders have an empty one.
        if not re.search(r"^check: all\n(?!\t)", text, re.M):
            yield folder, {"check": MakeTest("check", make=make)}
        return
    calls = [line.strip().removeprefix(_MAKE).split() for line in steps[1].splitlines()]
    targets = [word for call in calls for word in call if word.startswith("check-")]
    values = _read_variables(search, make, folder, [word for call in calls for word in call if word not in targets])
    if values["SUBDIRS"] or re.search(r"^AM_MAKEFLAGS\b", text, re.M):
        make = _find_inner_make(search, make, folder)
    if values["BUILT_SOURCES"]:
        build_tests(search, make.format(*values["BUILT_SOURCES"]), folder)
    for name in values["SUBDIRS"] if "." in values["SUBDIRS"] else [*values["SUBDIRS"], "."]:
        if name != ".":
            yield from prepare_folders(search, make, folder / name)
            continue
        for goals in filter(None, (["all-am"], values["needed"])):
            build_tests(search, make.format(*goals), folder)
        own = _describe_tests(make, folder, values) if "check-TESTS" in targets else ()
        others = ((target, MakeTest(target, make=make)) for target in targets if target != "check-TESTS")
        yield folder, name_uniquely([*own, *others])


def _has_own_rules(text: str) -> bool:
    """Return True if the project has replaced or extended one of Automake's rules for `check`."""
    rules = _CHECK_RULE.findall(text)
    names = [name for name, _ in rules]
    # Only Automake 1.4 writes a rule that names this target.
    is_ancient = "check-recursive installcheck-recursive info-recursive" in text
    if len(set(names)) < len(names) or ("check-recursive" in names and not is_ancient):
        return True
    # Automake's own rule for the tests has one of these in each of its harnesses.
    is_replaced = "check-TESTS" in names and "XFAIL_TESTS" not in text and "All $$all tests passed" not in text
    return is_replaced or not any(name == "check" and _OWN_CHECK.fullmatch(needs) for name, needs in rules)


def _read_variables(search: SuiteSearch, make: Make, folder: Path, needed: Sequence[str]) -> dict[str, list[str]]:
    expressions = {**{name: f"$({name})" for name in _VARIABLES}, "needed": " ".join(needed)}
    lines = "".join(f"\t$(info teststep {name} {expression})\n" for name, expression in expressions.items())
    rule = search.session.scratch / "variables.mk"
    rule.write_text(f"teststep-variables:\n{lines}\t@:\n")
    output = read_tool(search, make.format("-f", "Makefile", "-f", str(rule), "teststep-variables"), folder, "listed")
    found = {name: value.split() for name, value in re.findall(r"^teststep (\w+)(.*)", output, re.M)}
    return {name: found.get(name, []) for name in expressions}


def _find_inner_make(search: SuiteSearch, make: Make, folder: Path) -> Make:
    """Return make as this folder's Makefile starts it: with the variables that it exports, and $(AM_MAKEFLAGS)."""
    scratch = search.session.scratch
    rule, exported, flags = scratch / "inner.mk", scratch / "inner-variables", scratch / "inner-flags"
    to_exported, to_flags = (shlex.quote(str(path)).replace("$", "$$") for path in (exported, flags))
    rule.write_text(f"teststep-inner:\n\t@env -0 > {to_exported}\n\t@printf '%s\\0' $(AM_MAKEFLAGS) > {to_flags}\n")

    def read_environment(*options: str) -> dict[str, str]:
        read_tool(search, make.format(*options, "-f", str(rule), "teststep-inner"), folder, "listed")
        return dict(setting.split("=", 1) for setting in _read_settings(exported))

    before = read_environment()
    after = read_environment("-f", "GNUmakefile" if (folder / "GNUmakefile").is_file() else "Makefile")
    # A variable such as $CFLAGS gets the value from configure in each Makefile, so it need not be passed on.
    configured = before.keys() & _list_configured(folder)
    names = (name for name in after if after[name] != before.get(name) and name not in (*configured, *_OF_MAKE))
    return Make([*make.words, *_read_settings(flags)], {**make.variables, **{name: after[name] for name in names}})


def _list_configured(folder: Path) -> list[str]:
    """Return the variables that configure writes into every Makefile."""
    source = re.search(r"^srcdir = (.*)", read_makefile(folder), re.M)
    template = folder / (source[1] if source else "") / "Makefile.in"
    return re.findall(r"^(\w+) = @\1@$", template.read_text(errors="replace"), re.M) if template.is_file() else []


def _read_settings(path: Path) -> list[str]:
    return list(filter(SETTING.fullmatch, os.fsdecode(path.read_bytes()).split("\0")))


def _describe_tests(make: Make, folder: Path, values: dict[str, list[str]]) -> Iterator[tuple[str, MakeTest]]:
    names, logs = values["TESTS"], values["TEST_LOGS"]
    if logs and len(logs) != len(names):
        names = [log.removesuffix(".log") for log in logs]
    has_launcher = bool(LAUNCHER.search(" ".join(values["LOG_COMPILER"] + values["TESTS_ENVIRONMENT"])))
    for key, name in dict(zip(logs or names, names)).items():
        # Libtool puts a script in the place of a program, and the program into .libs.
        own = Path(name)
        places = (folder / own.parent / ".libs" / own.name, folder / own, folder.joinpath(*values["srcdir"], own))
        programs = [str(path) for path in places if path.is_file()][:1]
        needs_machine = has_launcher or any(map(_starts_ranks, programs))
        yield os.path.normpath(name), MakeTest(key, programs, needs_machine, LOGGED if logs else UNLOGGED, make)


def _starts_ranks(program: str) -> bool:
    with open(program, "rb") as file:
        start = file.read(_SCRIPT_START)
    return start.startswith(b"#!") and bool(LAUNCHER.search(start.decode(errors="replace")))
