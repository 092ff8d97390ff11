"""Run by a Python with torch: prints, as JSON, what the checks of large sizes say about right and wrong operators."""

import json
import sys
from dataclasses import replace

import torch

sys.path.insert(0, sys.argv[1])


def spoil(call, change):
    def spoiled(*operands):
        result = call(*operands)
        change(result.data)
        return result

    return spoiled


def with_wrong_gradient(x, weight):
    return torch.nn.functional.linear(x, weight * 1.02 - weight.detach() * 0.02)


def with_wrong_result_and_no_gradient(x, weight):
    if x.requires_grad:
        raise RuntimeError("not implemented for 'Float'")
    return torch.nn.functional.linear(x, weight) * 1.02


def judge(row, dtype, call=None):
    from support.sizes import check_at_size, compute_reference

    torch.manual_seed(0)
    try:
        # Under this name the CPU is treated as a GPU, whose results are only checked after all have been started.
        check_at_size(replace(row, call=call or row.call), compute_reference(row), dtype, "cpu:0")
    except AssertionError as error:
        return str(error)
    return ""


def main():
    from tables import sized

    # No size is a multiple of the period, so the repetitions are counted unevenly.
    (linear,) = sized.LINEAR.at(T=103, k=64, O=45)
    (embedding,) = sized.EMBEDDING.at(t=200, v=50, H=33)
    (norm,) = sized.LAYER_NORM.at(R=100, n=64)
    changes = {
        "last element": lambda result: result[-1, -1].add_(0.01),
        "middle element": lambda result: result[50, 20].sub_(0.01),
        "nan": lambda result: result[50, 20].fill_(float("nan")),
        "shifted rows": lambda result: result[64:].copy_(result[:39].clone()),
    }
    return {
        "right": [judge(row, torch.float32) for row in (linear, embedding, norm)] + [judge(linear, torch.bfloat16)],
        "wrong": {
            **{name: judge(linear, torch.float32, spoil(linear.call, change)) for name, change in changes.items()},
            "gradient": judge(linear, torch.float32, with_wrong_gradient),
            "before an error": judge(linear, torch.float32, with_wrong_result_and_no_gradient),
            "1% in bfloat16": judge(norm, torch.bfloat16, spoil(norm.call, lambda result: result.mul_(1.01))),
        },
    }


if __name__ == "__main__":
    print(json.dumps(main()))
