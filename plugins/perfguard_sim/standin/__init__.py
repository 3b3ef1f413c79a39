"""What stands in for the ``torch_npu`` package. ``modules.py`` puts it together under the real names."""
