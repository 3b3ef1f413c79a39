"""The target's side of dynamic profiling: one client at a time, within the vendor's limits."""

import json
import socket
import threading
from contextlib import suppress
from os import getpid
from pathlib import Path

from standin import config

_MOST_COMMANDS = 100


class Server:
    def __init__(self, runtime):
        self._runtime = runtime
        self._path = Path(config.socket_path(getpid()))
        self._busy = threading.Lock()
        self._working = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with self._working:
            self._path.unlink(missing_ok=True)
            self._runtime.stop()

    def _accept(self):
        for _ in range(config.get("connections")):
            threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()
        self._path.unlink(missing_ok=True)
        self._listener.close()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rw") as stream:
            options = json.loads(stream.readline())
            if not self._busy.acquire(timeout=1):
                print("busy", file=stream, flush=True)
                return
            try:
                print("success", file=stream, flush=True)
                for _, line in zip(range(_MOST_COMMANDS), stream, strict=False):
                    with self._working:
                        print(self._obey(line.strip(), options), file=stream, flush=True)
            finally:
                with self._working:
                    self._runtime.stop()
                self._busy.release()

    def _obey(self, command, options):
        runtime = self._runtime
        if command in ("start", "stop") and config.fails(command, options):
            return "failed"
        if command == "start":
            if runtime.capture:
                return "already started"
            if runtime.device is None:
                return "no device"
            runtime.start(options["output"], options)
        elif command == "stop" and not runtime.capture:
            return "not started"
        else:
            runtime.stop()
        return "success"
