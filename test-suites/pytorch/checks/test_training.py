"""Whole models train to a known loss, and every way of running an optimizer takes the same steps."""

from __future__ import annotations

import copy
import inspect
import io

import pytest
import torch
from support.compare import assert_close
from support.models import RECIPES, cnn_task, pattern, train, transformer_task
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
def test_trains_to_the_known_loss(name: str, dtype: torch.dtype) -> None:
    recipe = RECIPES[name]
    task = recipe.task()
    task = task._replace(inputs=task.inputs.to(dtype) if task.inputs.is_floating_point() else task.inputs)
    recipe.check(train(task, recipe.optimizer(task.model.to(dtype).parameters())))


@pytest.mark.parametrize("name", RECIPES)
def test_autocast_stays_close(name: str) -> None:
    task = RECIPES[name].task()
    with torch.autocast("cpu", torch.bfloat16):
        assert task.model(task.inputs).dtype == torch.bfloat16
        loss = task.loss()
    loss.backward()
    assert loss.item() == pytest.approx(RECIPES[name].losses[0], rel=4 * torch.finfo(torch.bfloat16).eps)
    assert all(parameter.grad.isfinite().all() for parameter in task.model.parameters())


def test_inference_agrees_with_training() -> None:
    # In inference, the layer is one fused kernel.
    model, tokens, _ = transformer_task()
    wanted = model(tokens)
    with torch.inference_mode():
        assert_close(model.eval()(tokens), wanted, slack=16)


def test_channels_last_agrees() -> None:
    model, images, _ = cnn_task()
    wanted = model(images)
    assert_close(model.to(memory_format=torch.channels_last)(images), wanted, slack=16)


def test_training_resumes_from_a_checkpoint() -> None:
    recipe = RECIPES["transformer"]
    first, second = recipe.task(), recipe.task()
    optimizers = [recipe.optimizer(task.model.parameters()) for task in (first, second)]
    train(first, optimizers[0], 3)
    file = io.BytesIO()
    torch.save([first.model.state_dict(), optimizers[0].state_dict()], file)
    for part, state in zip((second.model, optimizers[1]), torch.load(io.BytesIO(file.getvalue()), weights_only=True)):
        part.load_state_dict(state)
    assert train(second, optimizers[1], 3) == pytest.approx(train(first, optimizers[0], 3), rel=1e-4)


def test_recomputed_activations_give_the_same_gradient() -> None:
    model, images, _ = cnn_task()
    images.requires_grad_()
    (wanted,) = torch.autograd.grad(model(images).square().sum(), images)
    (actual,) = torch.autograd.grad(checkpoint(model, images, use_reentrant=False).square().sum(), images)
    assert_close(actual, wanted)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop"])
def test_optimizer_implementations_agree(name: str) -> None:
    kind = getattr(torch.optim, name)
    variants = [{"foreach": False}, {"foreach": True}]
    # All optimizers got fused CPU steps in the release in which Adagrad got the `fused` option.
    if "fused" in inspect.signature(kind).parameters and "fused" in inspect.signature(torch.optim.Adagrad).parameters:
        variants.append({"fused": True})
    start = [pattern(5, 27), pattern(3), pattern(200, 199)]
    results = []
    for variant in variants:
        weights = copy.deepcopy(start)
        optimizer = kind(weights, lr=0.1, **variant)
        for step in range(3):
            for weight in weights:
                weight.grad = pattern(*weight.shape, phase=step) + 1.5
            optimizer.step()
        results.append(torch.cat([weight.flatten() for weight in weights]))
    assert (results[0] < torch.cat([weight.flatten() for weight in start])).all()
    for variant, result in zip(variants[1:], results[1:]):
        assert_close(result, results[0], str(variant), slack=4)


def test_gradient_clipping() -> None:
    weights = [torch.zeros(9, requires_grad=True), torch.zeros(16, requires_grad=True)]
    sum(weight.sum() for weight in weights).backward()
    assert torch.nn.utils.clip_grad_norm_(weights, 1.0).item() == pytest.approx(5)
    assert torch.cat([weight.grad for weight in weights]).tolist() == pytest.approx([0.2] * 25, rel=1e-5)
