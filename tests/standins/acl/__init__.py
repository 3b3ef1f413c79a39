"""A stand-in for pyACL. As there, a call returns 0 or an error code, and does not raise."""

from standin import config
from standin.device import runtime

from acl import prof, rt

__all__ = ["finalize", "get_soc_name", "init", "prof", "rt"]


def init(config_path=None):
    if runtime.ready:
        return 100002
    runtime.init(config_path)
    return 0


def finalize():
    runtime.finalize()
    return 0


def get_soc_name():
    return f"Ascend{config.get('chip')}"
