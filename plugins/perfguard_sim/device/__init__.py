"""A torch device named ``npu``, written in Python. Its values are computed on the CPU.

torch offers this only through private interfaces, which are typed loosely or not at all; ``private.py`` names them.
"""
