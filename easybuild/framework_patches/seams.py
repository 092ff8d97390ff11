"""The table of seams: every name in EasyBuild that we replace, override or access although it is private."""

from __future__ import annotations

from typing import NamedTuple


class Seam(NamedTuple):
    name: str
    # The parameters that we rely on: by position up to a `*`, then by name. None if the name is not a function.
    parameters: str | None
    why: str
    # True if an EasyBuild that lacks this name needs no patch for it.
    is_optional: bool = False


MAIN = "easybuild.main"
# These are checked without being imported, and patched only when they are needed.
EASYBLOCKS = "easybuild.easyblocks."

# By the module in which we look the name up.
SEAMS = {
    MAIN: (
        Seam("process_easystack", "easystack_path", "check every entry before the first is built"),
        Seam("process_eb_args", "eb_args, eb_go", "note the options of a command or an entry"),
        Seam("categorize_files_by_type", "paths", "count test lists as patches"),
        Seam("det_easyconfig_paths", "orig_paths", "prefer a mature file; name one that needs the flag"),
        Seam("parse_easyconfigs", "", "tie a bare list to its software; apply the experimental rules"),
        Seam("tweak", "", "apply the experimental rules after --try-*"),
        Seam("search_easyconfigs", "query, *, terse", "mention what the experimental flag would find"),
        Seam("skip_available", "easyconfigs", "resume although an older module exists"),
        Seam("build_and_install_software", "ecs", "check lists and kept builds before anything is fetched"),
        Seam("create_test_report", "msg, ecs_with_res, init_session_state", "state the mode and the verdict"),
    ),
    "easybuild.framework.easyblock": (
        Seam("EasyBlock.run_all_steps", "self", "plan an installation's tests, and start its time limit"),
        Seam("EasyBlock.get_steps", "", "test a bundle after its extensions"),
        Seam("EasyBlock._test_step", "self", "run the list or apply the time limit, also for extensions"),
        Seam("EasyBlock.run_step", "self, step", "run the lists of a bundle's components; undo a failed resume"),
        Seam("EasyBlock.fake_module_environment", "self, *, with_build_deps", "test with the module loaded"),
        Seam("EasyBlock.remove_module_file", "self", "leave an old module until the tests have passed"),
        Seam("EasyBlock.make_installdir", "self", "remove the old module at the install step"),
        Seam("EasyBlock.gen_builddir", "self", "give an experimental build its own folder"),
        Seam("EasyBlock._set_module_as_default", "self, fake", "never make an experimental module the default"),
        Seam("EasyBlock.make_module_footer", "self", "show a notice when an experimental module is loaded"),
        Seam("copy_easyblocks_for_reprod", "easyblock_instances, reprod_dir", "keep two easyblocks of one name"),
        Seam("move_logs", "src_logfile, target_logfile", "keep the run directory beside the log"),
        Seam("copy_build_dirs_logs_failed_install", "application_log, silent, app, easyconfig", "keep a failed run"),
        Seam("print_msg", "msg", "print our error without rich's wrapping and emoji"),
        Seam("print_warning", "msg", "print our error unchanged when it is ignored"),
    ),
    "easybuild.framework.easyconfig.default": (Seam("DEFAULT_CONFIG", None, "add the easyconfig parameters"),),
    "easybuild.framework.easyconfig.easyconfig": (
        Seam("EasyConfig.parse", "self", "find lists beside the original under --try-*"),
        Seam(
            "ActiveMNS._det_module_name_with",
            "self, mns_method, ec, force_visible, require_result",
            "name an experimental module, in any naming scheme",
        ),
        Seam("ActiveMNS.det_install_subdir", "self, ec", "name an experimental installation's folder"),
        Seam("robot_find_subtoolchain_for_dep", "dep", "find an experimental dependency for the error message"),
        Seam("_easyconfig_files_cache", None, "make the robot pick the file that a module's name came from"),
        Seam("_easyconfigs_cache", None, "parse again what depends on a named experimental file"),
    ),
    "easybuild.framework.easyconfig.tweak": (
        Seam("find_matching_easyconfigs", "name, installver, paths", "prefer a mature file under --software-name"),
    ),
    "easybuild.framework.extension": (
        Seam("Extension.install_extension_substep", "self, substep", "test an extension once it is installed"),
    ),
    "easybuild.tools.config": (
        Seam("BUILD_OPTIONS_CMDLINE", None, "make our options build options"),
        Seam("BuildOptions.KNOWN_KEYS", None, "make our options known to build_option"),
    ),
    "easybuild.tools.github": (
        Seam("det_patch_specs", "patch_paths, file_info, ec_dirs", "put lists in a pull request"),
    ),
    "easybuild.tools.module_generator": (
        Seam("ModuleGenerator._generate_help_text", "self", "add a notice to an experimental module's help"),
    ),
    "easybuild.tools.options": (
        Seam("EasyBuildOptions.override_options", "self", "define our options"),
        Seam("EasyBuildOptions.postprocess", "self", "check our options, however they were given"),
        Seam("init_build_options", "build_options, cmdline_options", "add the experimental folders to the robot path"),
    ),
    "easybuild.tools.parallelbuild": (
        Seam("build_easyconfigs_in_parallel", "build_command, easyconfigs", "check all before a job is submitted"),
        Seam("create_job", "job_backend, build_command, easyconfig", "resume only in the jobs that have a kept build"),
    ),
    "easybuild.tools.repository.filerepo": (
        Seam("FileRepository.add_easyconfig", "self", "archive experimental easyconfigs apart"),
    ),
    "easybuild.tools.robot": (Seam("process_easyconfig", "", "apply the experimental rules to dependencies"),),
    "easybuild.tools.testing": (
        Seam("create_test_report", "msg, ecs_with_res, init_session_state", "state the mode and the verdict"),
    ),
    f"{EASYBLOCKS}generic.configuremake": (
        Seam("ConfigureMake.test_step", "self", "limit the time of Perl modules, which test in their install step"),
    ),
    f"{EASYBLOCKS}generic.mesonninja": (Seam("MesonNinja.install_step", "self", "make a test installation of SciPy"),),
    f"{EASYBLOCKS}generic.pythonpackage": (
        Seam("PythonPackage.test_step", "self, *, return_output_ec", "see the output of a stock test step"),
        Seam("PythonPackage.compose_install_command", "self, prefix", "install a kept build"),
        Seam("PythonPackage.py_post_install_shenanigans", "self, install_dir", "keep the test installation"),
        Seam("remove_dir", None, "EasyBuild 5.3.1 removes the test installation before a list can run on it", True),
    ),
    f"{EASYBLOCKS}p.pytorch": (
        Seam("parse_test_log", "tests_out", "learn which files failed in the stock step"),
        Seam("get_test_results", "folder", "read the stock step's XML reports"),
        Seam("parse_test_result_file", "xml_file", "read a single XML report"),
    ),
}
