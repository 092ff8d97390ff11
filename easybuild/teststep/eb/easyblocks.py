"""Recognises easyblocks by class name. They must not be imported while `eb` starts."""

from typing import Any


def is_kind_of(block_class: type, easyblock: str) -> bool:
    return any(each.__name__ == easyblock for each in block_class.__mro__)


def is_bundle(block_class: type) -> bool:
    return is_kind_of(block_class, "Bundle")


def list_modules_to_load(block: Any) -> list[str]:
    """Return what a user loads to get this software. In a hierarchy, the toolchain's module comes first."""
    owner = block.master if block.is_extension else block
    if owner.short_mod_name == owner.full_mod_name or owner.toolchain.is_system_toolchain():
        return [owner.short_mod_name]
    return [owner.toolchain.mod_short_name, owner.short_mod_name]
