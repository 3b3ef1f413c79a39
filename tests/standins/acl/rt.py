"""Devices and streams. All streams of a device share one queue."""

import itertools

from standin.device import runtime

_NO_CONTEXT = 107002
_handles = itertools.count(1)
_current = {}
streams = set()


def set_device(number):
    try:
        runtime.set_device(number)
    except IndexError:
        return 107001
    _current["number"] = number
    return 0


def get_device():
    return (0, _NO_CONTEXT) if runtime.device is None else (_current["number"], 0)


def synchronize_device():
    if runtime.device is None:
        return _NO_CONTEXT
    runtime.synchronize()
    return 0


def create_stream():
    if runtime.device is None:
        return 0, _NO_CONTEXT
    streams.add(stream := next(_handles))
    return stream, 0


def synchronize_stream(stream):
    return synchronize_device() if stream in streams else 107003


def destroy_stream(stream):
    if stream not in streams:
        return 107003
    streams.remove(stream)
    return 0
