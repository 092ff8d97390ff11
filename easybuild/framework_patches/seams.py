"""The table of features, each with its seams: the names in EasyBuild that it replaces, overrides or depends on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

MAIN = "easybuild.main"
# Seams in these modules are checked when they are first needed, since an option may still replace an easyblock.
EASYBLOCKS = "easybuild.easyblocks."
_BLOCK = "easybuild.framework.easyblock"
_EASYCONFIG = "easybuild.framework.easyconfig.easyconfig"
_PARSER = "easybuild.base.generaloption"
_PYTHON_PACKAGE = f"{EASYBLOCKS}generic.pythonpackage"
_PYTORCH = f"{EASYBLOCKS}p.pytorch"


class Seam(NamedTuple):
    # The module in which we look the name up.
    module: str
    name: str
    # The parameters that we rely on: by position up to a `*`, then by name. None if the name is not a function.
    parameters: str | None
    # True to replace the function also in the other modules that have imported it.
    is_everywhere: bool = False
    # True if an EasyBuild that lacks this name needs no patch for it.
    is_optional: bool = False


@dataclass(frozen=True, eq=False)
class Feature:
    # As messages name it.
    title: str
    seams: tuple[Seam, ...]
    # The modules of this package whose `apply` switches the feature on.
    patches: tuple[str, ...] = ()
    needs: tuple[Feature, ...] = ()
    # Modules that are imported once the feature is needed. A name that they lack must show before a long build.
    imports: tuple[str, ...] = ()


# Other features build on these.
CONFIG_FILES = Feature("reading settings", (Seam(_PARSER, "GeneralOption.parseconfigfiles", "self"),))
OPTIONS = Feature(
    "the test-step options",
    (
        Seam(_PARSER, "GeneralOption.parseoptions", "self"),
        Seam("easybuild.tools.config", "BUILD_OPTIONS_CMDLINE", None),
        Seam("easybuild.tools.config", "BuildOptions.KNOWN_KEYS", None),
        Seam("easybuild.framework.easyconfig.default", "DEFAULT_CONFIG", None),
    ),
    ("options",),
    (CONFIG_FILES,),
)
HOOKS = Feature(
    "checks before building",
    # Not where it is defined: a program that calls it may pass anything.
    (Seam(_BLOCK, "run_hook", "label, hooks, *, pre_step_hook, post_step_hook, args", True),),
)
INSTALLATIONS = Feature("checks of an installation", (Seam(_BLOCK, "EasyBlock.run_all_steps", "self"),))
NAMED_FILES = Feature("checks of the named easyconfigs", (Seam(MAIN, "parse_easyconfigs", ""),))
JOBS = Feature(
    "checks before submitting jobs",
    (Seam("easybuild.tools.parallelbuild", "build_easyconfigs_in_parallel", "build_command, easyconfigs"),),
)

EXPERIMENTAL = Feature(
    "experimental easyconfigs",
    (
        Seam("easybuild.tools.config", "init_build_options", "build_options, cmdline_options", is_everywhere=True),
        Seam(MAIN, "det_easyconfig_paths", "orig_paths"),
        Seam(MAIN, "tweak", ""),
        Seam("easybuild.tools.robot", "process_easyconfig", ""),
        Seam(_EASYCONFIG, "robot_find_easyconfig", "name, version", is_everywhere=True),
        Seam(_EASYCONFIG, "robot_find_subtoolchain_for_dep", "dep"),
        Seam(_EASYCONFIG, "ActiveMNS.det_full_module_name", "self, ec, force_visible, require_result"),
        Seam(_EASYCONFIG, "ActiveMNS.det_short_module_name", "self, ec, force_visible"),
        Seam(_EASYCONFIG, "ActiveMNS.det_install_subdir", "self, ec"),
        Seam(_BLOCK, "EasyBlock.gen_builddir", "self"),
        Seam("easybuild.tools.repository.filerepo", "FileRepository.add_easyconfig", "self"),
    ),
    ("experimental.folders", "experimental.naming", "experimental.installation", "experimental.gates"),
    (OPTIONS, HOOKS, INSTALLATIONS, NAMED_FILES),
)
EXPERIMENTAL_BY_NAME = Feature(
    "finding experimental easyconfigs with --software-name",
    (Seam("easybuild.framework.easyconfig.tweak", "find_matching_easyconfigs", "name, installver, paths"),),
    ("experimental.by_name",),
    (EXPERIMENTAL,),
)
SEARCH_NOTE = Feature(
    "the note about experimental easyconfigs under --search",
    (Seam(MAIN, "search_easyconfigs", "query, *, terse"),),
    ("experimental.search_note",),
    (EXPERIMENTAL,),
)

LISTS = Feature(
    "test-step modes, lists and time limits",
    (
        Seam(_BLOCK, "EasyBlock.run_step", "self, step"),
        Seam(_BLOCK, "EasyBlock.get_steps", ""),
        Seam(_BLOCK, "EasyBlock.test_step", "self"),
        Seam(_BLOCK, "EasyBlock.fake_module_environment", "self, *, with_build_deps"),
        Seam("easybuild.framework.extension", "Extension.install_extension_substep", "self, substep"),
    ),
    ("test_step.unused", "test_step.names", "test_step.choice", "test_step.running"),
    (OPTIONS, HOOKS, INSTALLATIONS),
)
RUNNER = Feature(
    "running test lists",
    (),
    needs=(LISTS,),
    imports=tuple(f"easybuild.teststep.eb.{name}" for name in ("list_step", "reproduction", "shell_hooks")),
)
OWN_RUNNER = Feature(
    "our runner for CTest, Automake and Meson",
    (Seam("easybuild.tools.run", "run_shell_cmd", "cmd, *, env, fail_on_error", is_everywhere=True),),
    needs=(LISTS,),
)
PYTHON_LISTS = Feature(
    "test lists for Python packages",
    (
        Seam(_PYTHON_PACKAGE, "PythonPackage.test_step", "self, *, return_output_ec"),
        # EasyBuild 5.3.1 removes the test installation before a list can run on it.
        Seam(_PYTHON_PACKAGE, "remove_dir", None, is_optional=True),
        Seam(f"{EASYBLOCKS}generic.mesonninja", "MesonNinja.install_step", "self"),
    ),
    needs=(RUNNER,),
)
PERL_TIME_LIMIT = Feature(
    "the time limit for Perl modules",
    (Seam(f"{EASYBLOCKS}generic.configuremake", "ConfigureMake.test_step", "self"),),
    needs=(LISTS,),
)
LISTS_IN_PULL_REQUESTS = Feature(
    "test lists in pull requests",
    (
        Seam(MAIN, "categorize_files_by_type", "paths"),
        Seam("easybuild.tools.github", "det_patch_specs", "patch_paths, file_info, ec_dirs"),
    ),
    ("test_step.pull_requests",),
    (LISTS,),
)
SAVED_RESULTS = Feature(
    "saving test results beside the build log",
    (Seam(_BLOCK, "move_logs", "src_logfile, target_logfile"),),
    ("test_step.results",),
    (LISTS,),
)
TEST_REPORT = Feature(
    "the verdict in EasyBuild's test report",
    (Seam("easybuild.tools.testing", "create_test_report", "msg, ecs_with_res, init_session_state", True),),
    ("test_step.test_report",),
    (LISTS,),
)
PLAIN_ERRORS = Feature(
    "errors without wrapped lines", (Seam(_BLOCK, "print_msg", "msg"),), ("test_step.messages",), (LISTS,)
)
RESUME = Feature(
    "resuming kept builds",
    (
        Seam(MAIN, "skip_available", "easyconfigs"),
        Seam("easybuild.tools.parallelbuild", "create_job", "job_backend, build_command, easyconfig"),
        Seam(_BLOCK, "EasyBlock.gen_builddir", "self"),
        Seam(_BLOCK, "EasyBlock.make_builddir", "self"),
        Seam(_BLOCK, "EasyBlock.remove_module_file", "self"),
        Seam(_BLOCK, "EasyBlock.install_all_extensions", "self"),
        Seam("easybuild.framework.extensioneasyblock", "ExtensionEasyBlock.install_extension", "self"),
    ),
    ("test_step.resuming", "test_step.kept_builds", "test_step.keeping"),
    (LISTS,),
)

MIXINS = Feature(
    "extending easyblocks",
    (Seam(_EASYCONFIG, "get_class_for", "modulepath, class_name"),),
    ("test_step.mixins",),
    (LISTS,),
)
PYTORCH = Feature(
    "PyTorch's test modes",
    (
        Seam(_PYTORCH, "parse_test_log", "tests_out"),
        Seam(_PYTORCH, "get_test_results", "folder"),
        Seam(_PYTORCH, "parse_test_result_file", "xml_file"),
    ),
    needs=(MIXINS, PYTHON_LISTS),
    imports=("easybuild.torchtools.easyblock.pytorch_mixins",),
)
PYTORCH_KEPT_BUILDS = Feature(
    "keeping PyTorch's build",
    (
        Seam(_BLOCK, "EasyBlock.make_installdir", "self"),
        Seam(_PYTHON_PACKAGE, "PythonPackage.compose_install_command", "self, prefix"),
        Seam(_PYTHON_PACKAGE, "PythonPackage.py_post_install_shenanigans", "self, install_dir"),
    ),
    needs=(PYTORCH, RESUME),
)

# In the order above, which is also the order of their checks.
FEATURES = tuple(value for value in globals().values() if isinstance(value, Feature))
