"""Secrets that could reach a run directory by other ways than a test's message."""

import json

from easybuild.teststep.journal.entries import Recorded
from easybuild.teststep.journal.file import Journal
from easybuild.teststep.results import Result

TOKEN, OTHER = "s3cr3t-Alpha", "0ther-Bravo"


def posted(done):
    files = [path for path in done.directory.rglob("*") if path.suffix in (".json", ".jsonl", ".html", ".xml")]
    assert len(files) > 3
    return "".join(path.read_text() for path in files) + str(list(done.directory.rglob("*")))


def test_a_pass_of_another_runner_does_not_replace_a_failure_with_another_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", TOKEN)
    journal = Journal(tmp_path / "journal.jsonl", environment={"B_TOKEN": OTHER})
    journal.write(Recorded(Result(f"a.py::test[{TOKEN}]", "all", "failed")))
    journal.write(Recorded(Result(f"a.py::test[{OTHER}]", "all", "passed")))
    journal.close()
    stored = map(json.loads, (tmp_path / "journal.jsonl").read_text().splitlines())
    outcomes = {entry["id"]: entry["outcome"] for entry in stored}
    assert outcomes == {"a.py::test[[hidden]]": "failed", "a.py::test[[hidden]] #2": "passed"}


def test_commands_run_as_typed_and_are_named_without_their_secrets(suite):
    commands = [f'test {secret} = "$A_TOKEN"' for secret in (TOKEN, OTHER)] + ["echo $https_proxy; false"]
    suite.write("test_a.py", "")
    suite.list(json.dumps({"groups": [{"name": TOKEN, "commands": commands}]}))
    variables = {"A_TOKEN": TOKEN, "B_TOKEN": OTHER, "https_proxy": "me:pw1@proxy:3128"}
    for options in ([], ["--rerun-failed"]):
        done = suite.run(*options, **variables)
        assert list(done.outcomes.values()) == ["passed", "failed", "failed"]
        assert "me:[hidden]@proxy:3128" in done.output
        for secret in (TOKEN, OTHER, "pw1@"):
            assert secret not in posted(done) + done.output


def test_the_header_contains_no_secret(suite):
    suite.write("test_a.py", "def test_x(): pass")
    path = suite.folder / f"{TOKEN}.yml"
    path.write_text("- test_a")
    python = suite.installation(TOKEN)
    for options in ([], ["--resume"]):
        done = suite.run("--input", path, *options, python=python, A_TOKEN=TOKEN)
        assert done.code == 0, done.output
        assert TOKEN not in posted(done)


def test_a_warning_with_a_secret_is_written_once(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl", environment={"A_TOKEN": TOKEN})
    journal.warn([f"no test matches {TOKEN}"] * 2)
    journal.close()
    (line,) = (tmp_path / "journal.jsonl").read_text().splitlines()
    assert json.loads(line)["message"] == "no test matches [hidden]"
