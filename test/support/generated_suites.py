"""Generates small packages from the features of pytest and of unittest.

In each feature, `@` stands for a number that makes its names unique, and `OK` for whether it is healthy.
"""

import random
import textwrap
from dataclasses import dataclass, field

HEADER = "import doctest, os, sys, unittest, warnings\nimport toy\n"


@dataclass(frozen=True)
class Feature:
    name: str
    # Parts of a test file, of the conftest.py beside it, and other files.
    tests: str = ""
    conftest: str = ""
    files: dict = field(default_factory=dict)
    # True if its fault belongs to the session, which we have once for each file. Then only the verdict compares.
    is_of_session: bool = False


def fixture(scope, place):
    body = "assert OK\n    yield" if place == "setup" else "yield\n    assert OK"
    definition = f"@pytest.fixture(scope={scope!r})\ndef resource_@():\n    {body}\n"
    tests = "class TestUser@:\n    def test_uses(self, resource_@): pass\n    def test_after(self): pass\n"
    is_shared = scope in ("session", "package")
    if is_shared:
        return Feature(f"{scope} {place}", tests, definition, is_of_session=place == "teardown")
    return Feature(f"{scope} {place}", definition + tests)


COMMON = [
    Feature(
        "destructor at exit",
        """
        class Keeping@(unittest.TestCase):
            class Fatal:
                def __del__(self, exit=os._exit): OK or exit(9)
            def test_it(self): type(self).held = self.Fatal()
        """,
        is_of_session=True,
    ),
    Feature("assertion", "class Plain@(unittest.TestCase):\n    def test_it(self): self.assertTrue(OK)"),
    Feature("import", "assert OK"),
    Feature(
        "shared state",
        """
        class Steps@(unittest.TestCase):
            done = []
            def test_1(self): self.done.append(1)
            def test_2(self): self.assertEqual(self.done, [1]); self.done.append(2)
            def test_3(self): self.assertEqual(self.done, [1, 2] if OK else [])
        """,
    ),
    Feature(
        "spoiled state",
        """
        class Spoiled@(unittest.TestCase):
            def test_1(self): toy.spoiled_@ = not OK
            def test_2(self): self.assertFalse(getattr(toy, "spoiled_@", False))
        """,
    ),
    Feature(
        "thread limit",
        """
        class Threads@(unittest.TestCase):
            def test_unlimited(self): self.assertNotIn("OMP_NUM_THREADS", os.environ)
            def test_other(self): self.assertTrue(OK)
        """,
    ),
    Feature(
        "own import",
        """
        class Imported@(unittest.TestCase):
            def test_in_this_process(self): self.assertTrue(OK and toy.IMPORTED_BY in (os.getpid(), os.getppid()))
        """,
    ),
    Feature(
        "subtests",
        """
        class Sub@(unittest.TestCase):
            def test_it(self):
                for number in range(3):
                    with self.subTest(number=number):
                        if number == 0:
                            self.skipTest("not this one")
                        self.assertTrue(OK or number != 2)
        """,
    ),
    Feature(
        "expected failure",
        "class Expected@(unittest.TestCase):\n    @unittest.expectedFailure\n    def test_it(self): assert not OK",
    ),
    Feature(
        "class setup",
        """
        class Set@(unittest.TestCase):
            @classmethod
            def setUpClass(cls): assert OK
            def test_1(self): pass
            def test_2(self): pass
        """,
    ),
    Feature(
        "class teardown",
        """
        class Torn@(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): assert OK
            def test_1(self): pass
        """,
    ),
    Feature("module teardown", "def tearDownModule(): assert OK"),
    Feature(
        "cleanup",
        "class Clean@(unittest.TestCase):\n    def test_it(self): self.addCleanup(self.assertTrue, OK)",
    ),
    Feature("skip", "class Skip@(unittest.TestCase):\n    @unittest.skipIf(OK, 'no')\n    def test_it(self): 1 / 0"),
]

PYTEST = [
    *COMMON,
    *(
        fixture(scope, place)
        for scope in ("function", "class", "module", "package", "session")
        for place in ("setup", "teardown")
    ),
    Feature("parameters", "@pytest.mark.parametrize('x', [1, 'a::b', OK])\ndef test_values_@(x): assert x"),
    Feature("strict mark", "@pytest.mark.xfail(strict=True)\ndef test_strict_@(): assert not OK"),
    Feature("loose mark", "@pytest.mark.xfail(raises=KeyError)\ndef test_loose_@(): {}[1] if OK else 1 / 0"),
    Feature("not run", "@pytest.mark.xfail(OK, run=False, reason='no')\ndef test_not_run_@(): assert OK"),
    Feature("warning", "@pytest.mark.filterwarnings('error')\ndef test_warns_@(): OK or warnings.warn('x')"),
    Feature(
        "subtests fixture",
        "def test_parts_@(subtests):\n    for x in (OK, 1):\n        with subtests.test(x=x): assert x",
    ),
    Feature(
        "skipped class",
        """
        class TestAbsent@:
            def pytest_generate_tests(self, metafunc): pytest.importorskip("absent")
            def test_it(self): pass
        def test_beside_@(): assert OK
        """,
    ),
    Feature("doctest in text", files={"test_guide_@.txt": ">>> OK\nTrue\n"}),
    Feature("doctest by glob", files={"guide_@.rst": ">>> OK\nTrue\n"}),
    Feature("doctest in module", files={"helper_@.py": '"""\n>>> OK\nTrue\n"""\ndef test_is_no_test(): 1 / 0\n'}),
    Feature(
        "own collector",
        conftest="""
        class Line(pytest.Item):
            def runtest(self): assert self.name.endswith("True")
        class Lines(pytest.File):
            def collect(self): return [Line.from_parent(self, name=word) for word in self.path.read_text().split()]
        def pytest_collect_file(parent, file_path):
            return Lines.from_parent(parent, path=file_path) if file_path.suffix == ".lines" else None
        """,
        files={"cases_@.lines": "first_True\nsecond_OK"},
    ),
    Feature("skipped folder", files={"sub_@/conftest.py": "import pytest\nOK and pytest.importorskip('absent')",
                                     "sub_@/test_below_@.py": "def test_it(): assert OK"}, is_of_session=True),
    Feature(
        "deselection",
        "def test_dropped(): 1 / 0",
        "def pytest_collection_modifyitems(items): items[:] = [i for i in items if not OK or i.name != 'test_dropped']",
    ),
    Feature(
        "report hook",
        "def test_turned(): pass",
        """
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(item, call):
            report = (yield).get_result()
            if item.name == "test_turned" and call.when == "call" and not OK:
                report.outcome, report.longrepr = "failed", "turned"
        """,
    ),
    Feature(
        "exit status",
        conftest="def pytest_sessionfinish(session):\n    if not OK: session.exitstatus = 1",
        is_of_session=True,
    ),
    Feature(
        "summary hook",
        conftest="def pytest_terminal_summary(terminalreporter): assert OK or not terminalreporter.stats.get('passed')",
        is_of_session=True,
    ),
    Feature("last hook", conftest="def pytest_unconfigure(): assert OK", is_of_session=True),
]  # fmt: skip

UNITTEST = [
    *COMMON,
    Feature("module setup", "def setUpModule(): assert OK"),
    Feature(
        "skipped class",
        """
        class Absent@(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                if OK: raise unittest.SkipTest("absent")
            def test_it(self): 1 / 0
        """,
    ),
    Feature(
        "load_tests adds",
        '''
        def documented():
            """
            >>> OK
            True
            """
        def load_tests(loader, tests, pattern):
            tests.addTests(doctest.DocTestSuite())
            return tests
        ''',
    ),
    Feature(
        "load_tests drops",
        files={
            "test_choice_@.py": """
            import unittest
            class Abstract(unittest.TestCase):
                value = None
                def test_it(self): self.assertTrue(self.value)
            class Concrete(Abstract):
                value = OK
            class Wrapping(unittest.TestSuite):
                def run(self, result):
                    Concrete.value = OK and "set by the suite"
                    return super().run(result)
            Concrete.value = None
            def load_tests(loader, tests, pattern): return Wrapping(loader.loadTestsFromTestCase(Concrete))
            """
        },
    ),
    Feature(
        "no test file",
        files={"check_@.py": "1 / 0", "plain_@/test_hidden.py": "1 / 0", "package_@/__init__.py": "assert OK"},
    ),
]


@dataclass
class Generated:
    # By their paths in the package.
    files: dict
    faults: list


def generate(features, seed, healthy=6):
    """Return a package with some healthy features. Each seed takes the next feature as its fault, or has none."""
    chance = random.Random(seed)
    faults = [[], *([feature] for feature in features)][seed % (len(features) + 1)]
    return assemble(chance, faults, chance.sample([each for each in features if each not in faults], healthy), features)


def generate_mixed(features, seed):
    """Return a package with all features, of which about half of those that belong to tests have their fault."""
    chance = random.Random(seed)
    faults = [each for each in features if not each.is_of_session and each.name != "import" and chance.random() < 0.5]
    return assemble(chance, faults, [each for each in features if each not in faults], features)


def assemble(chance, faults, healthy, features):
    header = HEADER + ("import pytest\n" if features is PYTEST else "")
    always = "class Always(unittest.TestCase):\n    def test_it(self): pass\n"
    names = [f"tests/test_{letter}.py" for letter in "abc"]
    files = {"tests/__init__.py": "", "tests/conftest.py": header, **dict.fromkeys(names, header + always)}
    files["tests/test_healthy.py"] = header + always
    chosen = [(each, False) for each in faults] + [(each, True) for each in healthy]
    for number, (feature, is_healthy) in enumerate(chance.sample(chosen, len(chosen))):
        parts = {chance.choice(names): feature.tests, "tests/conftest.py": feature.conftest}
        for path, text in {**parts, **{f"tests/{name}": text for name, text in feature.files.items()}}.items():
            path = path.replace("@", str(number))
            files[path] = files.get(path, "") + _filled(text, number, is_healthy)
    files["__init__.py"] = "import os\nIMPORTED_BY = os.getpid()\n"
    return Generated(files, faults)


def _filled(text, number, is_healthy):
    lines = textwrap.dedent(text).replace("OK", str(is_healthy)).splitlines()
    # At the start of a line, `@` begins a decorator.
    return "".join(
        line.replace("@", str(number)).replace(str(number), "@", line.lstrip().startswith("@")) + "\n" for line in lines
    )
