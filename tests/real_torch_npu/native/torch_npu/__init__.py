"""Loads the real torch_npu.profiler without CANN, by standing in for the package's top level and its compiled part.

First on PYTHONPATH, this is what ``import torch_npu`` finds. Every module that it does not replace is the real one.
"""

import os
import sys
from importlib import import_module, metadata
from types import ModuleType

import npu_native
import torch

_real = metadata.distribution("torch_npu").locate_file("torch_npu")
__path__ = [str(_real)]
__version__ = metadata.version("torch_npu")


def _module(name, folder=None, **contents):
    module = sys.modules[f"torch_npu.{name}"] = ModuleType(f"torch_npu.{name}")
    vars(module).update(contents, __path__=[str(_real / folder)] if folder else [])
    parent, _, child = module.__name__.rpartition(".")
    setattr(sys.modules[parent], child, module)
    return module


_module("utils", "utils")
_module("utils.collect_env", get_cann_version=lambda: "8.5.0", get_torch_npu_version=lambda: __version__)
_module("_init")
_module("_init.common")
_module("_init.common.warning_utils", _should_print_warning=lambda: True)
_module("_C", _mstx=npu_native.MSTX)
_module("_C._profiler", **npu_native.PROFILER)
torch.npu = _module("npu", "npu", **npu_native.NPU)
torch.npu.mstx = import_module("torch_npu.npu.mstx").mstx
torch.Tensor.npu = lambda tensor: tensor.as_subclass(npu_native.NpuTensor)


def _start():
    profiler = import_module("torch_npu.profiler")
    if os.environ.get("PROF_CONFIG_PATH"):
        profiler._NonIntrusiveProfile.init()


def _autoload():
    """What ``import torch`` calls."""


_start()
