import pytest
import torch

# Make a failed assert in a helper show its values too.
pytest.register_assert_rewrite("support", "tables")


@pytest.fixture(autouse=True)
def seeded() -> None:
    """Make each check independent of those that ran before it in the process."""
    # torch.manual_seed would also queue work for every accelerator, which costs more than a small check.
    torch.default_generator.manual_seed(0)
