"""What torch expects of an accelerator, and gives a device written in Python no way to supply."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from perfguard_sim.device.private import TORCH, C, register, register_composite
from perfguard_sim.device.tensors import empty_storage, on_device

_PINNING_FACTORIES = ("arange", "empty", "empty_like", "full", "ones", "rand", "randint", "randn", "tensor", "zeros")


def register_shims() -> None:
    _allow_pinning()
    _allow_storages()
    _print_from_the_host()
    _refuse_inductor()
    register_composite("_thnn_fused_lstm_cell", _lstm_cell)
    register_composite("_thnn_fused_gru_cell", _gru_cell)
    torch.backends.mha.set_fastpath_enabled(False)  # It is one operator that hides a whole transformer layer.
    TORCH.autograd.set_multithreading_enabled(False)  # Another thread would have none of the user's frames.


def _pin(tensor: Tensor) -> Tensor:
    storage: Any = tensor.untyped_storage()
    storage.pinned = True
    return tensor


def _allow_pinning() -> None:
    """Pinned memory is ordinary memory with a flag."""
    register("_pin_memory", lambda tensor, device=None: _pin(tensor.clone()), "CPU")
    register("is_pinned", lambda tensor, device=None: hasattr(tensor.untyped_storage(), "pinned"), "CPU")
    TORCH.utils._device._device_constructors()  # `with torch.device(...)` must go on knowing the originals.
    for name in _PINNING_FACTORIES:
        factory = _with_pinning(getattr(torch, name))
        TORCH.jit._builtins._register_builtin(factory, f"aten::{name}")
        setattr(torch, name, factory)


def _with_pinning(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(factory, assigned=("__name__", "__doc__", "__module__"))
    def make(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs.get("pin_memory"):
            return _pin(factory(*args, **{**kwargs, "pin_memory": False}))
        return factory(*args, **kwargs)

    make.__qualname__ = make.__name__
    return make


def _allow_storages() -> None:
    """Copying and loading tensors makes bare storages, for which torch would want an allocator in C++."""

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "npu":
            return empty_storage("UntypedStorage", args[0] if args else 0)
        return C.StorageBase.__new__(cls, *args, **kwargs)

    def resize(storage: Any, size_bytes: int) -> Any:
        if storage.device.type == "npu":
            raise NotImplementedError("perfguard's simulator does not support UntypedStorage.resize_, as FSDP needs.")
        return C.StorageBase.resize_(storage, size_bytes)

    def write(storage: Any, *args: Any) -> None:
        C.StorageBase._write_file(storage.cpu() if storage.device.type == "npu" else storage, *args)

    def read(storage: Any, *args: Any) -> Any:
        if storage.device.type != "npu":
            return C.StorageBase._set_from_file(storage, *args)
        return storage.copy_(TORCH.UntypedStorage(storage.nbytes())._set_from_file(*args))

    TORCH.UntypedStorage.__new__ = new
    TORCH.UntypedStorage._write_file = write
    TORCH.UntypedStorage._set_from_file = read
    TORCH.UntypedStorage.resize_ = resize


def _print_from_the_host() -> None:
    """torch formats a tensor with dozens of small operators. torch_npu copies it to the CPU first."""
    format_tensor = TORCH._tensor_str._tensor_str
    TORCH._tensor_str._tensor_str = lambda self, indent: format_tensor(self.cpu() if on_device(self) else self, indent)


def _refuse_inductor() -> None:
    compile_graph = TORCH._TorchCompileInductorWrapper.__call__

    def call(wrapper: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        if any(isinstance(value, Tensor) and value.device.type == "npu" for value in inputs):
            raise NotImplementedError(
                "perfguard's simulator does not support torch.compile for the NPU. To measure the code as it is, "
                "set TORCHDYNAMO_DISABLE=1."
            )
        return compile_graph(wrapper, graph, inputs, **options)

    TORCH._TorchCompileInductorWrapper.__call__ = call


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    given, kept = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    candidate = (given[2] + reset * kept[2]).tanh()
    return candidate + update * (state - candidate), candidate
