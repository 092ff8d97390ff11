"""Lets a check wait for the GPU rarely. Processes take turns on a GPU, so each wait costs milliseconds."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import torch
from torch import Tensor

from support.compare import Expected

# What is expected of a result, the result, and its description.
Claim = tuple[Expected, Tensor, str]
T = TypeVar("T")


def send(tensor: Tensor, device: str | torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a copy on the device, without waiting for it."""
    if tensor.is_cuda or str(device) == "cpu":
        return tensor.to(device, dtype, copy=True)
    # In one step, the GPU would convert the dtype, and the inputs would depend on what is checked.
    return tensor.to(dtype=dtype).to(device, non_blocking=True)


def call_now(function: Callable[[], T]) -> Callable[[], T]:
    """Call the function, and return another that gives its result or raises its error."""
    outcome: Future[T] = Future()
    try:
        outcome.set_result(function())
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # Their tensors may fill the GPU.
        outcome.set_exception(error)
    return outcome.result


def queue_claims(claims: Iterable[Claim], device: str) -> Iterable[Claim]:
    """On a GPU, start all their computations now. An error is raised after the claims that came before it."""
    if device == "cpu":
        return claims
    queued: list[Claim] = []

    def queue_all() -> None:
        for expected, actual, what in claims:
            queued.append((expected, actual.detach().clone(), what))

    def repeat(raise_error: Callable[[], None]) -> Iterator[Claim]:
        yield from queued
        raise_error()

    return repeat(call_now(queue_all))


def check_claims(claims: Iterable[Claim]) -> None:
    for expected, actual, what in claims:
        expected.check(actual, what)
