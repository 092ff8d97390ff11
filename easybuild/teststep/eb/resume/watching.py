"""Passes the work of an installation, and of its extensions and components, through `Replay`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from easybuild.framework import easyblock
from easybuild.teststep.eb.resume.keeper import replace_method
from easybuild.teststep.eb.resume.replay import Replay

# These steps change no file of the build. They run again, and so make what cannot be stored.
_REPEATED_STEPS = (easyblock.FETCH_STEP, easyblock.READY_STEP, easyblock.EXTENSIONS_STEP, easyblock.POSTITER_STEP)
_AFTER_ALL_TESTS = (easyblock.SANITYCHECK_STEP, easyblock.CLEANUP_STEP)
_STEP_HOOK = re.compile(r"(pre|post)_(?!fetch_|easyblock_)\w+")
# The stages of an extension, their old names, and the steps that a Python extension has before its tests.
_OF_EXTENSIONS = (
    "pre_install_extension", "install_extension", "install_extension_async", "post_install_extension",
    "prerun", "run", "postrun", "configure_step", "build_step",
)  # fmt: skip


class StepWatcher:
    def __init__(
        self,
        owner: Any,
        replay: Replay,
        on_part: Callable[[Any], None],
        on_prepared: Callable[[], None],
        on_finished: Callable[[], None],
    ) -> None:
        """The callbacks are for each new extension or component, each prepare step, and each finished piece of work."""
        self._owner, self._replay = owner, replay
        self._on_part, self._on_prepared, self._on_finished = on_part, on_prepared, on_finished
        # The easyblock that was at work last.
        self.current = owner
        self.is_active = True

    def start(self) -> None:
        self._watch_steps(self._owner)
        replace_method(self._owner, "install_all_extensions", self._install_extensions)
        for component in list_components(self._owner):
            self._watch_steps(component)

    def name(self, block: Any) -> str:
        iteration = f", iteration {self._owner.iter_idx + 1}" if self._owner.iter_cnt > 1 else ""
        return f"{block.name} {block.version}{iteration}"

    def _watch_steps(self, block: Any) -> None:
        replace_method(block, "run_step", self._run_step)
        block.hooks = {
            name: functools.wraps(hook)(functools.partial(self._run_hook, name, hook))
            if _STEP_HOOK.fullmatch(name)
            else hook
            for name, hook in block.hooks.items()
        }

    def _run_step(self, original: Callable[..., Any], step: str, methods: Sequence[Callable[[Any], Any]]) -> Any:
        self.is_active &= step not in _AFTER_ALL_TESTS
        return original(step, [functools.partial(self._find_method, step, each) for each in methods])

    def _find_method(self, step: str, find: Callable[[Any], Any], block: Any) -> Any:
        method = find(block)
        if not self.is_active or (step in _REPEATED_STEPS and method.__name__ != "make_builddir"):
            return method
        if step == easyblock.PREPARE_STEP and block is self._owner:
            return functools.wraps(method)(functools.partial(self._prepare, method))
        # The module is made from the state of the components, so it is a result of their bundle's step.
        others = list_components(block) if step == easyblock.INSTALL_STEP else []
        return functools.wraps(method)(functools.partial(self.run, block, method.__name__, method, others))

    def _prepare(self, method: Callable[[], Any]) -> None:
        self._replay.repeat(f"{self.name(self._owner)}: {method.__name__}", method)
        self._on_prepared()
        self._on_finished()

    def _install_extensions(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        for extension in self._owner.ext_instances if self.is_active else ():
            self._on_part(extension)
            for name in _OF_EXTENSIONS:
                if hasattr(extension, name):
                    replace_method(extension, name, functools.partial(self.run_in_extension, extension, name))
        return original(*args, **kwargs)

    def run_in_extension(self, extension: Any, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.run(extension, name, functools.partial(method, *args, **kwargs), [self._owner])

    def _run_hook(self, name: str, hook: Callable[..., Any], block: Any, *args: Any, **kwargs: Any) -> Any:
        others = [] if block is self._owner else [self._owner]
        return self.run(block, name, functools.partial(hook, block, *args, **kwargs), others)

    def run(self, block: Any, name: str, call: Callable[[], Any], others: Sequence[Any] = ()) -> Any:
        """Return the result of some work of `block`, which may also change `others`."""
        if not self.is_active:
            return call()
        self.current = block
        result = self._replay.run(f"{self.name(block)}: {name}", [block, *others], call)
        self._on_finished()
        return result


def list_components(block: Any) -> list[Any]:
    return [component for _, component in getattr(block, "comp_instances", ())]
