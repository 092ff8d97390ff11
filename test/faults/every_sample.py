"""Runs PyTorch's samples of its operators as they are, in every dtype that each has, forward and backward."""

import contextlib
import itertools
import os
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

warnings.simplefilter("ignore")
for operator in (each for each in op_db if "jiterator" not in each.name):
    for dtype in operator.supported_dtypes("cpu"):
        wants_gradient = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cpu")
        os.environ.pop("PYTEST_CURRENT_TEST", None)
        with contextlib.suppress(Exception):
            samples = operator.sample_inputs_func(operator, "cpu", dtype, wants_gradient and dtype.is_floating_point)
            for sample in list(itertools.islice(samples, 12)):
                # Only what a test does is traced.
                os.environ["PYTEST_CURRENT_TEST"] = f"{operator.name} (call)"
                first = tree_leaves(operator.op(sample.input, *sample.args, **sample.kwargs))[0]
                if getattr(first, "requires_grad", False):
                    first.backward(torch.ones_like(first))
