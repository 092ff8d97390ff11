"""Tells kinds of easyblocks apart without importing them, which must not happen while `eb` starts."""


def is_kind_of(block_class: type, easyblock: str) -> bool:
    return any(each.__name__ == easyblock for each in block_class.__mro__)


def is_bundle(block_class: type) -> bool:
    return is_kind_of(block_class, "Bundle")
