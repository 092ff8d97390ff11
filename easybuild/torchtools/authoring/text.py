"""Formats an easyconfig for a wheel, in the style of EasyBuild's own easyconfigs."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from packaging.version import Version

from easybuild.framework.easyconfig.easyconfig import get_module_path
from easybuild.teststep.paths import digest_file
from easybuild.torchtools.authoring.basis import Basis, get_expected_versions
from easybuild.torchtools.authoring.release import CPU, name_variant
from easybuild.torchtools.authoring.wheels import Wheel
from easybuild.torchtools.builds.build import NONE, Build
from easybuild.torchtools.easyconfigs.stack import SYSTEM, Dependency
from easybuild.torchtools.easyconfigs.wheel_source import OFFICIAL_INDEX, is_official_name

_WIDTH = 120
# A package's wheel for each architecture that needs it.
Wheels = Mapping[str, Wheel]
_PATHS = """\
local_torch_folder = 'lib/python%(pyshortver)s/site-packages/torch'
modextrapaths = {
    'CMAKE_PREFIX_PATH': local_torch_folder,
    'LD_LIBRARY_PATH': local_torch_folder + '/lib',
    'LIBRARY_PATH': local_torch_folder + '/lib',
}"""


@dataclass(frozen=True)
class Draft:
    build: Build
    python: str
    basis: Basis
    torch: Wheels
    others: list[Wheels]

    @property
    def file(self) -> str:
        return make_file_name(self.version, self.build, self.basis)

    @property
    def version(self) -> str:
        return Version(next(iter(self.torch.values())).version).public


def make_file_name(version: str, build: Build, basis: Basis) -> str:
    suffix = _make_suffix(build, basis).replace("%(cudaver)s", basis.get_version("CUDA"))
    return Dependency("PyTorch", version, suffix, basis.toolchain).file


def _is_bundle(basis: Basis) -> bool:
    """Return True to write a PythonBundle, which needs a Python module. Our easyblock can use the system's Python."""
    return bool(basis.dependencies)


def _make_suffix(build: Build, basis: Basis) -> str:
    if build.cuda != NONE:
        accelerator = "-CUDA-%(cudaver)s" if basis.get_version("CUDA") else f"-CUDA-{build.cuda}"
    else:
        accelerator = "" if build.rocm == NONE else f"-ROCm-{name_variant(build).removeprefix('rocm')}"
    return f"{accelerator}-whl" if _is_bundle(basis) else accelerator


def render(draft: Draft) -> str:
    basis, suffix = draft.basis, _make_suffix(draft.build, draft.basis)
    name, version = basis.toolchain
    has_programs = any(wheel.has_programs and not wheel.is_pure for each in draft.others for wheel in each.values())
    expected = ", ".join(map(" ".join, get_expected_versions(draft.build).items()))
    blocks = [
        "easyblock = 'PythonBundle'" if _is_bundle(basis) else "",
        f"name = 'PyTorch'\nversion = {draft.version!r}" + (f"\nversionsuffix = {suffix!r}" if suffix else ""),
        f'homepage = \'https://pytorch.org/\'\ndescription = """{_format_description(draft)}"""',
        "experimental = True",
        f"toolchain = {'SYSTEM' if basis.toolchain == SYSTEM else {'name': name, 'version': version}}",
        f"# The wheel expects {ascii(expected)[1:-1]}." if expected else "",
        *(_format_bundle(draft, suffix) if _is_bundle(basis) else _format_wheel_sources(draft)),
        "# The programs of the wheels were linked elsewhere.\ncheck_readelf_rpath = False" if has_programs else "",
        "moduleclass = 'ai'",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_description(draft: Draft) -> str:
    variant, is_official = name_variant(draft.build), is_official_name(next(iter(draft.torch.values())).file)
    text = f"This is {'the official' if is_official else 'a'} {'CPU' if variant == CPU else variant} wheel for "
    text += f"{' and '.join(draft.torch)}, with the packages that it needs."
    if not _is_bundle(draft.basis):
        text += f" Use it with the system's Python {draft.python}."
    return "\n".join(["Tensors and neural networks in Python.", *textwrap.wrap(text, _WIDTH - 3)])


def _list_distinct_files(wheels: Wheels) -> list[Wheel]:
    return list({wheel.file: wheel for wheel in wheels.values()}.values())


def _format_checksums(wheels: Wheels, indent: str) -> str:
    """Return one entry of `checksums`, which maps each file name to its digest."""
    pairs = [f"{wheel.file!r}: {digest_file(wheel.path)!r}" for wheel in _list_distinct_files(wheels)]
    lines = (pair if len(indent + pair) < _WIDTH - 3 else pair.replace(": ", f":\n{indent} ") for pair in pairs)
    return indent + "{" + f",\n{indent} ".join(lines) + "},"


def _format_file_choice(wheels: Wheels, indent: str) -> str:
    if len(_list_distinct_files(wheels)) == 1:
        return repr(_list_distinct_files(wheels)[0].file)
    lines = (f"{indent}    {architecture!r}: {wheel.file!r}," for architecture, wheel in sorted(wheels.items()))
    lines = (line if len(line) <= _WIDTH else line.replace(": ", f":\n{indent}        ") for line in lines)
    return "\n".join(["{", *lines, indent + "}[ARCH]"])


def _format_source_urls(torch: Wheels, pypi: str) -> str:
    """Return the source URLs of torch. A wheel without a variant in its version comes from PyPI."""
    variants = dict.fromkeys(Version(each.version).local for each in torch.values() if is_official_name(each.file))
    return ", ".join(repr(f"{OFFICIAL_INDEX}/{variant}") if variant else pypi for variant in variants)


def _format_torch_source(torch: Wheels) -> list[str]:
    """Return the items of the `sources` entry for torch. In the URL, the `+` of a version must be quoted."""
    if any("+" in each.file and is_official_name(each.file) for each in torch.values()):
        return ["'download_filename': local_torch.replace('+', '%2B')", "'filename': local_torch"]
    return ["'filename': local_torch"]


def _select_common_packages(draft: Draft) -> list[Wheels]:
    return [each for each in draft.others if each.keys() == draft.torch.keys()]


def _select_conditional_packages(draft: Draft) -> Iterator[tuple[str, list[Wheels]]]:
    """Yield an `if` line for each architecture that needs more packages than the others, with those packages."""
    for architecture in draft.torch:
        own = [each for each in draft.others if list(each) == [architecture]]
        if own and len(draft.torch) > 1:
            yield f"if ARCH == {architecture!r}:", own


def _format_bundle(draft: Draft, suffix: str) -> Iterator[str]:
    yield f"local_torch = {_format_file_choice(draft.torch, '')}"
    dependencies = (_format_dependency(each, draft, suffix) for each in draft.basis.dependencies)
    yield "\n".join(["dependencies = [", *dependencies, "]"])
    entries = (line for each in _select_common_packages(draft) for line in _format_extension(each, " " * 4))
    yield "\n".join(["exts_list = [", *entries, *_format_torch_extension(draft.torch), "]"])
    for condition, packages in _select_conditional_packages(draft):
        entries = (line for each in packages for line in _format_extension(each, " " * 8))
        yield "\n".join([condition, "    exts_list += [", *entries, "    ]"])
    yield _PATHS


def _format_dependency(dependency: Dependency, draft: Draft, own_suffix: str) -> str:
    cuda = draft.basis.get_version("CUDA")
    suffix = dependency.suffix.replace(f"-CUDA-{cuda}", "-CUDA-%(cudaver)s") if cuda else dependency.suffix
    fields = [repr(dependency.name), repr(dependency.version)]
    is_elsewhere = dependency.toolchain != draft.basis.toolchain
    if suffix or is_elsewhere:
        fields.append("versionsuffix" if suffix == own_suffix else repr(suffix))
    if is_elsewhere:
        fields.append("SYSTEM" if dependency.toolchain == SYSTEM else repr(dependency.toolchain))
    return f"    ({', '.join(fields)}),"


def _format_extension(wheels: Wheels, indent: str) -> Iterator[str]:
    first, inner = next(iter(wheels.values())), indent + "    "
    yield f"{indent}({first.name!r}, {first.version!r}, {{"
    if find_spec(get_module_path(first.name, generic=False)):
        yield f"{inner}'easyblock': 'PythonPackage',  # its own is for a build from source"
    if first.name.lower().replace("-", "_") not in first.modules:
        yield f"{inner}'modulename': {next(iter(first.modules), False)!r},"
    if first.file == f"{first.name}-{first.version}-py3-none-any.whl":
        yield f"{inner}'sources': [SOURCE_PY3_WHL],"
    elif len(source := f"{inner}'sources': [{_format_file_choice(wheels, inner)}],") <= _WIDTH or "\n" in source:
        yield source
    else:
        yield from (f"{inner}'sources': [", f"{inner}    {first.file!r},", f"{inner}],")
    yield from (f"{inner}'checksums': [", _format_checksums(wheels, inner + "    "), f"{inner}],", f"{indent}}}),")


def _format_torch_extension(torch: Wheels) -> Iterator[str]:
    versions = {architecture: wheel.version for architecture, wheel in sorted(torch.items())}
    version = repr(*set(versions.values())) if len(set(versions.values())) == 1 else f"{versions}[ARCH]"
    yield f"    ('torch', {version}, {{"
    yield f"        'source_urls': [{_format_source_urls(torch, 'PYPI_SOURCE')}],"
    yield f"        'sources': [{{{', '.join(_format_torch_source(torch))}}}],"
    yield from ("        'checksums': [", _format_checksums(torch, " " * 12), "        ],", "    }),")


def _format_wheel_sources(draft: Draft) -> Iterator[str]:
    """Yield the parameters for our PyTorch easyblock, which installs every wheel among its sources."""
    index = _format_source_urls(draft.torch, "PYPI_SOURCE % {'name': 'torch', 'nameletter': 't'}")
    common, indent = _select_common_packages(draft), " " * 4
    lines = [f"local_torch = {_format_file_choice(draft.torch, '')}", "local_other_wheels = ["]
    lines += [*(f"{indent}{_format_file_choice(each, indent)}," for each in common), "]"]
    sums = ["checksums = [", *(_format_checksums(each, indent) for each in [draft.torch, *common]), "]"]
    for condition, packages in _select_conditional_packages(draft):
        files = (f"{indent * 2}{_format_file_choice(each, indent * 2)}," for each in packages)
        lines += [condition, "    local_other_wheels += [", *files, "    ]"]
        sums += [condition, "    checksums += [", *(_format_checksums(each, indent * 2) for each in packages), "    ]"]
    lines += [
        f"sources = [{{\n    'source_urls': [{index}],",
        *(f"    {item}," for item in _format_torch_source(draft.torch)),
        "}]",
        "for local_wheel in local_other_wheels:",
        "    local_project = {'name': local_wheel.split('-')[0], 'nameletter': local_wheel[0]}",
        "    sources.append({'source_urls': [PYPI_SOURCE % local_project], 'filename': local_wheel})",
    ]
    yield "\n".join([*lines, *sums])
    major, minor = draft.python.split(".")
    yield "\n".join(f"{kind}_py_majver = {major}\n{kind}_py_minver = {minor}" for kind in ("req", "max"))
    yield (
        "sanity_check_paths = {\n    'files': ['bin/torchrun'],\n"
        f"    'dirs': ['lib/python{draft.python}/site-packages/torch'],\n}}"
    )
