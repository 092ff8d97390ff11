"""The text of an easyconfig for a wheel, in the form of EasyBuild's own."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from packaging.version import Version

from easybuild.framework.easyconfig.easyconfig import get_module_path
from easybuild.teststep.paths import file_digest
from easybuild.torchtools.authoring.basis import Basis, expected_versions
from easybuild.torchtools.authoring.release import CPU, variant_of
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
    def version(self) -> str:
        return Version(next(iter(self.torch.values())).version).public

    @property
    def file(self) -> str:
        return file_name(self.version, self.build, self.basis)


def file_name(version: str, build: Build, basis: Basis) -> str:
    suffix = _suffix(build, basis).replace("%(cudaver)s", basis.version_of("CUDA"))
    return Dependency("PyTorch", version, suffix, basis.toolchain).file


def _is_bundle(basis: Basis) -> bool:
    """A PythonBundle needs a module of Python. Our own easyblock does with the system's."""
    return bool(basis.dependencies)


def _suffix(build: Build, basis: Basis) -> str:
    if build.cuda != NONE:
        accelerator = "-CUDA-%(cudaver)s" if basis.version_of("CUDA") else f"-CUDA-{build.cuda}"
    else:
        accelerator = "" if build.rocm == NONE else f"-ROCm-{variant_of(build).removeprefix('rocm')}"
    return accelerator + "-whl" * _is_bundle(basis)


def render(draft: Draft) -> str:
    basis, suffix = draft.basis, _suffix(draft.build, draft.basis)
    name, version = basis.toolchain
    has_programs = any(wheel.has_programs and not wheel.is_pure for each in draft.others for wheel in each.values())
    expected = ", ".join(map(" ".join, expected_versions(draft.build).items()))
    blocks = [
        "easyblock = 'PythonBundle'" if _is_bundle(basis) else "",
        f"name = 'PyTorch'\nversion = {draft.version!r}" + (f"\nversionsuffix = {suffix!r}" if suffix else ""),
        f'homepage = \'https://pytorch.org/\'\ndescription = """{_description(draft)}"""',
        "experimental = True",
        f"toolchain = {'SYSTEM' if basis.toolchain == SYSTEM else {'name': name, 'version': version}}",
        f"# The wheel expects {ascii(expected)[1:-1]}." if expected else "",
        *(_bundle(draft, suffix) if _is_bundle(basis) else _plain(draft)),
        "# The programs of the wheels were linked elsewhere.\ncheck_readelf_rpath = False" if has_programs else "",
        "moduleclass = 'ai'",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _description(draft: Draft) -> str:
    variant, is_official = variant_of(draft.build), is_official_name(next(iter(draft.torch.values())).file)
    text = f"This is {'the official' if is_official else 'a'} {'CPU' if variant == CPU else variant} wheel for "
    text += f"{' and '.join(draft.torch)}, with the packages that it needs."
    text += f" Use it with the system's Python {draft.python}." * (not _is_bundle(draft.basis))
    return "\n".join(["Tensors and neural networks in Python.", *textwrap.wrap(text, _WIDTH - 3)])


def _files(wheels: Wheels) -> list[Wheel]:
    return list({wheel.file: wheel for wheel in wheels.values()}.values())


def _checksums(wheels: Wheels, indent: str) -> str:
    """One entry, which has the digest of each file by its name."""
    pairs = [f"{wheel.file!r}: {file_digest(wheel.path)!r}" for wheel in _files(wheels)]
    lines = (pair if len(indent + pair) < _WIDTH - 3 else pair.replace(": ", f":\n{indent} ") for pair in pairs)
    return indent + "{" + f",\n{indent} ".join(lines) + "},"


def _file_for_this_machine(wheels: Wheels, indent: str) -> str:
    if len(_files(wheels)) == 1:
        return repr(_files(wheels)[0].file)
    lines = (f"{indent}    {architecture!r}: {wheel.file!r}," for architecture, wheel in sorted(wheels.items()))
    lines = (line if len(line) <= _WIDTH else line.replace(": ", f":\n{indent}        ") for line in lines)
    return "\n".join(["{", *lines, indent + "}[ARCH]"])


def _index_of(torch: Wheels, pypi: str) -> str:
    """Where its files are. The builds whose version does not mark the variant are PyPI's."""
    variants = dict.fromkeys(Version(each.version).local for each in torch.values() if is_official_name(each.file))
    return ", ".join(repr(f"{OFFICIAL_INDEX}/{variant}") if variant else pypi for variant in variants)


def _torch_source(torch: Wheels) -> str:
    is_marked = any("+" in each.file and is_official_name(each.file) for each in torch.values())
    quoted = "'download_filename': local_torch.replace('+', '%2B'), " * is_marked
    return f"{{{quoted}'filename': local_torch}}"


def _by_architectures(draft: Draft) -> Iterator[tuple[str, list[Wheels]]]:
    """Yield first the packages that all need, then under a condition those that only one does."""
    yield "", [each for each in draft.others if each.keys() == draft.torch.keys()]
    for architecture in draft.torch if len(draft.torch) > 1 else ():
        if own := [each for each in draft.others if list(each) == [architecture]]:
            yield f"if ARCH == {architecture!r}:", own


def _bundle(draft: Draft, suffix: str) -> Iterator[str]:
    yield f"local_torch = {_file_for_this_machine(draft.torch, '')}"
    yield "\n".join(["dependencies = [", *(_dependency(each, draft, suffix) for each in draft.basis.dependencies), "]"])
    for condition, packages in _by_architectures(draft):
        if condition:
            entries = (line for each in packages for line in _extension(each, " " * 8))
            yield "\n".join([condition, "    exts_list += [", *entries, "    ]"])
        else:
            entries = (line for each in packages for line in _extension(each, " " * 4))
            yield "\n".join(["exts_list = [", *entries, *_torch_extension(draft.torch), "]"])
    yield _PATHS


def _dependency(dependency: Dependency, draft: Draft, own_suffix: str) -> str:
    cuda = draft.basis.version_of("CUDA")
    suffix = dependency.suffix.replace(f"-CUDA-{cuda}", "-CUDA-%(cudaver)s") if cuda else dependency.suffix
    fields = [repr(dependency.name), repr(dependency.version)]
    is_elsewhere = dependency.toolchain != draft.basis.toolchain
    if suffix or is_elsewhere:
        fields.append("versionsuffix" if suffix == own_suffix else repr(suffix))
    if is_elsewhere:
        fields.append("SYSTEM" if dependency.toolchain == SYSTEM else repr(dependency.toolchain))
    return f"    ({', '.join(fields)}),"


def _extension(wheels: Wheels, indent: str) -> Iterator[str]:
    first, inner = next(iter(wheels.values())), indent + "    "
    yield f"{indent}({first.name!r}, {first.version!r}, {{"
    if find_spec(get_module_path(first.name, generic=False)):
        yield f"{inner}'easyblock': 'PythonPackage',  # its own is for a build from source"
    if first.name.lower().replace("-", "_") not in first.modules:
        yield f"{inner}'modulename': {next(iter(first.modules), False)!r},"
    if first.file == f"{first.name}-{first.version}-py3-none-any.whl":
        yield f"{inner}'sources': [SOURCE_PY3_WHL],"
    elif len(source := f"{inner}'sources': [{_file_for_this_machine(wheels, inner)}],") <= _WIDTH or "\n" in source:
        yield source
    else:
        yield from (f"{inner}'sources': [", f"{inner}    {first.file!r},", f"{inner}],")
    yield from (f"{inner}'checksums': [", _checksums(wheels, inner + "    "), f"{inner}],", f"{indent}}}),")


def _torch_extension(torch: Wheels) -> Iterator[str]:
    versions = {architecture: wheel.version for architecture, wheel in sorted(torch.items())}
    version = repr(*set(versions.values())) if len(set(versions.values())) == 1 else f"{versions}[ARCH]"
    yield f"    ('torch', {version}, {{"
    yield f"        'source_urls': [{_index_of(torch, 'PYPI_SOURCE')}],"
    yield f"        'sources': [{_torch_source(torch)}],"
    yield from ("        'checksums': [", _checksums(torch, " " * 12), "        ],", "    }),")


def _plain(draft: Draft) -> Iterator[str]:
    """For the easyblock of this package, which installs all its sources that are wheels."""
    index = _index_of(draft.torch, "PYPI_SOURCE % {'name': 'torch', 'nameletter': 't'}")
    lines = [f"local_torch = {_file_for_this_machine(draft.torch, '')}"]
    sums = []
    for condition, packages in _by_architectures(draft):
        indent, sign = ("    ", "+=") if condition else ("", "=")
        files = (f"{indent}    {_file_for_this_machine(each, indent + '    ')}," for each in packages)
        lines += [*[condition] * bool(condition), f"{indent}local_other_wheels {sign} [", *files, f"{indent}]"]
        digests = (_checksums(each, indent + "    ") for each in [*[draft.torch] * (not condition), *packages])
        sums += [*[condition] * bool(condition), f"{indent}checksums {sign} [", *digests, f"{indent}]"]
    lines += [
        f"sources = [{{\n    'source_urls': [{index}],",
        *(f"    {pair}," for pair in _torch_source(draft.torch)[1:-1].replace("), ", ")\n").splitlines()),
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
