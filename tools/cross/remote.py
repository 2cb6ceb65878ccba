"""A pytest plugin that sends every native kernel call to the program in FACTORKIT_REMOTE."""

import functools
import json
import os
import shlex
import subprocess
import threading
from typing import Any

import numpy as np

from factorkit._kernels import dispatch


def _header(kind: str, item_size: int, shape: tuple[int, ...]) -> bytes:
    return np.array([ord(kind), item_size, len(shape), *shape], np.int64).tobytes()


def _encode(value: Any) -> bytes:
    if isinstance(value, list | tuple):
        return _header("l", 0, (len(value),)) + b"".join(map(_encode, value))
    if value is None or callable(value):
        return _header("n" if value is None else "c", 0, (0,))
    if not isinstance(value, np.ndarray):
        whole = not isinstance(value, float | np.floating)
        value = np.array(int(value) % 2**64, np.uint64) if whole else np.array(value, np.float64)
    return _header(value.dtype.kind, value.itemsize, value.shape) + value.tobytes()


def _decode(result: Any) -> Any:
    if isinstance(result, list):
        return tuple(map(_decode, result))
    return float.fromhex(result) if isinstance(result, str) else result


class RemoteCore:
    """Looks like a compiled module."""

    __name__ = "remote_base"

    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name)

    def _send(self, name: str, arguments: tuple[Any, ...]) -> str:
        letters = np.frombuffer(name.encode(), np.uint8)
        self._process.stdin.write(_encode(letters) + _encode(arguments))
        self._process.stdin.flush()
        return self._process.stdout.readline().decode()

    def _call(self, name: str, *arguments: Any) -> Any:
        with self._lock:
            reply = self._send(name, arguments)
            while reply.startswith("?"):  # the kernel calls the function that it was given
                next(filter(callable, arguments))(int(reply[1:]))
                reply = self._send("", arguments)
            if not reply:
                raise SystemError(f"The remote core died in {name}.")
            self._take_back(arguments)
        if reply.startswith("!"):
            raise ValueError(reply[1:].strip())
        if not reply.strip():
            raise TypeError(f"No kernel {name} takes these arguments.")
        return _decode(json.loads(reply))

    def _take_back(self, value: Any) -> None:
        for item in value if isinstance(value, list | tuple) else ():
            self._take_back(item)
        if self._process.stdout.read(1) == b"\x01":
            written = np.frombuffer(self._process.stdout.read(value.nbytes), value.dtype)
            value[...] = written.reshape(value.shape)

    def close(self) -> None:
        self._process.communicate()


def pytest_configure(config: Any) -> None:
    config.remote = RemoteCore(shlex.split(os.environ["FACTORKIT_REMOTE"]))
    local = dispatch._load
    dispatch._load = lambda choice: local(choice) if choice == "numba" else config.remote


def pytest_sessionfinish(session: Any) -> None:
    session.config.remote.close()


def pytest_collection_modifyitems(items: list[Any]) -> None:
    """Keep the tests that run on each back end, since those are about the kernels."""
    items[:] = [
        item
        for item in items
        if "backend" in item.fixturenames and not item.get_closest_marker("spawns")
    ]
