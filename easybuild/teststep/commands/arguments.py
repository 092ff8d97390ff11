"""The argument types that the commands share, and the options that name a target."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.site_failures import VARIABLE, SiteFailures, load_site_failures
from easybuild.teststep.planning.options import RERUN_FAILED, RESUME
from easybuild.teststep.planning.sharding import Shard
from easybuild.teststep.targets.container import build_container_target
from easybuild.teststep.targets.local import Target, build_module_target, build_python_target

T = TypeVar("T")
# option: (its value in the help, its purpose, what turns the value into a target)
_KINDS = {
    "python": ("PATH", "its Python interpreter", build_python_target),
    "module": ("NAME", "its environment module", build_module_target),
    "container": ("IMAGE", "its Apptainer or Singularity image, or sandbox folder", build_container_target),
}
REPEATABLE = "repeat it to load several, in order"


def wrap_parser(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Return an argument type that makes argparse put the option's name before our error message."""

    def argument_type(typed: str) -> T:
        try:
            return convert(typed)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return argument_type


def parse_count(typed: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", typed.strip()) or int(typed) < 1:
        raise argparse.ArgumentTypeError(f"'{typed}' is not a whole number of 1 or more. Give one, like 4.")
    return int(typed)


def parse_path(typed: str) -> Path:
    if not typed:
        raise argparse.ArgumentTypeError("the path is empty. Give one, or leave the option out.")
    return Path(os.path.abspath(os.path.expanduser(typed)))


@contextmanager
def claim_output_folder(given: Path | None, stem: str) -> Iterator[Path]:
    """Yield --output-dir, or a new folder that no other run uses. Remove a new folder if it stays empty."""
    if given:
        yield given
        return
    name = time.strftime(f"{stem}-%Y%m%d-%H%M%S")
    for number in itertools.count():
        folder = Path.cwd() / (f"{name}-{number}" if number else name)
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder} cannot be created ({error.strerror}). Choose another --output-dir.") from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()


class JoinModules(argparse.Action):
    """Collects a repeated option as one text with spaces, which is how a target names several modules."""

    def __call__(self, _parser: object, arguments: argparse.Namespace, name: object, _option: object = None) -> None:
        earlier = getattr(arguments, self.dest)
        setattr(arguments, self.dest, name if earlier is None else f"{earlier} {name}")


def add_target_options(
    parser: argparse.ArgumentParser, role: str = "the installation to test", default: str = "python on $PATH"
) -> None:
    group = parser.add_argument_group(f"{role} (default: {default})").add_mutually_exclusive_group()
    for kind, (metavar, purpose, _) in _KINDS.items():
        if kind == "module":
            group.add_argument("--module", action=JoinModules, metavar=metavar, help=f"{purpose}; {REPEATABLE}")
        else:
            group.add_argument(f"--{kind}", metavar=metavar, help=purpose)


def add_known_failures_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--known-failures",
        type=parse_path,
        metavar="FILE",
        help=f"the site's known failures for all software (default: ${VARIABLE})",
    )


def add_shard_options(parser: argparse.ArgumentParser, how: argparse._ArgumentGroup, unit: str) -> None:
    """Add the options for several machines, and add to `how` those that continue a run."""
    nodes = parser.add_argument_group("more than one machine")
    either = nodes.add_mutually_exclusive_group()
    either.add_argument(
        "--shard", type=wrap_parser(Shard.parse), metavar="I/N", help=f"run only this share of the {unit}"
    )
    either.add_argument("--slurm", type=parse_count, metavar="N", help="run N shards as a job array, and merge")
    nodes.add_argument(
        "--sbatch-options",
        action="append",
        default=[],
        metavar="TEXT",
        help='as in --sbatch-options="--partition=gpu --account=lab --time=4:00:00"',
    )
    again = how.add_mutually_exclusive_group()
    for attempt, purpose in ((RESUME, "continue"), (RERUN_FAILED, "run only the failures of")):
        again.add_argument(
            f"--{attempt}",
            dest="attempt",
            action="store_const",
            const=attempt,
            help=f"{purpose} the run in --output-dir",
        )


def read_site_failures(arguments: argparse.Namespace) -> SiteFailures:
    typed = os.environ.get(VARIABLE, "")
    try:
        path = arguments.known_failures or (typed and parse_path(typed))
        return load_site_failures(path) if path else SiteFailures()
    except InputError as error:
        raise InputError(f"{'--known-failures' if arguments.known_failures else '$' + VARIABLE}: {error}") from None


def names_target(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, kind) is not None for kind in _KINDS)


def build_target(kind: str, typed: str) -> Target:
    return _KINDS[kind][2](typed)


def choose_target(arguments: argparse.Namespace) -> Target:
    for kind in _KINDS:
        if (typed := getattr(arguments, kind)) is not None:
            return build_target(kind, typed)
    return build_target("python", shutil.which("python") or shutil.which("python3") or "python3")


def add_repeated_target_options(parser: argparse.ArgumentParser, role: str) -> None:
    """Add options that collect their kinds and values in `arguments.targets`, in the order typed."""
    group = parser.add_argument_group(role)
    for kind, (metavar, purpose, _) in _KINDS.items():
        group.add_argument(
            f"--{kind}",
            dest="targets",
            action="append",
            default=[],
            type=lambda typed, kind=kind: (kind, typed),  # type: ignore[misc]
            metavar=metavar,
            help=purpose,
        )


def choose_targets(arguments: argparse.Namespace) -> list[Target]:
    return [build_target(kind, typed) for kind, typed in arguments.targets]
