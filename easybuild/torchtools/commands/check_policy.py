"""Say whether test runs show a PyTorch easyconfig to be mature, experimental or neither. Prints Markdown."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.commands.arguments import parse_path
from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.errors import InputError
from easybuild.torchtools.policy import markdown
from easybuild.torchtools.policy.decision import combine_answers, decide, find_latest_easyconfigs
from easybuild.torchtools.policy.evidence import Easyconfig, Evidence, read_evidence
from easybuild.torchtools.policy.thresholds import ANSWERS, EXPERIMENTAL, MATURE, SHIPPED_POLICY, load_policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=parse_path, metavar="RUN", help="a run directory or its report.json")
    parser.add_argument(
        "--easyconfig",
        action="append",
        type=parse_path,
        metavar="FILE",
        help="an easyconfig to judge; repeatable (default: the last tested revision of each one in the runs)",
    )
    parser.add_argument(
        "--require",
        choices=(EXPERIMENTAL, MATURE),
        default=EXPERIMENTAL,
        help="the lowest answer that gives exit code 0 (default: experimental)",
    )
    parser.add_argument(
        "--policy",
        type=parse_path,
        default=SHIPPED_POLICY,
        metavar="FILE",
        help="a policy file with other thresholds",
    )


def run(arguments: argparse.Namespace) -> int:
    policy = load_policy(arguments.policy)
    runs = _make_names_distinct([read_evidence(path, policy.mode_of_list) for path in arguments.runs])
    named = list(dict.fromkeys(map(_read_easyconfig, arguments.easyconfig or ())))
    decisions = [decide(policy, easyconfig, runs) for easyconfig in named or find_latest_easyconfigs(runs)]
    print(markdown.render(policy, decisions, runs))
    return 0 if ANSWERS.index(combine_answers(decisions)) >= ANSWERS.index(arguments.require) else 1


def _make_names_distinct(runs: Sequence[Evidence]) -> list[Evidence]:
    """Add the position on the command line to equal names. A public comment should not show full paths."""
    counts = Counter(each.name for each in runs)
    return [
        replace(each, name=f"{each.name} ({place})") if counts[each.name] > 1 else each
        for place, each in enumerate(runs, 1)
    ]


def _read_easyconfig(path: Path) -> Easyconfig:
    try:
        described = easyconfig_text.describe(path.name, easyconfig_text.read_text(path))
    except OSError as error:
        raise InputError(f"--easyconfig: {path} cannot be read ({error.strerror}). Name an easyconfig file.") from None
    if not described["name"]:
        raise InputError(f"--easyconfig: {path} is not an easyconfig, as it sets no name. Name an easyconfig file.")
    return Easyconfig(path.name, described["digest"], described["experimental"])
