"""Finds or plans the dependencies of a CUDA wheel, in the structure of EasyBuild's own `-whl` easyconfigs.

The libraries come from the modules CUDA, cuDNN and so on. CUDA-wheel-bundle loads those, and has an empty package
for each of NVIDIA's wheels, so that pip is satisfied. Triton has its own module.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from easybuild.teststep.errors import InputError
from easybuild.torchtools.authoring import nvidia_text
from easybuild.torchtools.authoring.bundle_text import is_wheel_bundle
from easybuild.torchtools.authoring.cuda import TOOLKIT, can_replace, find_nvidia_module, find_oldest_version
from easybuild.torchtools.authoring.drafting import NewEasyconfig, draft_bundle, write_bundle
from easybuild.torchtools.authoring.formatting import index_by_file
from easybuild.torchtools.authoring.generation import Generation, list_subtoolchains, refer_to
from easybuild.torchtools.authoring.release import Release
from easybuild.torchtools.authoring.resolution import Resolver
from easybuild.torchtools.authoring.wheels import get_first
from easybuild.torchtools.easyconfigs.agreement import in_range
from easybuild.torchtools.easyconfigs.stack import SYSTEM, Dependency, Provided, Stack

BUNDLE = "CUDA-wheel-bundle"


@dataclass(frozen=True)
class Provider:
    """An easyconfig that meets a requirement of the wheel."""

    easyconfig: Dependency
    # The version or range that the wheel asks for.
    required: str
    # Returns the easyconfig once it is known which architectures have all wheels. None if it exists already.
    write: Callable[[], NewEasyconfig] | None = None


class GpuDependencies:
    def __init__(self, release: Release, cuda: str, generation: Generation, resolver: Resolver) -> None:
        """`cuda` is the version of the CUDA module, or "" if the libraries come as wheels."""
        self._release, self._cuda, self._generation, self._resolver = release, cuda, generation, resolver
        self._suffix = f"-CUDA-{cuda or release.build.cuda}"
        self._cuda_module = Dependency("CUDA", cuda, "", SYSTEM)
        # By the name of the software.
        self.providers: dict[str, Provider] = {}
        # Which of them PyTorch names as its dependencies.
        self.direct: list[str] = []
        # The Python packages of the new easyconfigs.
        self.provided: dict[str, Provided] = {}

    def plan(self) -> None:
        required = self._list_requirements()
        if self._cuda:
            self._add_direct(Provider(self._cuda_module, self._release.build.cuda))
        if self._cuda and (libraries := [each for name, each in required.items() if find_nvidia_module(name)]):
            self._add_direct(self._reuse_bundle(libraries) or self._plan_bundle(libraries))
        bindings = required.get("cuda-bindings")
        if bindings and (found := self._find_with_packages("CUDA-Python", [bindings])):
            self._add_direct(Provider(found.as_dependency, str(bindings.specifier)))
        if triton := required.get("triton"):
            self._add_direct(self._reuse_triton(triton) or self._plan_triton(triton))
        for provider in self.providers.values():
            if provider.write:
                self._check_name_is_free(provider.easyconfig)

    def _check_name_is_free(self, new: Dependency) -> None:
        for stack in self._generation.find_all(new.name):
            if stack.as_dependency == new:
                raise InputError(
                    f"{stack.path} does not fit this wheel, but eb would use it instead of a new easyconfig "
                    "with that name. Move it away, or correct it."
                )

    def _add_direct(self, provider: Provider) -> None:
        self.providers[provider.easyconfig.name] = provider
        self.direct.append(provider.easyconfig.name)

    def _list_requirements(self) -> dict[str, Requirement]:
        """Return the GPU packages that torch needs. Drop an architecture that needs others: modules are for all."""
        found: list[dict[str, Requirement]] = []
        for architecture, torch in self._release.wheels.items():
            own: dict[str, Requirement] = {}
            for each in self._resolver.select_requirements(torch, architecture):
                name = canonicalize_name(each.name)
                if name == "triton" or (self._cuda and (name == "cuda-bindings" or find_nvidia_module(name))):
                    own[name] = each
            found.append(own)
            ranges = [{name: each.specifier for name, each in required.items()} for required in (found[0], own)]
            if ranges[0] != ranges[1]:
                self._resolver.drop(architecture, f"{torch.file} needs other GPU packages. Give it its own easyconfig.")
        return found[0]

    def _find_with_packages(self, name: str, requirements: list[Requirement]) -> Stack | None:
        for stack in self._find_usable(name):
            packages = [(stack.extensions.get(canonicalize_name(each.name)), each.specifier) for each in requirements]
            if all(package and in_range(package.version, str(allowed)) for package, allowed in packages):
                return stack
        return None

    def _find_usable(self, name: str) -> list[Stack]:
        """Return the easyconfigs for this CUDA and Python, except those whose wheels are for another architecture."""
        python = self._generation.like.software["python"].version
        return [
            stack
            for stack in self._generation.find_usable(name, self._cuda or self._release.build.cuda)
            if all(each.version == python for each in stack.dependencies if each.name == "Python")
            and _supports(stack, self._resolver.architectures[0])
        ]

    def _reuse(self, stack: Stack, required: str) -> Provider:
        for architecture in list(self._resolver.architectures):
            if not _supports(stack, architecture):
                reason = f"{stack.path} has no wheel for {architecture}. Add one, or move that easyconfig away."
                self._resolver.drop(architecture, reason)
        return Provider(stack.as_dependency, required)

    def _reuse_bundle(self, requirements: list[Requirement]) -> Provider | None:
        if not (bundle := self._find_with_packages(BUNDLE, requirements)):
            return None
        required = {find_nvidia_module(each.name): str(each.specifier) for each in requirements}
        for dependency in bundle.dependencies:
            if dependency.name in required and dependency.name != "CUDA":
                for stack in self._generation.find_usable(dependency.name, self._cuda):
                    if str(stack.as_dependency) == str(dependency):
                        self.providers[dependency.name] = self._reuse(stack, required[dependency.name])
        return Provider(bundle.as_dependency, "")

    def _plan_bundle(self, requirements: list[Requirement]) -> Provider:
        packages: dict[str, dict[str, str]] = {"CUDA": {}}
        for requirement in self._add_toolkit_parts(requirements):
            module = str(find_nvidia_module(requirement.name))
            version = find_oldest_version(requirement) or get_first(self._resolver.find(requirement)).version
            packages.setdefault(module, {}).setdefault(canonicalize_name(requirement.name), version)
            if module != "CUDA":
                self.providers[module] = self._plan_library(module, requirement, version)
        libraries = [self.providers[module].easyconfig for module in packages if module != "CUDA"]
        existing = self._generation.find_usable(BUNDLE, self._cuda)
        model = self._choose_model(self._generation.find_all(BUNDLE))
        toolchain = self._choose_toolchain(model, libraries)
        # A dependency with the name of an existing module would get that module, which lacks some packages.
        torch_version = Version(self._release.first.version).public
        suffix = f"{self._suffix}-PyTorch-{torch_version}" if existing else self._suffix
        itself = Dependency(BUNDLE, self._cuda, suffix, toolchain)
        dependencies = [self._cuda_module, *(refer_to(each, toolchain) for each in libraries)]
        dependencies.append(self._refer_to_python(toolchain))
        for versions in packages.values():
            self.provided.update({name: Provided(version, str(itself)) for name, version in versions.items()})
        text = nvidia_text.render_placeholders(itself, dependencies, packages, torch_version, model)
        return Provider(itself, "", lambda: NewEasyconfig(itself, text, {}))

    def _add_toolkit_parts(self, requirements: list[Requirement]) -> list[Requirement]:
        """Add the packages that the extras of cuda-toolkit stand for."""
        parts = []
        for each in requirements:
            if canonicalize_name(each.name) == TOOLKIT:
                toolkit = get_first(self._resolver.find(each))
                parts += self._resolver.select_requirements(toolkit, self._resolver.architectures[0], each.extras)
        return [*requirements, *(each for each in parts if find_nvidia_module(each.name) == "CUDA")]

    def _plan_library(self, module: str, requirement: Requirement, version: str) -> Provider:
        required = str(requirement.specifier)
        usable = [each for each in self._find_usable(module) if can_replace(each.as_dependency.version, version)]
        if usable:
            named = [each.version for each in self._generation.like.dependencies if each.name == module]
            return self._reuse(min(usable, key=lambda each: each.as_dependency.version not in named), required)
        wheels = self._resolver.find(requirement)
        itself = Dependency(module, get_first(wheels).version, f"{self._suffix}-whl", SYSTEM)
        model = self._choose_model(self._generation.find_all(module))

        def write() -> NewEasyconfig:
            supported = self._resolver.select_supported(wheels)
            text = nvidia_text.render_library(itself, self._cuda_module, supported, model)
            return NewEasyconfig(itself, text, index_by_file(supported))

        return Provider(itself, required, write)

    def _reuse_triton(self, requirement: Requirement) -> Provider | None:
        required = str(requirement.specifier)
        usable = [each for each in self._find_usable("Triton") if in_range(each.as_dependency.version, required)]
        if not usable:
            return None
        return self._reuse(min(usable, key=lambda each: not is_wheel_bundle(each, "triton")), required)

    def _plan_triton(self, requirement: Requirement) -> Provider:
        wheels, known = self._resolver.find(requirement), self._generation.find_all("Triton")
        model = self._choose_model([each for each in known if is_wheel_bundle(each, "triton")] or known)
        toolchain = self._choose_toolchain(model, [])
        itself = Dependency("Triton", Version(get_first(wheels).version).public, f"{self._suffix}-whl", toolchain)
        dependencies = [self._cuda_module] if self._cuda else []
        dependencies.append(self._refer_to_python(toolchain))
        if model and is_wheel_bundle(model, "triton"):
            shared = {each.name for each in model.dependencies} - {"CUDA", "Python"}
            own = self._generation.like.dependencies
            dependencies += [refer_to(each, toolchain) for each in own if each.name in shared and not each.suffix]
        provided, _ = self._generation.read_provided(dependencies)
        resolution = self._resolver.resolve(wheels, (), provided, {})
        for name, each in {**resolution.wheels, "triton": wheels}.items():
            self.provided[name] = Provided(get_first(each).version, str(itself))

        def write() -> NewEasyconfig:
            draft = draft_bundle(itself, dependencies, wheels, resolution, provided, self._resolver)
            return write_bundle(draft, model)

        return Provider(itself, str(requirement.specifier), write)

    def _choose_model(self, stacks: list[Stack]) -> Stack | None:
        """Return the easyconfig to follow: if possible a mature one, and one of this generation."""

        def rank(stack: Stack) -> tuple[bool, bool]:
            return bool(stack.config.get("experimental")), not self._generation.contains(stack.as_dependency.toolchain)

        return min(stacks, key=rank, default=None)

    def _choose_toolchain(self, model: Stack | None, dependencies: Iterable[Dependency]) -> tuple[str, str]:
        """Return the model's toolchain in this generation's version if it can use the dependencies, else PyTorch's."""
        toolchain = model.as_dependency.toolchain if model else SYSTEM
        is_enough = all(each.toolchain[0] in list_subtoolchains(toolchain[0]) for each in dependencies)
        if toolchain == SYSTEM or not is_enough:
            return self._generation.toolchain
        if self._generation.contains(toolchain):
            return toolchain
        return self._generation.find_toolchain(toolchain[0]) or self._generation.toolchain

    def _refer_to_python(self, toolchain: tuple[str, str]) -> Dependency:
        like = self._generation.like
        indirect = Dependency("Python", like.software["python"].version, "", self._generation.toolchain)
        python = next((each for each in like.dependencies if each.name == "Python"), indirect)
        return refer_to(python, toolchain) if python.toolchain == self._generation.toolchain else python


def _supports(stack: Stack, architecture: str) -> bool:
    return "manylinux" not in stack.text or architecture in stack.text
