"""Where the data that comes with this package lives."""

from pathlib import Path

_DATA = Path(__file__).parent / "data"

EXPERIMENTAL_EASYCONFIGS = (_DATA / "easyconfigs" / "experimental").resolve()
TEST_SUITES = (_DATA / "test-suites").resolve()


def suite_folder(software: str) -> Path:
    """The shipped lists for a piece of software. The folder need not exist."""
    return TEST_SUITES / software.lower()


def is_shipped(path: Path) -> bool:
    return TEST_SUITES in path.resolve().parents
