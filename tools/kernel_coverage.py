"""A pytest plugin that names the kernels that no test called, since those have not been checked."""

from typing import Any

import pytest

from factorkit._kernels import dispatch

KERNELS = {name for name in vars(dispatch._load("native")) if not name.startswith("_")}
called: set[str] = set()


def pytest_configure() -> None:
    look_up = dispatch._Kernels.__getattr__

    def noting(kernels: Any, name: str) -> Any:
        if dispatch.backend() == "native":
            called.add(name)
        return look_up(kernels, name)

    dispatch._Kernels.__getattr__ = noting


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    called.update(getattr(node, "workeroutput", {}).get("kernels", ()))  # none after a crash


def pytest_sessionfinish(session: Any) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["kernels"] = list(called)
    elif idle := sorted(KERNELS - called):
        print(f"\nThese kernels were never called: {', '.join(idle)}")
        if not (session.config.option.keyword or session.config.option.file_or_dir):
            session.exitstatus = session.exitstatus or 1
    else:
        print(f"\nAll {len(KERNELS)} kernels were called.")
