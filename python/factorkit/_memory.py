"""How much memory this process may still take."""

import ctypes
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
# By controller: its folder, the files of the limit and the use, and the prefix of its statistics.
GROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _group_budgets() -> Iterator[tuple[int, int]]:
    """Containers and batch jobs, under either version of cgroups. psutil knows neither."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, own = line.split(":", 2)
        for controller in GROUP_FILES.keys() & controllers.split(","):
            mount, limit, use, prefix = GROUP_FILES[controller]
            # Any enclosing group may hold the limit, and a container sees its own as the root.
            for group in (Path(own), *Path(own).parents):
                folder = CONTROL_GROUPS / mount / group.relative_to("/")
                try:
                    allowed, used = (int((folder / name).read_text()) for name in (limit, use))
                    lines = (folder / "memory.stat").read_text().splitlines()
                except (OSError, ValueError):  # no such group, or a limit of "max"
                    continue
                stats = dict(line.split() for line in lines)
                cached = (stats.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
                yield allowed, used - sum(map(int, cached))  # cached files give way


def _budgets() -> Iterator[tuple[int, int]]:
    """The bytes allowed and the bytes in use, under each limit that applies."""
    machine = psutil.virtual_memory()
    yield machine.total, machine.total - machine.available
    yield from _group_budgets()
    if psutil.LINUX:  # elsewhere `ulimit` does not bind memory
        process = psutil.Process()
        held = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (allowed := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield allowed, used


@cache
def memory_limit() -> float:
    """The machine's bytes: the one limit that cannot be raised while the process runs."""
    return psutil.virtual_memory().total


def memory_left() -> float:
    """The bytes that it can take now, beside what it and other programs hold."""
    return max(min(allowed - used for allowed, used in _budgets()), 0)


def return_freed_memory() -> None:
    """glibc keeps small blocks that were freed, and cannot use them for one large array."""
    if psutil.LINUX and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
