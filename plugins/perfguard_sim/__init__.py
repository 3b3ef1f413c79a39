"""A simulated Ascend NPU for PyTorch."""
