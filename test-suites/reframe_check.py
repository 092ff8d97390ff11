"""A ReFrame test that runs a mode on installed modules, or checks a tree. docs/clusters.md shows how to call it."""

import json
import os
import shlex

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import performance_function, run_after, sanity_function, variable


@rfm.simple_test
class TestStep(rfm.RunOnlyRegressionTest):
    descr = "Tests an installed module, and names the causes of its failures"
    valid_systems = ["*"]  # noqa: RUF012 (ReFrame insists on a list)
    valid_prog_environs = ["*"]  # noqa: RUF012 (ReFrame insists on a list)
    executable = "eb-test"
    exclusive_access = True
    time_limit = "1h"

    # In a module hierarchy, give the toolchain's module first, separated by a space.
    module_name = variable(str, value="")
    # A software tree to check instead. Then `module_name` has patterns, and `baseline` may name an earlier check.
    tree = variable(str, value="")
    baseline = variable(str, value="")
    mode = variable(str, value="minimal")
    # One package of the module, if not all are to be tested.
    software = variable(str, value="")
    # A list to run instead.
    test_list = variable(str, value="")
    # The site's known failures. The jobs need not have the variables of this shell.
    known_failures = variable(str, value=os.environ.get("EASYBUILD_TEST_STEP_KNOWN_FAILURES", ""))

    @run_after("setup")
    def choose_options(self):
        options = self.list_tree_options() if self.tree else self.list_module_options()
        if self.known_failures:
            options += ["--known-failures", _make_absolute(self.known_failures)]
        self.executable_opts = list(map(shlex.quote, [*options, "--output-dir", "run"]))
        self.keep_files = [*self.keep_files, "run"]

    def list_module_options(self):
        if not self.module_name:
            raise ValueError("Nothing says what to test. Add -S module_name=NAME or -S tree=PREFIX.")
        options = ["run-test-suite", "--module", self.module_name, "--mode", self.mode]
        if self.software or self.test_list:
            options += ["--software", self.software or self.module_name.split()[-1].partition("/")[0]]
        if self.test_list:
            options += ["--input", os.path.abspath(self.test_list)]
        return options

    def list_tree_options(self):
        baseline = ["--baseline", _make_absolute(self.baseline)] if self.baseline else []
        return ["check-tree", _make_absolute(self.tree), *self.module_name.split(), *baseline]

    def read_report(self):
        with open(os.path.join(self.stagedir, "run", "report.json")) as file:
            return json.load(file)

    @sanity_function
    def has_passed(self):
        try:
            report = self.read_report()
        except FileNotFoundError:
            lines = sn.evaluate(sn.extractall(r"^.+$", self.stderr))
            return sn.assert_true(False, _literal(f"no test ran: {' '.join(lines[-3:])}"))
        causes = (f"{cause['summary']} Next: {cause['advice']}" for cause in report["causes"])
        lines = [f"{report['verdict']} on {report['host']}: {'; '.join(report['reasons'])}", *causes]
        return sn.assert_eq(report["verdict"], "passed", _literal("\n".join(lines)))

    @performance_function("s")
    def seconds(self):
        return self.read_report()["seconds"]


def _make_absolute(path):
    return os.path.abspath(os.path.expanduser(path))


def _literal(message):
    """Escape the braces, because ReFrame uses a message as a format string."""
    return message.replace("{", "{{").replace("}", "}}")
