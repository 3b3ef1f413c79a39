"""Autocast with torch_npu's lists of operators, which are CUDA's rather than the CPU's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from perfguard_sim.device.execution import tensors_in
from perfguard_sim.device.private import ATEN, FALLBACKS, TORCH, C, aten, register
from perfguard_sim.device.tensors import on_device

_LOWER = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linear lstm_cell matmul
    mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log log10 log1p log2 logsumexp
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d
    norm.Scalar norm.ScalarOpt_dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal
    renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss"""
_FLOAT32_UNLESS_GIVEN = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"

_KEY = "AutocastPrivateUse1"
_KEYS = C.DispatchKeySet(C.DispatchKey.AutocastPrivateUse1)
_cast_weights: dict[tuple[int, torch.dtype, bool], tuple[Tensor, Tensor]] = {}
"""A weight is cast once in an autocast block. It is held too, so that its id stays its own."""

Choice = Callable[[tuple[Any, ...], dict[str, Any]], torch.dtype | None]


def _eligible(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and on_device(tensor)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    if not isinstance(value, Tensor) or value.dtype == dtype or not _eligible(value):
        return value
    is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf and not value._is_view()
    if not (is_weight and not torch.is_inference_mode_enabled() and TORCH.is_autocast_cache_enabled()):
        return value.to(dtype)
    key = id(value), dtype, torch.is_grad_enabled()
    if key not in _cast_weights:
        _cast_weights[key] = value, value.to(dtype)
    return _cast_weights[key][1]


def _kernel(name: str, choose: Choice) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with C._ExcludeDispatchKeyGuard(_KEYS):
            if dtype := choose(args, kwargs):
                args = tuple(_cast(value, dtype) for value in args)
            return aten(name)(*args, **kwargs)

    return kernel


def _float32_unless_given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    given = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    return None if given else torch.float32


def _widest(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    return torch.float32 if any(t.dtype == torch.float32 and _eligible(t) for t in tensors_in(args)) else None


def _banned(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("binary_cross_entropy is unsafe to autocast. Use binary_cross_entropy_with_logits.")


def register_autocast() -> None:
    choices: dict[str, Choice] = {
        _LOWER: lambda args, kwargs: torch.get_autocast_dtype("npu"),
        _FLOAT32: lambda args, kwargs: torch.float32,
        _FLOAT32_UNLESS_GIVEN: _float32_unless_given,
        _WIDEST: _widest,
    }
    FALLBACKS.fallback(torch.library.fallthrough_kernel, _KEY)
    for names, choose in choices.items():
        for name in names.split():
            if hasattr(ATEN, name.partition(".")[0]):
                register(name, _kernel(name, choose), _KEY)
    register("binary_cross_entropy", _banned, _KEY)
    clear_torchs_cache = torch.clear_autocast_cache

    def clear_autocast_cache() -> None:
        _cast_weights.clear()
        clear_torchs_cache()

    TORCH.clear_autocast_cache = clear_autocast_cache
