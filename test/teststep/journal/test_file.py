import json
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.errors import InputError
from easybuild.teststep.history import read_snapshot
from easybuild.teststep.journal.entries import decode
from easybuild.teststep.journal.file import Journal, read_journal
from easybuild.teststep.journal.migrations import upgrade_journal
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.reports.json_report import read_report
from test.support.installations import ROOT
from test.support.standin import eb_pytorch

# Written by the first release. Never change these: a new format gets a folder of its own.
FORMAT_1 = ROOT / "test/stored/format-1"
JOURNAL = (FORMAT_1 / "journal.jsonl").read_bytes()
OUTCOMES = {"passed": 2, "failed": 1, "skipped": 1, "known-failure": 1, "flaky": 1, "crashed": 1}


@given(st.integers(0, len(JOURNAL)))
def test_a_journal_cut_at_any_byte_keeps_its_whole_lines_and_can_be_continued(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.jsonl"
    path.write_bytes(JOURNAL[:length])
    whole = [json.loads(line) for line in JOURNAL[:length].splitlines(keepends=True) if line.endswith(b"\n")]
    expected = {entry["id"]: entry["outcome"] for entry in whole if entry["type"] == "result"}
    assert {test.id: test.outcome for test in read_journal(path).results.values()} == expected

    journal = Journal(path)
    header, *others = map(json.loads, JOURNAL.splitlines())
    for entry in list(upgrade_journal(header, others))[len(whole) :]:
        journal.write(decode(entry))
    journal.close()
    assert read_journal(path) == read_journal(FORMAT_1 / "journal.jsonl")


def test_an_entry_that_makes_no_sense_is_named(tmp_path):
    lines = JOURNAL.splitlines(keepends=True)
    (tmp_path / "journal.jsonl").write_bytes(b"".join([*lines[:3], b'{"type": "result"}\n', *lines[3:]]))
    with pytest.raises(InputError, match="line 4: the journal is damaged"):
        read_journal(tmp_path / "journal.jsonl")


def test_format_2_opens_whole():
    state = read_journal(ROOT / "test/stored/format-2/journal.jsonl")
    assert judge(state).totals == {"passed": 4, "failed": 1, "not-run": 1}
    assert [result.id for result in state.list_awaiting_exit()] == ["test_hangs.py::test_x"]
    assert state.header.title == "list list.yml"
    assert len(state.header.test_files["pytorch"]) == 3
    assert state.groups["site"].commands == {"commands/site::true": "(cd /tmp/stored && bash -c true)"}


def test_what_the_first_release_stored_opens_whole(tmp_path):
    assert judge(read_journal(FORMAT_1 / "journal.jsonl")).totals == OUTCOMES
    outcomes = {test.id: test.outcome for test in read_report(FORMAT_1).tests.values()}
    assert Counter(outcomes.values()) == OUTCOMES
    assert len(read_snapshot(FORMAT_1 / "timings.json.gz")["test_a.py"].tests) >= 5
    stored = load_list(FORMAT_1 / "list.yml")
    assert [group.name for group in stored.groups] == ["first", "gpu", "site"]
    assert len(stored.known_failures) == 1

    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    merged = eb_pytorch("merge", run, "--output-dir", tmp_path / "again", directory=tmp_path / "again")
    assert merged.outcomes == outcomes


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("journal.jsonl", ["merge", "--output-dir", "out"]),
        ("report.json", ["compare", "run"]),
        ("report.json", ["check-policy"]),
    ],
)
def test_a_newer_format_is_refused_by_name(tmp_path, name, command):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    (run / name).write_text((run / name).read_text().replace('"format": 1', '"format": 7', 1))
    done = eb_pytorch(*command, "run", cwd=tmp_path)
    assert done.code == 2
    assert f"{name} has {name.partition('.')[0]} format 7" in done.output
