"""The inputs of a build: all that can change its result. A resume is refused if one of them differs."""

from __future__ import annotations

import ast
import hashlib
import inspect
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from easybuild.teststep.eb.resume.manifest import Inputs
from easybuild.teststep.paths import digest_file
from easybuild.tools import systemtools
from easybuild.tools.config import build_option
from easybuild.tools.version import VERSION

# Only a build that has begun to install depends on these.
OF_INSTALLATION = "options of the installation"
OPTIONS = (
    "amdgcn_capabilities", "cuda_compute_capabilities", "filter_env_vars", "optarch", "rpath", "rpath_filter",
    "rpath_override_dirs", "sysroot",
)  # fmt: skip
COMPILER_VARIABLES = re.compile(r"CC|CXX|FC|(C|CXX|CPP|F|LD|CUDA|\w+_NVCC_)FLAGS|NVCC_(APPEND|PREPEND)_FLAGS")
# Other parameters with `test` in their names may decide what is compiled.
_LIMITING = "(fail|ignore|skip|exclude|limit|threshold|timeout|retry|max)"
TEST_PARAMETER = re.compile(
    rf"runtest|(pre)?testopts|test_cmd|test_step_input|tests|.*test.*{_LIMITING}.*|.*{_LIMITING}.*(?<!la)test.*"
)
_MORE_OPTIONS = (
    "extra_modules", "group", "keep_debug_symbols", "search_path_cpp_headers", "search_path_linker", "skip_extensions",
    "umask",
)  # fmt: skip
_MORE_VARIABLES = re.compile(
    r"F77|F90|(FC|F90|RUST|GO)FLAGS|LIBS|CPATH|LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_(?!BUILD_PARALLEL_LEVEL).*"
)
_OF_THE_JOB = re.compile(r"\b(MAX_JOBS|VERBOSE)=[0-9]+|ulimit -s \w+ &&")
_VARIABLES_OF_THE_JOB = re.compile(r"(SLURM|PBS|LSB|EASYBUILD)_.*|(OLD)?PWD|HOST(NAME)?|TMP(DIR)?|TEMP|\w*PATH")
# These do not shape the build, or are compared in another form.
_OTHER_PARAMETER = re.compile(
    r"description|homepage|docurls|citing|whatis|usage|examples|\w*_contacts|build_info_msg|buildstats|moduleclass"
    r"|\w*sanity\w*|source_urls|checksums|sources|patches|exts_list|stop|_parallel\w*|max_?parallel|cleanupoldbuild"
)
_INSTALLING_PARAMETER = re.compile(r"postinstall\w*|fix_\w+_shebang_for|mod\w+")
# In an easyblock or a file of hooks, the functions with these words in their names may change.
_LATER_CODE = re.compile(r"(?<!la)test|sanity", re.IGNORECASE)
# The instruction sets that -march=native uses. Other flags change with the kernel and the microcode.
_INSTRUCTION_SETS = re.compile(r"(avx|amx|sse|ssse|fma|f16c|bmi|asimd|sve|sme|bf16|i8mm|altivec|vsx).*")

Values = Mapping[str, object]


class BuildInputs:
    """Collects the inputs as they become known. What takes long is put off, since most builds never need it."""

    def __init__(self, block: Any) -> None:
        self._block = block
        self._kinds: dict[str, Callable[[], Values]] = {}
        self._read: dict[str, Mapping[str, str]] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._named_variables: set[str] = set()

    def add_fetched(self) -> None:
        block = self._block
        with block.cfg.disable_templating():
            given = {name: _drop_test_options(name, value) for name, value in block.cfg.asdict().items()}
        if _is_read_before_tests(type(block), "runtest"):
            given["whether it runs tests"] = bool(block.cfg.get_ref("runtest"))
        defaults = given.pop("exts_default_options", None) or {}
        # Text, because later steps change some values in place.
        parameters = {name: _describe(value) for name, value in given.items() if _shapes_build(name)}
        installing = {name: parameters.pop(name) for name in list(parameters) if _INSTALLING_PARAMETER.fullmatch(name)}
        extensions = _describe_extensions(block.exts, defaults)
        self._named_variables = set(re.findall(r"\$\{?(\w+)", str([parameters, extensions])))
        sources = [
            *block.src,
            *({"name": os.path.basename(e["src"]), "path": e["src"]} for e in block.exts if "src" in e),
        ]
        patches = [*block.patches, *(patch for each in block.exts for patch in each.get("patches", ()))]
        self._stamps = {each["path"]: _read_stamp(each["path"]) for each in (*sources, *patches)}
        self._kinds.update(
            {
                "sources": partial(describe_sources, list(map(dict, sources))),
                "patches": partial(describe_patches, list(map(dict, patches))),
                "options": partial(dict, {**parameters, **read_options((*OPTIONS, *_MORE_OPTIONS))}),
                OF_INSTALLATION: partial(dict, installing),
                "extensions": partial(dict, extensions),
                "EasyBuild": partial(dict, {"its version": VERSION}),
                "hooks": partial(_digest_code, Path(path).read_bytes() if (path := build_option("hooks")) else b""),
                "prefix": partial(describe_prefix, block),
                "processor": describe_processor,
            }
        )
        self.add_easyblock(block)

    def add_easyblock(self, block: Any) -> None:
        for each in type(block).__mro__:
            kind = f"easyblock {each.__name__}"
            if each.__module__.startswith("easybuild.easyblocks.") and kind not in self._kinds:
                self._kinds[kind] = partial(_digest_code, Path(str(sys.modules[each.__module__].__file__)).read_bytes())

    def add_prepared(self) -> None:
        block = self._block
        named = (name for name in self._named_variables if not _VARIABLES_OF_THE_JOB.fullmatch(name))
        variables = {f"${name}": os.environ[name] for name in sorted(named) if name in os.environ}
        variables.update(select_variables(COMPILER_VARIABLES), **select_variables(_MORE_VARIABLES))
        iteration = f" of iteration {block.iter_idx + 1}" if block.iter_idx else ""
        self._kinds[f"dependencies{iteration}"] = partial(dict, describe_dependencies(block))
        self._kinds[f"variables{iteration}"] = partial(dict, variables)

    def find_changed_file(self) -> str:
        """Return a source or patch that has changed since it was fetched, or ""."""
        return next((path for path, stamp in self._stamps.items() if _read_stamp(path) != stamp), "")

    def read(self) -> Inputs:
        for kind, collect in self._kinds.items():
            if kind not in self._read:
                self._read[kind] = {name: normalise_value(self._block, value) for name, value in collect().items()}
        return dict(self._read)


def _describe(value: object) -> str:
    """Return a value as text, without the addresses of functions."""
    return re.sub(r" at 0x[0-9a-f]+>", ">", str(value))


def _describe_extensions(extensions: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]) -> dict[str, str]:
    described = {f"the default {key}": _describe(value) for key, value in defaults.items()}
    for number, extension in enumerate(extensions, 1):
        described[f"number {number}"] = f"{extension['name']} {extension.get('version', '')}"
        for key, value in _drop_test_options("", extension.get("options", {})).items():
            if key not in defaults or value != defaults[key]:
                described[f"{key} of {extension['name']}"] = _describe(value)
    return described


def _shapes_build(parameter: str) -> bool:
    return not TEST_PARAMETER.fullmatch(parameter) and not _OTHER_PARAMETER.fullmatch(parameter)


def _drop_test_options(name: object, value: Any) -> Any:
    """Return a parameter's value without what only concerns tests, also in the options of its parts."""
    if name == "skipsteps":
        return [step for step in value if not _LATER_CODE.search(step)]
    if isinstance(value, dict):
        if "full_mod_name" in value:
            return value["full_mod_name"]
        shaping = (key for key in value if key in ("sources", "patches") or _shapes_build(str(key)))
        kept = {key: _drop_test_options(key, value[key]) for key in shaping}
        return {key: each for key, each in kept.items() if key != "skipsteps" or each}
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    return [_drop_test_options("", each) for each in value] if isinstance(value, (list, tuple)) else value


def _is_read_before_tests(block_class: type, parameter: str) -> bool:
    steps = (vars(each).get(name) for each in block_class.__mro__ for name in ("configure_step", "build_step"))
    return any(parameter in step.__code__.co_consts for step in steps if inspect.isfunction(step))


def _digest_code(source: bytes) -> dict[str, str]:
    """Return a digest of each function and constant, without those for tests. Comments and layout do not count."""
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for name, statement in _list_statements(ast.parse(source).body):
        if not _LATER_CODE.search(name.rpartition(".")[2]):
            digests[name].update(ast.dump(statement).encode())
    return {name: f"sha256 {digest.hexdigest()[:16]}" for name, digest in digests.items()}


def _list_statements(body: Sequence[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            yield from _list_statements(statement.body, f"{statement.name}.")
        elif isinstance(statement, ast.FunctionDef):
            yield prefix + statement.name, statement
        elif isinstance(statement, ast.Assign):
            yield prefix + ast.unparse(statement.targets[0]), statement
        elif not isinstance(statement, (ast.Import, ast.ImportFrom)) and not _is_docstring(statement):
            yield "code outside functions", statement


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _read_stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def describe_sources(entries: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return _describe_files(entries, ("cmd",))


def describe_patches(entries: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return _describe_files(entries, ("level", "sourcepath", "copy", "opts"))


def _describe_files(entries: Sequence[Mapping[str, Any]], settings: Iterable[str]) -> dict[str, str]:
    described = {}
    for entry in entries:
        how = "".join(f", {key} {entry[key]}" for key in settings if entry.get(key) is not None)
        described[entry["name"]] = f"sha256 {digest_file(Path(entry['path']))[:16]}{how}"
    return {**described, "their order": " ".join(described)}


def describe_dependencies(block: Any) -> dict[str, str]:
    # An external module may set no variable of EasyBuild's.
    external = {f"module {each['full_mod_name']}": "" for each in block.cfg.dependencies() if each["external_module"]}
    return {**list_loaded_software(os.environ), **external}


def describe_prefix(block: Any) -> dict[str, str]:
    return {"the installation prefix": block.installdir}


def describe_processor() -> dict[str, str]:
    return {
        "the model": f"{systemtools.get_cpu_model()} ({systemtools.get_cpu_architecture()})",
        **dict.fromkeys(filter(_INSTRUCTION_SETS.fullmatch, systemtools.get_cpu_features()), ""),
    }


def read_options(names: Iterable[str]) -> dict[str, object]:
    return {f"--{name.replace('_', '-')}": build_option(name, default=None) for name in names}


def list_loaded_software(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the prefix of each loaded module, by name and version. This includes the toolchain's components."""
    names = sorted(name.removeprefix("EBROOT") for name in variables if name.startswith("EBROOT"))
    # A site may load `eb` and this package as modules, and may upgrade them.
    return {
        f"{name} {variables.get(f'EBVERSION{name}', '')}".strip(): variables[f"EBROOT{name}"]
        for name in names
        if not name.startswith("EASYBUILD")
    }


def select_variables(pattern: re.Pattern[str]) -> dict[str, str]:
    return {f"${name}": os.environ[name] for name in sorted(os.environ) if pattern.fullmatch(name)}


def normalise_value(block: Any, value: object) -> str:
    """Return the value as quoted text, without the parts that differ between jobs and do not affect the build."""
    # Easyblocks add these to a command, from --parallel, --debug and the job's limits.
    text = _OF_THE_JOB.sub("", str(value))
    for folder in sorted({block.builddir, os.path.realpath(block.builddir)}, key=len, reverse=True):
        text = text.replace(folder, "BUILDDIR")
    text = re.sub(rf"{re.escape(tempfile.gettempdir())}(/[^/:\s]+)?", "TMPDIR", text)
    return f"'{' '.join(text.split())}'"
