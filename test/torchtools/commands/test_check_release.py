import sys
from pathlib import Path

import pytest

from easybuild.torchtools.cli import main

ROOT = Path(__file__).parents[3]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"name = 'toy'\n{text}\n")
    return path


def test_this_project_and_easybuilds_own_easyconfigs_are_fit_for_release(capsys):
    assert main(["check-release", str(ROOT / "easyconfigs"), str(Path(sys.prefix, "easybuild/easyconfigs"))]) == 0
    assert int(capsys.readouterr().out.split()[0]) > 1000


@pytest.mark.parametrize(
    ("place", "text", "code"),
    [
        ("t/toy", "experimental = True", 1),
        ("t/toy", "experimental=True  # for now", 1),
        ("t/toy", "if True:\n    experimental = True", 1),
        ("t/toy", "experimental = False\nexperimental = bool(1)", 1),
        ("not-experimental", "experimental = True", 1),
        ("t/toy", "experimental = False", 0),
        ("t/toy", "# experimental = True", 0),
        ("t/toy", 'description = """\nexperimental = True\n"""', 0),
        ("experimental/t/toy", "experimental = True", 0),
        ("easybuild/experimental/easyconfigs", "experimental = True", 0),
        ("experimental/t/toy", "", 1),
    ],
)
def test_each_kind_belongs_in_its_own_folder(tmp_path, capsys, place, text, code):
    tree = tmp_path / "experimental" / "checkout"
    path = write(tree / place / "toy-1.0.eb", text)
    assert main(["check-release", str(tree)]) == code
    assert (str(path) in capsys.readouterr().out) == bool(code)


def test_a_check_of_nothing_does_not_pass(tmp_path, capsys):
    assert main(["check-release", str(tmp_path)]) == 2
    assert "there is no easyconfig" in capsys.readouterr().err
    assert main(["check-release", str(tmp_path / "absent")]) == 2
    assert "cannot be read" in capsys.readouterr().err
