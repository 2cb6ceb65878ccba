"""How every twin is compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def _compiled(function: Function, **options: Any) -> Function:
    compile_ = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return cast(Function, compile_(cache=True))
    except RuntimeError:  # no folder can be written to, as in a read-only container
        return cast(Function, compile_())


def jit(function: Function) -> Function:
    """Compile on first use, cache on disk, release the GIL and divide by zero as C++ does."""
    return _compiled(function)


def jit_sums(function: Function) -> Function:
    """Like `jit`, but sums may be reordered so that they vectorise. NaN keeps its meaning."""
    return _compiled(function, fastmath={"reassoc", "contract"})
