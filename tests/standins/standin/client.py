"""``msprof --dynamic=on --pid=PID``, in each of its three dialects."""

import json
import os
import socket
import sys

from standin import config
from standin.trouble import Refused, crash, hang

_REPLIES = {
    "2023": {
        "prompt": "> ",
        "success": "Execution success\nDevice id: 0",
        "already started": "Execution fail\nCollection has been started.",
        "not started": "Execution fail\nCollection is not started.",
        "no device": "Execution fail\nNo device.",  # Not documented for this release: the worst is assumed.
        "failed": "Execution fail\nServer disconnected, please try again.",
        "no server": "[ERROR] cannot connect to server, maybe server is closed",
    },
    "8.5": {
        "prompt": "(msprof) ",
        "success": "dynamic profiling {command} success......",
        "already started": "[WARNING] dynamic profiling already started......",
        "not started": "[WARNING] dynamic profiling has not started......",
        "no device": "[WARNING] dynamic profiling device has not been set up......",
        "failed": "[ERROR] dynamic profiling {command} failed......",
        "no server": "[ERROR] cannot connect to server, maybe server is closed",
    },
    "9.0": {
        "prompt": "> ",
        "success": "dynamic profiling for pid {pid} {command} success",
        "already started": "[WARNING] dynamic profiling for pid {pid} already started",
        "not started": "[WARNING] dynamic profiling for pid {pid} has not started",
        "no device": "[WARNING] dynamic profiling device for pid {pid} has not been set up",
        "failed": "[ERROR] dynamic profiling for pid {pid} {command} failed",
        "no server": "[ERROR] Argument --pid: no valid pid values, stop profiling.",
    },
}


def converse(options):
    replies = _REPLIES.get(config.get("release"), _REPLIES["2023"])
    pid = options["pid"]
    if len(json.dumps(options)) >= 4096:
        raise Refused("[ERROR] dynamic profiling param length error")
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(config.socket_path(pid))
        except OSError:
            raise Refused(replies["no server"]) from None
        if _exchange(connection, json.dumps(options)) != "success":
            raise Refused(f"[ERROR] recv params timeout, server for pid {pid} has been connected to another client.")
        command = None
        while command != "quit":
            print(replies["prompt"], end="", flush=True)
            # Of lines sent together only the first is seen, and the end of input is an empty line, for ever.
            command = os.read(sys.stdin.fileno(), 4096).decode().partition("\n")[0].strip()
            if command in ("start", "stop", "quit"):
                _misbehave(command, options)
                print(replies[_exchange(connection, command)].format(command=command, pid=pid), flush=True)
            elif command:
                print(f"invalid option -- '{command}'", flush=True)
    return 0


def _misbehave(command, options):
    config.record("msprof>", [command, options["pid"]])
    if command == "start" and config.fails("hang", options):
        hang()
    if command == "stop" and config.fails("crash", options):
        crash()
    if command == "stop":
        print("[ERROR] PROFILING(1,msprof): channel has no more data", flush=True)  # Normal, says the manual.


def _exchange(connection, line):
    try:
        connection.sendall(f"{line}\n".encode())
        return connection.recv(4096).decode().strip() or "failed"
    except OSError:
        return "failed"
