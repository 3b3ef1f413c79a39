"""Keeps the sockets of dynamic profiling out of the real home folder, in every process of a test."""

import os
import pwd

if "STANDIN_HOME" in os.environ:
    from standin.config import rehomed

    pwd.getpwuid = rehomed(pwd.getpwuid)
