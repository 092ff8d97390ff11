"""Runs in each rank that is a fork, and renews what a new interpreter would not share with the other ranks.

With the same random numbers on every rank, a test could not see that a broadcast is missing.
"""

import os
import sys
import tempfile

# PyTorch's own seed has 64 random bits, and a test chooses a small one.
_LARGEST_CHOSEN_SEED = 2**32

if (torch := sys.modules.get("torch")) and torch.initial_seed() > _LARGEST_CHOSEN_SEED:
    torch.default_generator.manual_seed(int.from_bytes(os.urandom(8), "little"))

# A chosen seed removes the sequence that NumPy has drawn from the system.
if (random := sys.modules.get("numpy.random")) and random.mtrand._rand._bit_generator._seed_seq is not None:
    random.seed()

# Each rank writes the same generated modules there, and must not import one that another rank is still writing.
instantiator = sys.modules.get("torch.distributed.nn.jit.instantiator")
if instantiator and hasattr(instantiator, "INSTANTIATED_TEMPLATE_DIR_PATH"):
    folder = vars(instantiator)["INSTANTIATED_TEMPLATE_DIR_PATH"] = tempfile.mkdtemp()
    sys.path.append(folder)
