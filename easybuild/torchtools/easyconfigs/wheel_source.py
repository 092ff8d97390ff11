"""Tells whether an easyconfig installs an official wheel of PyTorch, which the PyTorch project has tested."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from easybuild.framework.easyconfig import templates

OFFICIAL_INDEX = "https://download.pytorch.org/whl"
_OFFICIAL_NAME = re.compile(
    r"torch-[\d.]+(\.post\d+)?((\+|%2B)(cpu|xpu|cu\d+|rocm[\d.]+)-|(-\d[\w.]*)?-\w+-\w+-manylinux).*\.whl"
)
_TEMPLATE = re.compile(r"%\(\w+\)s")


def is_official_name(file: str) -> bool:
    """Return False for a local build, which has a version like 2.7.0a0+git1234 or the platform tag `linux`."""
    return bool(_OFFICIAL_NAME.fullmatch(file))


def installs_official_wheel(config: Mapping[str, Any]) -> bool:
    """Return True if torch is a wheel with an official name and URL, with a checksum and without patches."""
    extension = next((each for each in config.get("exts_list") or () if each[0] == "torch" and len(each) > 2), None)
    pypi = templates.PYPI_SOURCE
    options = (
        {"source_urls": [pypi], **(config.get("exts_default_options") or {}), **extension[2]} if extension else config
    )
    source = next(iter(options.get("sources") or [options.get("source_tmpl", "")]))
    source = source if isinstance(source, Mapping) else {"filename": source}
    file = source["filename"].replace("%(name)s", "torch")
    file = file.replace("%(version)s", extension[1] if extension else config["version"])
    urls = source.get("source_urls") or options.get("source_urls") or ()
    places = (OFFICIAL_INDEX, pypi.partition("%")[0])
    has_official_url = bool(urls) and all(url.startswith(places) for url in urls)
    is_pinned = any((options.get("checksums") or ())[:1]) and not options.get("patches")
    return is_official_name(_TEMPLATE.sub("0", file)) and has_official_url and is_pinned
