"""The ways in which a stand-in goes wrong."""

import os
import signal
import time

from standin import config


class Refused(Exception):
    """The message goes to stdout, and msprof exits with 255."""


def hang():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print("[INFO] Waiting for the device....", flush=True)
    config.record("hang", [os.getpid()])
    time.sleep(120)


def crash():
    print("terminate called after throwing an instance of 'std::bad_alloc'", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
