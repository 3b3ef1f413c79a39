"""Costs for the user's own kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")
Amount = float | Callable[..., float] | None


def custom_operator(
    op_type: str, *, flops: Amount = None, bytes: Amount = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a PyTorch function stand in for one custom kernel, written in Ascend C or Triton, on the simulator.

    The function gives the values and gradients. Its own operators are not recorded: one kernel is, and one more in
    the backward pass. Anywhere but on the simulator's device, the function is called as it is.

    :param op_type: The kernel's OP Type in captures and reports.
    :param flops: Its work on the cube: a number, or a function of the same arguments. None for a vector kernel.
    :param bytes: What it reads and writes, given in the same way. By default, all its tensors once.
    """
    if not isinstance(op_type, str) or not op_type:
        raise TypeError('custom_operator takes the name of the kernel first, as in @custom_operator("FusedGelu").')

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            fusion: Any = sys.modules.get("perfguard_sim.device.fusion")  # Imported with the device, if there is one.
            if fusion is None:
                return function(*args, **kwargs)
            return cast(R, fusion.run_custom(op_type, function, flops, bytes, args, kwargs))

        return call

    return decorate
