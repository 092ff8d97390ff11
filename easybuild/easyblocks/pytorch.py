"""The PyTorch easyblock with test-step modes, which also installs from a wheel.

`python -m easybuild.easyblocks.pytorch COMMAND` is `eb-pytorch COMMAND`.
"""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.easyblocks.p import pytorch as stock

if TYPE_CHECKING:
    from easybuild.teststep.lists.model import TestList
    from easybuild.torchtools.eb_testing import BuildTester


def __getattr__(name: str) -> Any:
    """Whatever was importable from the stock module, such as `get_test_results`, still is."""
    return getattr(stock, name)


__all__ = [name for name in vars(stock) if not name.startswith("_")]


class EB_PyTorch(stock.EB_PyTorch):
    """Support for building and installing PyTorch, with minimal, basic and full tests."""

    runs_test_lists = True

    # `eb` imports this module to parse an easyconfig, so the engine is only imported where it is used.
    @classmethod
    def default_test_list(cls, ec: Any, mode: str) -> Path | None:
        from easybuild.torchtools.eb_lists import default_list

        return default_list(ec, mode)

    @classmethod
    def check_test_list(cls, ec: Any, test_list: TestList) -> None:
        from easybuild.torchtools.eb_lists import check_before_fetching

        check_before_fetching(ec, test_list)

    @property
    def _tester(self) -> BuildTester:
        from easybuild.torchtools.eb_testing import BuildTester

        return BuildTester(self)

    def configure_step(self) -> None:
        """Configure a build from source; a wheel needs none."""
        tester = self._tester
        if tester.from_wheel:
            PythonPackage.configure_step(self)
            # The other wheels are what torch needs, and the test step needs them too.
            self.cfg["install_src"] = self.cfg["install_src"] or shlex.join(tester.wheels)
        else:
            super().configure_step()
        tester.check_before_building()

    def test_step(self) -> None:
        """Run the test list of the chosen mode, or the stock test step."""
        if self.test_step_plan.test_list:
            self._tester.run_list()
        else:
            self._tester.run_stock(super().test_step)

    def install_step(self) -> None:
        """Install, and keep PyTorch's tests for `run-test-suite`."""
        super().install_step()
        self._tester.keep_tests()

    def sanity_check_step(self, *args: Any, **kwargs: Any) -> Any:
        """Also repeat the structural checks, which only now can see the module's environment."""
        if self._tester.from_wheel and "sanity_check_pip_list" in self.cfg:
            self.cfg["sanity_check_pip_list"] = False  # To pip, version 2.13.0 is called 2.13.0+cpu.
        result = super().sanity_check_step(*args, **kwargs)
        self._tester.repeat_with_module()
        return result


if __name__ == "__main__":
    from easybuild.torchtools.cli import main

    sys.exit(main())
