"""What test-suites/tree.yml says about languages, easyblocks and errors."""

from __future__ import annotations

import functools
from typing import Any

import yaml

from easybuild.teststep.paths import TEST_SUITES


@functools.cache
def read_tree_rules() -> dict[str, Any]:
    return yaml.safe_load((TEST_SUITES / "tree.yml").read_bytes())
