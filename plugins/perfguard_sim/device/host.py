"""How an aten operator's values are computed, where calling its CPU kernel as it is would not do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from perfguard_sim.device.private import C

HALVES = (torch.float16, torch.bfloat16)
_WIDENED = ("addbmm", "addmm", "addmv", "baddbmm", "bmm", "convolution", "convolution_backward", "mm")
"""In half precision these can be dozens of times slower on a CPU. The cube accumulates in float32 too."""

Function = Callable[..., Any]


def host_function(operator: Any) -> Function:
    """Return what computes the operator on CPU or meta tensors."""
    name = operator._schema.name.removeprefix("aten::")
    function: Function = operator._op
    if name in _WIDENED and not operator._schema.is_mutable and "dtype" not in operator._schema.overload_name:
        return _in_float32(function)
    if name == "histc":
        return lambda values, *args, **kwargs: function(values.float(), *args, **kwargs).to(values.dtype)
    if name.startswith("_foreach") or C._should_allow_numbers_as_tensors(name):
        return function
    slots = [index for index, slot in enumerate(operator._schema.arguments) if str(slot.type) == "Tensor"]
    return _with_scalar_tensors(function, slots) if len(slots) > 1 else function


def widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in HALVES else value


def _in_float32(function: Function) -> Function:
    def widened(*args: Any, **kwargs: Any) -> Any:
        dtypes = {value.dtype for value in args if isinstance(value, Tensor)}
        if len(dtypes) > 1 or (dtype := dtypes.pop()) not in HALVES or args[0].is_meta:
            return function(*args, **kwargs)
        result = function(*map(widen, args), **kwargs)
        if isinstance(result, Tensor):
            return result.to(dtype)
        return tuple(None if tensor is None else tensor.to(dtype) for tensor in result)

    return widened


def _with_scalar_tensors(function: Function, slots: list[int]) -> Function:
    """A Python kernel is handed ``x % 2`` with a number where the CPU kernel wants a tensor."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values = list(args)
        for slot in slots:
            if slot < len(values) and isinstance(values[slot], int | float | complex):
                values[slot] = torch.tensor(values[slot], device="cpu")
        return function(*values, **kwargs)

    return call
