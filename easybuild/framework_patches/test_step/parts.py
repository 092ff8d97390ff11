"""The extensions and components of an easyconfig, each of which has a test step of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from easybuild.framework.easyconfig.easyconfig import EasyConfig, resolve_template
from easybuild.framework_patches.options import software_key


class Part(NamedTuple):
    name: str
    version: str
    # The part's own options, without those that it inherits from the easyconfig.
    options: Mapping[str, Any]
    is_extension: bool


def list_parts(ec: EasyConfig) -> Iterator[Part]:
    for key, defaults in (("components", "default_component_specs"), ("exts_list", "exts_default_options")):
        if key not in ec:
            continue
        # An extension that is only a name is not installed, but expected to be there.
        for entry in (each for each in ec.get_ref(key) if not isinstance(each, str)):
            name, version = resolve_template([*entry[:2], ""][:2], ec.template_values, expect_resolved=False)
            own = entry[2] if len(entry) > 2 and isinstance(entry[2], dict) else {}
            yield Part(name, str(version), {**(ec.get_ref(defaults) or {}), **own}, key == "exts_list")


def find_part(ec: EasyConfig, name: str, version: str = "") -> Part | None:
    named = [part for part in list_parts(ec) if software_key(part.name) == software_key(name)]
    return next((part for part in named if part.version == version), named[0] if named else None)
