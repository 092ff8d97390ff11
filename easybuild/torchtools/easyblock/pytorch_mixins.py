"""What we add to PyTorch's easyblock: test-step modes, installing from a wheel, and kept builds."""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from easybuild.easyblocks.generic.pythonpackage import PythonPackage
from easybuild.framework.easyblock import INSTALL_STEP, READY_STEP
from easybuild.teststep.lists.model import TestList
from easybuild.tools.config import build_option
from easybuild.torchtools.easyblock import lists
from easybuild.torchtools.easyblock.keeping import InstallationKeeper
from easybuild.torchtools.easyblock.stock_step import StockStep
from easybuild.torchtools.easyblock.testing import PyTorchTester

if TYPE_CHECKING:
    _Easyblock = Any
else:
    _Easyblock = object


class TestModeMixin(_Easyblock):
    runs_test_lists = True

    @classmethod
    def default_test_list(cls, ec: Any, mode: str) -> Path | None:
        return lists.choose_default_list(ec, mode)

    @classmethod
    def check_test_list(cls, ec: Any, test_list: TestList) -> None:
        lists.check_before_fetching(ec, test_list)

    @classmethod
    def tests_bundle(cls, ec: Any) -> bool:
        return lists.has_torch_extension(ec)

    @classmethod
    def test_bundle(cls, bundle: Any) -> None:
        """Run the list of a bundle that is named PyTorch and has torch as an extension."""
        PyTorchTester(bundle).run_on_bundle()

    @property
    def _tester(self) -> PyTorchTester:
        return PyTorchTester(self)

    def configure_step(self) -> None:
        """Configure a build from source; a wheel needs none."""
        tester = self._tester
        if tester.from_wheel:
            PythonPackage.configure_step(self)
            # The other wheels are torch's requirements, which the test step needs too.
            self.cfg["install_src"] = self.cfg["install_src"] or shlex.join(tester.wheels)
        else:
            super().configure_step()
        tester.check_before_building()

    def test_step(self) -> None:
        """Run the test list of the chosen mode, or the stock test step."""
        if self.test_step_plan.test_list:
            self._tester.run_list()
        else:
            StockStep(self._tester).run(super().test_step)

    def install_step(self) -> None:
        """Install, and keep PyTorch's tests for `run-test-suite`."""
        super().install_step()
        self._tester.keep_tests()

    def sanity_check_step(self, *args: Any, **kwargs: Any) -> Any:
        """Also repeat the structural checks, now with the environment of the module."""
        if self._tester.from_wheel and "sanity_check_pip_list" in self.cfg:
            self.cfg["sanity_check_pip_list"] = False  # pip lists version 2.13.0 as 2.13.0+cpu.
        result = super().sanity_check_step(*args, **kwargs)
        self._tester.repeat_with_module()
        return result


class KeptBuildMixin(_Easyblock):
    """Goes on top of `TestModeMixin`."""

    # None for an extension, a component, and a build that is kept like that of other software.
    _keeper: InstallationKeeper | None = None

    def make_keeper(self) -> InstallationKeeper | None:
        if lists.is_compiled_once(self.cfg):
            self._keeper = InstallationKeeper(self)
        return self._keeper

    def remove_module_file(self) -> None:
        """Keep the old module until the tests have passed. Stock EasyBuild removes it before the build."""
        if self.current_step == READY_STEP and not self.skip_step(INSTALL_STEP, True):
            self.log.info("The existing module, if any, is removed at the install step")
        else:
            super().remove_module_file()

    def make_installdir(self, *args: Any, **kwargs: Any) -> None:
        keeper = self._keeper
        if self.current_step == INSTALL_STEP:
            if keeper:
                keeper.before_installing()
            if build_option("force") or build_option("rebuild") or (keeper and keeper.is_resumed):
                self.remove_module_file()
        super().make_installdir(*args, **kwargs)

    def build_step(self) -> None:
        """Compile, unless a kept build is resumed."""
        if self._keeper is None:
            super().build_step()
            return
        self._keeper.before_building()
        if not self._keeper.is_resumed:
            super().build_step()
            self._keeper.after_building()

    def compose_install_command(self, prefix: str, *args: Any, **kwargs: Any) -> str:
        """Copy a kept build in place of running pip, for the test installation and for the real one."""
        compose = partial(super().compose_install_command, prefix, *args, **kwargs)
        return self._keeper.install_command(prefix, compose) if self._keeper else compose()

    def py_post_install_shenanigans(self, install_dir: str) -> None:
        """Also keep the test installation. No other method is called between its creation and the first test."""
        if self._keeper and install_dir == self.pypkg_test_installdir:
            self._keeper.keep(install_dir)
        super().py_post_install_shenanigans(install_dir)
