"""Putting the device and the stand-in for torch_npu into torch. This cannot be undone."""

from __future__ import annotations

import sys
import warnings
from itertools import repeat

import torch
import torch.utils._device

from perfguard_sim.device.attention import scaled_dot_product_attention
from perfguard_sim.device.autocast import register_autocast
from perfguard_sim.device.basics import register_basics
from perfguard_sim.device.operators import register_operators
from perfguard_sim.device.private import TORCH, C, register_composite
from perfguard_sim.device.randomness import register_generator
from perfguard_sim.device.shims import register_shims
from perfguard_sim.standin import hccl, modules


class _Guard(C._acc.DeviceGuard):  # type: ignore[misc]
    type_ = repeat(C._autograd.DeviceType.PrivateUse1).__next__
    """torch asks several times for each operator, and this answers without running Python."""


def install() -> None:
    npu = modules.find("torch_npu.npu")
    TORCH.utils.backend_registration._setup_privateuseone_for_python_backend("npu", npu, device_guard=_Guard())
    torch.utils.backend_registration._generate_storage_methods_for_privateuse1_backend("npu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns, once, of a kernel that takes the place of its own.
        register_operators(taken=register_basics())
        register_composite("scaled_dot_product_attention", scaled_dot_product_attention)
        register_autocast()
        register_shims()
    sys.modules["torch.npu.amp"] = npu.amp
    register_generator()
    package = modules.find("torch_npu")
    vars(torch.ops.npu).update({name: value for name, value in vars(package).items() if name.startswith("npu_")})
    hccl.register_backend()
    for name in modules.ACCELERATOR_FUNCTIONS:
        setattr(torch.accelerator, name, getattr(npu, name))
