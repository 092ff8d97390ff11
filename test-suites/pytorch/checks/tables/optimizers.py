"""The kernels that optimizers apply to whole lists of tensors."""

import math

import torch
from support.definitions import total
from support.dtypes import FLOATS, SINGLE_DOUBLE
from support.operators import Operator
from support.pointwise import NONZERO, POSITIVE, WIDE, Pointwise

STEP = {"gradient": False, "extremes": "none", "floor": 16, "slack": 2}


def over_lists(label, function, domains, *arguments, **options):
    """Make a row with a list of one tensor for each operand. The arguments choose the overload."""

    def call(first, *others):
        kernel = getattr(torch, "_foreach_" + label.partition(".")[0])
        changed = [first.clone()]
        moved = (each.to(first.device) if isinstance(each, torch.Tensor) else each for each in arguments)
        results = kernel(changed, *([other] for other in others), *moved, **options)
        return (results or changed)[0]

    floor = 16 if len(domains) > 1 else 0
    return Pointwise(f"foreach_{label}", function, domains, call=call, **{**STEP, "floor": floor})


def fused(name, function, domains, dtypes=FLOATS, **settings):
    """Make a row for one optimizer step. Its operands are the weight, its gradient, and the optimizer's state."""

    def call(*tensors):
        lists = [[tensor.clone(memory_format=torch.contiguous_format)] for tensor in tensors]
        steps = [torch.ones((), device=tensors[0].device)]
        more = {"adam": ([], steps), "adamw": ([], steps), "sgd": ()}[name]
        getattr(torch, f"_fused_{name}_")(*lists, *more, lr=0.5, weight_decay=0.25, maximize=False, **settings)
        return lists[0][0]

    return Pointwise(f"fused_{name}", function, domains, dtypes, call=call, **STEP)


def adam_update(gradient, mean, square):
    return 0.5 * (mean + gradient) / (math.sqrt(3 * square + gradient**2) + 0.125)


ADAM = {"beta1": 0.5, "beta2": 0.75, "eps": 0.125, "amsgrad": False}
SGD = {"momentum": 0.5, "dampening": 0, "nesterov": False, "is_first_step": False}
PAIR, QUOTIENT = (WIDE, WIDE), (WIDE, WIDE, NONZERO)
STEPS = [
    over_lists("add_.number", lambda x: x + 3, (WIDE,), 3),
    over_lists("add.number", lambda x: x + 3, (WIDE,), 3),
    over_lists("add_.list", lambda x, y: x + y, PAIR),
    over_lists("add.list", lambda x, y: x + y, PAIR),
    over_lists("sub_.number", lambda x: x - 3, (WIDE,), 3),
    over_lists("sub_.list", lambda x, y: x - y, PAIR),
    over_lists("sub.list", lambda x, y: x - y, PAIR),
    over_lists("mul.number", lambda x: x * 3, (WIDE,), 3),
    over_lists("mul.list", lambda x, y: x * y, PAIR),
    over_lists("mul_.number", lambda x: x * 3, (WIDE,), 3),
    over_lists("mul_.tensor", lambda x: x * 3, (WIDE,), torch.tensor(3.0)),
    over_lists("mul_.list", lambda x, y: x * y, PAIR),
    over_lists("div_.numbers", lambda x: x / 3, (WIDE,), [3]),
    over_lists("div_.list", lambda x, y: x / y, (WIDE, NONZERO)),
    over_lists("div_.number", lambda x: x / 3, (WIDE,), 3),
    over_lists("div.list", lambda x, y: x / y, (WIDE, NONZERO)),
    over_lists("pow", lambda x: x * x, (WIDE,), 2),
    over_lists("reciprocal_", lambda x: 1 / x, (NONZERO,)),
    over_lists("abs", abs, (WIDE,)),
    over_lists("sqrt_", math.sqrt, (POSITIVE,)),
    over_lists("copy_", lambda _, y: y, PAIR),
    over_lists("neg", lambda x: -x, (WIDE,)),
    over_lists("sqrt", math.sqrt, (POSITIVE,)),
    over_lists("maximum_", max, PAIR),
    over_lists("lerp_", lambda x, y: x + (y - x) / 4, PAIR, 0.25),
    over_lists("addcmul_", lambda x, y, z: x + 2 * y * z, QUOTIENT, 2),
    over_lists("addcdiv_.number", lambda x, y, z: x + 2 * y / z, QUOTIENT, 2),
    over_lists("addcdiv_", lambda x, y, z: x + 2 * y / z, QUOTIENT, [2]),
]
# Older versions lack these. The CPU got all its fused steps in the release that added fused Adagrad.
if hasattr(torch, "_fused_adagrad_"):
    STEPS += [
        over_lists("add_.tensor", lambda x: x + 3, (WIDE,), torch.tensor(3.0), alpha=1),
        fused("adamw", lambda w, *rest: w * 0.875 - adam_update(*rest), (*PAIR, WIDE, POSITIVE), **ADAM),
        fused("adam", lambda w, g, *state: w - adam_update(g + w / 4, *state), (*PAIR, WIDE, POSITIVE), **ADAM),
        # In 16 bits the kernel skips whole vectors: https://github.com/pytorch/pytorch/issues/191763
        fused("sgd", lambda w, g, momentum: w - (momentum / 2 + g + w / 4) / 2, (*PAIR, WIDE), SINGLE_DOUBLE, **SGD),
    ]

NORMS = [
    Operator("foreach_norm", lambda x: total(x * x).sqrt().reshape(()), lambda x: torch._foreach_norm([x], 2)[0],
             gradients=()),
]  # fmt: skip
