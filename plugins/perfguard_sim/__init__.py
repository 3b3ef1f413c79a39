"""A simulated Ascend NPU for PyTorch code. ``custom_operator`` is the whole public API."""

from perfguard_sim.custom import custom_operator

__all__ = ["custom_operator"]
