"""Running any method on a source."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from factorkit._checks import check_memory
from factorkit._kernels import Scheduler, load_scipy_blas, single_threaded_blas
from factorkit.imputation.cross_section.regressions import (
    Estimates,
    Latest,
    fill_by_regression,
)
from factorkit.imputation.options import STATE_SPACE, FillOptions
from factorkit.imputation.sections import FilledCells, RankedPanel
from factorkit.imputation.state_space.kalman import Filter
from factorkit.imputation.state_space.smoother import Trail

History = Filter | Latest  # what a causal method keeps of earlier periods

COPIES, COPIES_LOOKING_AHEAD = 1.5, 2.5  # of the columns, that fills and their first frame take


def start_history(options: FillOptions, freq: str) -> History:
    if options.method in STATE_SPACE:
        return Filter.start(options, freq)
    return Latest.start(len(options.columns))


def _check_size(source: RankedPanel, options: FillOptions) -> None:
    width, size = len(source.columns), source.dtype.itemsize
    copies = COPIES_LOOKING_AHEAD if options.lookahead else COPIES
    needed = copies * size * len(source.panel) * width
    if options.method in STATE_SPACE:  # each listed stock has a covariance of its gaps
        needed += 2 * width**2 * int(np.diff(source.panel.offsets).max())
    check_memory(needed, "This imputation", "Fill fewer columns, or feed an Imputer year by year.")


@contextmanager
def _repeatable_algebra() -> Iterator[None]:
    """The last bits of a product depend on the BLAS threads, of NumPy's copy and of SciPy's."""
    load_scipy_blas()
    with single_threaded_blas():
        yield


def fill(
    source: RankedPanel,
    options: FillOptions,
    scheduler: Scheduler,
    estimates: Estimates | None = None,
    history: History | None = None,
    intervals: bool = True,
) -> Iterator[FilledCells]:
    """The fills of every gap, in order of period. `estimates` and `history` follow the periods.

    Without `intervals`, the state-space methods give plain fills, in under a third of the memory.
    """
    _check_size(source, options)
    estimates = estimates or Estimates()
    history = history or start_history(options, source.panel.freq)
    with _repeatable_algebra():
        if isinstance(history, Latest):
            yield from fill_by_regression(source, options, scheduler, history, estimates)
        elif options.method == "kalman":
            yield from history.run(source, options, scheduler, estimates, None, intervals)
        else:
            trail = Trail()
            filled = list(history.run(source, options, scheduler, estimates, trail, intervals))
            trail.smooth(scheduler)
            yield from filled


def draw(
    source: RankedPanel, options: FillOptions, scheduler: Scheduler, count: int, seed: int
) -> list[list[FilledCells]]:
    trail, history = Trail(), Filter.start(options, source.panel.freq)
    with _repeatable_algebra():
        list(history.run(source, options, scheduler, Estimates(), trail))
        return trail.draw(scheduler, options.method == "kalman-smoother", count, seed)
