"""The kernels that optimizers apply to whole lists of tensors."""

import math

import torch
from support.definitions import total
from support.dtypes import FLOATS
from support.operators import Operator
from support.pointwise import NONZERO, POSITIVE, WIDE, Pointwise

STEP = {"gradient": False, "extremes": "none", "floor": 16, "slack": 2}


def over_lists(label, function, domains, *arguments):
    """With a list of one tensor for each operand. The arguments choose the overload."""
    kernel = getattr(torch, "_foreach_" + label.partition(".")[0])

    def call(first, *others):
        changed = [first.clone()]
        results = kernel(changed, *([other] for other in others), *arguments)
        return (results or changed)[0]

    return Pointwise(f"foreach_{label}", function, domains, call=call, **{**STEP, "floor": 16 * (len(domains) > 1)})


def fused_adam(weight, gradient, mean, square):
    weight, mean, square = (tensor.clone(memory_format=torch.contiguous_format) for tensor in (weight, mean, square))
    settings = {"lr": 0.5, "beta1": 0.5, "beta2": 0.75, "weight_decay": 0.25, "eps": 0.125}
    lists = [weight], [gradient.contiguous()], [mean], [square], [], [torch.ones((), device=weight.device)]
    torch._fused_adamw_(*lists, **settings, amsgrad=False, maximize=False)
    return weight


def defined_adam(weight, gradient, mean, square):
    return weight * 0.875 - 0.5 * (mean + gradient) / (math.sqrt(3 * square + gradient**2) + 0.125)


PAIR, QUOTIENT = (WIDE, WIDE), (WIDE, WIDE, NONZERO)
STEPS = [
    over_lists("add_.number", lambda x: x + 3, (WIDE,), 3),
    over_lists("add_.list", lambda x, y: x + y, PAIR),
    over_lists("add.list", lambda x, y: x + y, PAIR),
    over_lists("sub_.number", lambda x: x - 3, (WIDE,), 3),
    over_lists("mul_.number", lambda x: x * 3, (WIDE,), 3),
    over_lists("mul_.tensor", lambda x: x * 3, (WIDE,), torch.tensor(3.0)),
    over_lists("mul_.list", lambda x, y: x * y, PAIR),
    over_lists("div_.numbers", lambda x: x / 3, (WIDE,), [3]),
    over_lists("div_.list", lambda x, y: x / y, (WIDE, NONZERO)),
    over_lists("neg", lambda x: -x, (WIDE,)),
    over_lists("sqrt", math.sqrt, (POSITIVE,)),
    over_lists("maximum_", max, PAIR),
    over_lists("lerp_", lambda x, y: x + (y - x) / 4, PAIR, 0.25),
    over_lists("addcmul_", lambda x, y, z: x + 2 * y * z, QUOTIENT, 2),
    over_lists("addcdiv_", lambda x, y, z: x + 2 * y / z, QUOTIENT, [2]),
]
# The CPU's fused steps came with that of Adagrad.
if hasattr(torch, "_fused_adagrad_"):
    STEPS.append(Pointwise("fused_adamw", defined_adam, (*PAIR, WIDE, POSITIVE), FLOATS, call=fused_adam, **STEP))

NORMS = [
    Operator("foreach_norm", lambda x: total(x * x).sqrt().reshape(()), lambda x: torch._foreach_norm([x], 2)[0],
             gradients=()),
]  # fmt: skip
