import ast
import graphlib
import re
from collections import Counter

import pytest

from test.support.installations import ROOT

ENGINE = ROOT / "easybuild/teststep"
# A module may import from its own step and from those after it.
PIPELINE = (
    ("__main__",), ("eb", "commands", "tree"), ("analysis",), ("run",), ("attempt",), ("packages",), ("causes",),
    ("drivers",), ("execution",), ("reports",), ("journal", "history", "lock"), ("planning",), ("driver",), ("job",),
    ("events",), ("processes",), ("lists",), ("targets",), ("messages",), ("worker",),
    ("errors", "exiting", "modes", "paths", "results", "shell", "stopwatch", "units", "unpacking"),
    ("__init__",),
)  # fmt: skip
ENGINE_LOOP = ("supervisor", "rounds", "scheduler", "retries")


def sources(folder):
    found = [path for path in (ROOT / "easybuild" / folder).rglob("*.py") if not path.is_relative_to(ENGINE / "data")]
    assert found
    return found


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names)


def importing(folder, forbidden):
    return [
        f"{path}: {name}" for path in sources(folder) for name in imports(path) if re.match(rf"({forbidden})\b", name)
    ]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("teststep", r"easybuild\.(easyblocks\.p\w*|torchtools|framework_patches)|torch"),
        ("teststep/worker", "easybuild"),
        ("torchtools", r"easybuild\.(easyblocks\.pytorch|framework_patches)"),
        ("torchtools/scripts", "easybuild"),
        ("framework_patches", r"easybuild\.(easyblocks\.pytorch|torchtools)|torch"),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    assert importing(folder, forbidden) == []


def test_the_engines_imports_follow_its_pipeline():
    step_of = {name: number for number, names in enumerate(PIPELINE) for name in names}
    for path in sources("teststep"):
        own = step_of[path.relative_to(ENGINE).parts[0].removesuffix(".py")]
        used = [name.split(".")[2] for name in imports(path) if name.startswith("easybuild.teststep.")]
        assert [name for name in used if step_of[name] < own] == [], path


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_imports_form_a_cycle():
    """Imports inside functions and for type checking count too."""
    paths = {module_name(path): path for path in sources(".")}

    def find_module(name):
        return name if name in paths else name.rpartition(".")[0]

    graph = {name: set(map(find_module, imports(path))) & paths.keys() for name, path in paths.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_the_supervisor_knows_no_kind_of_test():
    naming = r"(?i)pytest|unittest|\bcommands?\b|external"
    assert [
        path
        for path in sources("teststep/execution")
        if path.stem in ENGINE_LOOP and re.search(naming, path.read_text())
    ] == []


def test_of_the_engine_only_eb_imports_easybuild():
    users = importing("teststep", r"easybuild\.(?!teststep)\w+")
    assert users
    assert [user for user in users if not user.startswith(f"{ENGINE}/eb/")] == []


def test_one_module_prints_inside_eb():
    assert importing(".", r"easybuild\.tools\.build_log\.(print_msg|print_warning|dry_run_msg)") == []
    assert [path for path in sources(".") if ".dry_run_msg(" in path.read_text()] == []


def test_planning_reaches_no_file_process_or_clock():
    assert importing("teststep/planning", "os|sys|subprocess|shutil|tempfile|glob|socket|time|datetime|random") == []
    touching = r"\b(open|exists|is_file|is_dir|r?glob|iterdir|stat|(read|write)_(text|bytes)|python_files)\("
    assert [path for path in sources("teststep/planning") if re.search(touching, path.read_text())] == []


def test_the_engine_names_no_software():
    naming = r"(?i)torch|expecttest|\bserial\b|\brun_test\b|\btest/|numpy|npy_|scipy|sklearn|blas|blis|\bmkl|lapack"
    assert [path for path in sources("teststep") if re.search(naming, path.read_text())] == []


def test_a_class_name_has_one_meaning():
    classes = (
        node for path in sources(".") for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"
