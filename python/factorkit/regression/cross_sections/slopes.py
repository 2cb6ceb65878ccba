"""Each of many signals' slopes in each period, alone beside some controls."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from factorkit._kernels import Scheduler, kernels, spans
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.panel.codes import LEAST_SUSPECT
from factorkit.regression.robust import make_loss, mm_fit, mm_seconds
from factorkit.sample import Block, Sample

Method: TypeAlias = Literal["ls", "mopt", "bisquare", "opt"]

CELLS_PER_TASK = 4_000_000
MOST_LEVELS = 200
SECONDS_PER_CELL = 1e-9
SECONDS_PER_ROBUST_TASK = 0.02
NO_FILLS = np.empty(0, np.uint8)


class Slopes(NamedTuple):
    """Periods by signals. Where a slope is not identified, it and its fit's figures are NaN."""

    slopes: Floats
    signal_lengths: Floats  # of the least-squares residuals on the constant and the controls
    return_lengths: Floats
    stocks: Floats
    r_squared: Floats  # of least squares with the signal in the model
    status: Ints  # an MMStatus; 0 for least squares


def single_slopes(
    y: Floats,
    signals: Sequence[Floats] | Floats,
    offsets: Ints,
    *,
    controls: Sequence[Floats] | Floats = (),
    method: Method = "ls",
    weights: Floats | None = None,
    filled: Sequence[Bools | None] | None = None,
    vouch: Callable[[bool], None] | None = None,
) -> Slopes:
    """Regress `y` in each period on a constant, the controls and one signal, on one thread.

    Each signal uses the rows that have it. Where `filled` marks its fills, they get a dummy.
    `vouch` is that of the `Block` which the signals come from.
    """
    count = len(signals)
    masks = [None] * count if filled is None else filled
    columns = [np.ascontiguousarray(each, np.float64) for each in (*controls, *signals)]
    fits = np.empty((5, len(offsets) - 1, count))
    above_suspicion = kernels.partial_slopes(
        y,
        offsets,
        columns,
        len(controls),
        np.empty(0) if weights is None else weights,
        [NO_FILLS if mask is None else np.ascontiguousarray(mask).view(np.uint8) for mask in masks],
        LEAST_SUSPECT,
        fits,
    )
    if vouch is not None:
        vouch(above_suspicion)
    status = np.zeros(fits.shape[1:], np.int8)
    if method != "ls":
        loss = make_loss(method)
        for j, (signal, mask) in enumerate(zip(signals, masks, strict=True)):
            dummy = [] if mask is None or not mask.any() else [mask]
            x = np.array([*controls, *dummy, signal], np.float64)
            robust = mm_fit(x, y, loss, offsets=offsets, prior=weights)
            known = robust.identified[:, -1] & ~np.isnan(fits[0, :, j])
            fits[0, :, j] = np.where(known, robust.params[:, -1], np.nan)
            status[:, j] = robust.status
    return Slopes._make([*fits, status])


def _block_slopes(block: Block, held: int, levels: dict[int, int], method: Method) -> Slopes:
    """The block's first `held` columns are controls, and so are the groups in `levels`."""
    block = replace(block, members=None, entities=block.entities[:0])
    if len(usable := block.without_gaps(held)) < len(block):
        block = usable
    elif method == "ls":  # which never goes to an executor, whose blocks come in sorted order
        block = block.as_stored()
    columns = block.columns(vet=held)
    controls: list[np.ndarray] = [*columns[:held], *block.fill_dummies(range(held))]
    for group, count in levels.items():
        category = Category(group, block.groups[group], range(count))
        controls += list(category.indicators(contrast=True))
    signals = range(held, block.width)
    return single_slopes(
        block.y,
        columns[held:],
        block.offsets,
        controls=controls,
        method=method,
        weights=block.weights,
        filled=[block.filled(j) for j in signals],
        vouch=block.vouch,
    )


def sample_slopes(
    sample: Sample,
    signals: Sequence[Hashable],
    controls: Sequence[Hashable] = (),
    method: Method = "ls",
    scheduler: Scheduler | None = None,
) -> Slopes:
    """`single_slopes` for every period of a sample, a block at a time, allowing for fills.

    All of the sample's groups are controls too. `sample.timeline` dates the rows.
    """
    scheduler = scheduler or Scheduler()
    levels = {group: len(found) for group, (_, found) in enumerate(sample.groups)}
    for _, found in sample.groups:
        if not 2 <= len(found) <= MOST_LEVELS:
            raise InputError(
                f"Column {found.name!r} has {len(found):,} categories, and 2 to {MOST_LEVELS} can "
                "be held in the model. Merge them or leave the column out.",
                kind="categories",
                columns=[found.name],
            )
    terms = len(controls) + sum(levels.values()) - len(levels)
    if method == "ls":
        per_row = SECONDS_PER_CELL * (terms + len(signals)) * (1 + terms) * (1 + terms // 8)
        rows, batch = CELLS_PER_TASK * SECONDS_PER_CELL / per_row, len(signals)
        # Sending a column to a cluster takes longer than least squares does.
        scheduler = Scheduler(scheduler.threads, None, scheduler.progress)
    else:
        per_row = mm_seconds(1, terms + 2)
        rows, batch = SECONDS_PER_ROBUST_TASK / per_row, 1
    ranges, batches = sample.spans(rows), spans(len(signals), batch)
    tasks = (
        (sample.block(*periods, [*controls, *signals[slice(*some)]]), len(controls), levels, method)
        for some in batches
        for periods in ranges
    )
    answers = list(
        scheduler.map(
            _block_slopes,
            tasks,
            count=len(ranges) * len(batches),
            seconds_each=per_row * len(sample.panel) / len(ranges),
            label="Slopes" if method == "ls" else "Robust slopes",
        )
    )
    grid = [answers[slice(*run)] for run in spans(len(answers), len(ranges))]
    return Slopes(
        *(
            np.hstack([np.vstack([answer[part] for answer in run]) for run in grid])
            for part in range(len(Slopes._fields))
        )
    )
