"""Plans the easyconfig for a wheel of torch, together with those that it needs and that do not exist yet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from packaging.version import Version

from easybuild.torchtools.authoring.bundle_text import is_wheel_bundle
from easybuild.torchtools.authoring.cuda import choose_cuda, contains_cuda, describe_other_cuda, find_nvidia_module
from easybuild.torchtools.authoring.drafting import NewEasyconfig, describe_hidden, draft_bundle, write_bundle
from easybuild.torchtools.authoring.generation import Generation, get_suffix_cuda, refer_to
from easybuild.torchtools.authoring.gpu_dependencies import BUNDLE, GpuDependencies, Provider
from easybuild.torchtools.authoring.release import Release, name_cuda_variant, name_variant
from easybuild.torchtools.authoring.resolution import Resolution, Resolver
from easybuild.torchtools.authoring.standalone_text import render_standalone
from easybuild.torchtools.builds.build import NONE, Build
from easybuild.torchtools.easyconfigs.agreement import in_range
from easybuild.torchtools.easyconfigs.stack import SYSTEM, Dependency, Provided, Stack

_GPU_SUFFIX = re.compile(r"-(CUDA|ROCm)-\d+(\.\d+)*")
_GPU_PACKAGE = re.compile(r"(cuda|nvidia)-.*|.*triton.*")


@dataclass
class EasyconfigSet:
    # The easyconfig of PyTorch is the last.
    easyconfigs: list[NewEasyconfig]
    resolution: Resolution
    # The following are about the dependencies of PyTorch.
    dependencies: list[Dependency] = field(default_factory=list)
    provided: Mapping[str, Provided] = field(default_factory=dict)
    providers: Mapping[str, Provider] = field(default_factory=dict)
    # What the author of the easyconfigs must decide or check.
    open_points: list[str] = field(default_factory=list)


def name_easyconfig(build: Build, cuda: str, generation: Generation | None) -> Dependency:
    """Return the name of PyTorch's easyconfig. `cuda` is the version of its CUDA module, if it has one."""
    if build.cuda != NONE:
        suffix = f"-CUDA-{cuda or build.cuda}"
    else:
        suffix = "" if build.rocm == NONE else f"-ROCm-{name_variant(build).removeprefix('rocm')}"
    version = Version(build.version).public
    if not generation:
        return Dependency("PyTorch", version, suffix, SYSTEM)
    if not is_wheel_bundle(generation.like, "torch"):
        suffix += "-whl"
    elif _GPU_SUFFIX.search(old := generation.like.as_dependency.suffix):
        suffix = _GPU_SUFFIX.sub(suffix, old)
    else:
        suffix += old
    return Dependency("PyTorch", version, suffix, generation.toolchain)


def choose_cuda_module(release: Release, generation: Generation | None) -> str:
    if not generation or contains_cuda(release.first):
        return ""
    return choose_cuda(release.build, generation)


def plan_standalone(
    itself: Dependency, release: Release, python: str, like: Stack | None, resolver: Resolver
) -> EasyconfigSet:
    """Plan one easyconfig for the system's Python. It has no dependencies, so NVIDIA's wheels are its only CUDA."""
    # torch requires neither package, but most users need NumPy, and C++ extensions need ninja.
    resolution = resolver.resolve(release.wheels, ["numpy", "ninja"], {}, like.extensions if like else {})
    torch = resolver.select_supported(release.wheels)
    others = list(filter(None, (resolver.select_supported(each) for _, each in sorted(resolution.wheels.items()))))
    text = render_standalone(itself, release.build, python, torch, others, like)
    sources = {wheel.file: wheel for each in (torch, *others) for wheel in each.values()}
    return EasyconfigSet([NewEasyconfig(itself, text, sources)], resolution)


def plan_with_modules(
    itself: Dependency, release: Release, cuda: str, generation: Generation, resolver: Resolver
) -> EasyconfigSet:
    like, gpu = generation.like, GpuDependencies(release, cuda, generation, resolver)
    if release.build.cuda != NONE:
        gpu.plan()
    dependencies = _list_dependencies(generation, gpu, cuda)
    new = {name for name, each in gpu.providers.items() if each.write}
    provided, unread = generation.read_provided([each for each in dependencies if each.name not in new])
    provided.update(gpu.provided)
    resolution = resolver.resolve(release.wheels, ["numpy"], provided, like.extensions)
    draft = draft_bundle(itself, dependencies, release.wheels, resolution, provided, resolver)
    kept = list(_select_further_extensions(like, resolution))
    hiding = {name: describe_hidden(name, provided[name]) for name in kept if name in provided}
    other_cuda = describe_other_cuda(release.build, generation) if cuda else ""
    draft = replace(
        draft,
        kept=kept,
        dependency_comments={"cuda": other_cuda} if other_cuda else {},
        extension_comments={**hiding, **draft.extension_comments},
    )
    easyconfigs = [*(each.write() for each in gpu.providers.values() if each.write), write_bundle(draft, like)]
    result = EasyconfigSet(easyconfigs, resolution, dependencies, provided, gpu.providers)
    result.open_points += _check_cuda(release, cuda, generation, result)
    result.open_points += [each.warning for each in easyconfigs if each.warning]
    if unread:
        result.open_points.append(
            f"No easyconfig was found for {', '.join(unread)}, so wheels were added for what they may provide. "
            "Put their easyconfigs on the robot path, and run this command again."
        )
    left_out = len(like.config["dependencies"]) - len(like.dependencies)
    if left_out and (easyconfigs[-1].warning or not is_wheel_bundle(like, "torch")):
        result.open_points.append(f"{left_out} dependencies are external or for other processors, and were left out.")
    return result


def _list_dependencies(generation: Generation, gpu: GpuDependencies, cuda: str) -> list[Dependency]:
    """Return the dependencies of --like in their order, with those that the wheel's GPU packages need instead."""
    direct = {name: refer_to(gpu.providers[name].easyconfig, generation.toolchain) for name in gpu.direct}
    replaced = {"CUDA", *gpu.providers}
    dependencies = []
    for old in generation.like.dependencies:
        if old.name in direct:
            dependencies.append(direct.pop(old.name))
        elif old.name not in replaced and (new := _find_counterpart(old, cuda, generation)):
            dependencies.append(new)
    # As in EasyBuild's own easyconfigs, CUDA and its bundle come before Python, and Python packages after it.
    for name, dependency in reversed(direct.items()):
        names = [each.name for each in dependencies]
        previous = {"CUDA": "", BUNDLE: "CUDA"}.get(name, "Python")
        dependencies.insert(names.index(previous) + 1 if previous in names else 0, dependency)
    return dependencies


def _find_counterpart(old: Dependency, cuda: str, generation: Generation) -> Dependency | None:
    """Return a dependency that does not load another CUDA than the given one: the old one, if possible."""
    if get_suffix_cuda(old) in ("", cuda):
        return old
    candidates = [each.as_dependency for each in generation.find_usable(old.name, cuda)] if cuda else []
    new = min(candidates, key=lambda each: each.version != old.version, default=None)
    return new and refer_to(new, generation.toolchain)


def _select_further_extensions(like: Stack, resolution: Resolution) -> Iterator[str]:
    """Yield the extensions of --like that get no new wheel, and still fit. Those after torch may be built for it."""
    if not is_wheel_bundle(like, "torch"):
        return
    for name, each in like.extensions.items():
        if name == "torch":
            return
        is_allowed = in_range(each.version, str(resolution.ranges.get(name, "")))
        if is_allowed and name not in resolution.wheels and not _GPU_PACKAGE.fullmatch(name):
            yield name


def _check_cuda(release: Release, cuda: str, generation: Generation, result: EasyconfigSet) -> Iterator[str]:
    build = release.build
    if build.cuda == NONE:
        return
    if other_cuda := describe_other_cuda(build, generation):
        variant = name_cuda_variant(generation.find_cuda_versions()[-1])
        yield (
            f"{other_cuda}. Do not load this PyTorch together with the generation's CUDA software. EasyBuild's "
            f"repository allows one CUDA per generation. To get a set that fits, name "
            f"{Version(build.version).public}+{variant} if that build exists, "
            f"or use --like with a generation that has CUDA {build.cuda}."
        )
    if contains_cuda(release.first):
        yield "The wheel contains its own CUDA libraries, so the easyconfig does not depend on a CUDA module."
    elif not cuda:
        yield f"No easyconfig of CUDA {build.cuda} was found, so its libraries come as wheels, without a CUDA module."
    elif wheels := [name for name in result.resolution.wheels if find_nvidia_module(name)]:
        yield f"The wheels of {', '.join(wheels)} repeat libraries of the modules. Move their names to {BUNDLE}."
    others = [each for each in result.dependencies if each.name not in result.providers]
    loaded = generation.read_provided(others)[0].get("cuda")
    if loaded and loaded.version != cuda:
        yield f"{loaded.through} loads CUDA {loaded.version}, which is a second CUDA. Use --like without it."
