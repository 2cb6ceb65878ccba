"""A data set's sessions: where each one is, its input, and the digest that stands for it."""

import hashlib
import itertools
import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_memory, some
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError
from factorkit.lasso.intraday.bars import Bars, field_tables
from factorkit.lasso.intraday.engine import bytes_per_target, note_short_sessions
from factorkit.lasso.intraday.feed import session_name
from factorkit.lasso.intraday.inputs import series_labels
from factorkit.lasso.intraday.online.learner import OnlineDay
from factorkit.lasso.intraday.online.state import check_state_size
from factorkit.lasso.intraday.outcomes import note_percent, open_to_close
from factorkit.lasso.intraday.prices import refuse_prices, session_returns
from factorkit.lasso.intraday.sessions import (
    Session,
    calendar_days,
    check_returns,
    find_targets,
    label_ranks,
    split_sessions,
    usual_bar,
)
from factorkit.lasso.intraday.settings import OnlineSettings, Settings
from factorkit.lasso.intraday.source import (
    DatasetLayout,
    MinuteFile,
    Piece,
    read_session,
    survey_file,
)
from factorkit.lasso.intraday.window import check_size


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides a session's place in the files."""

    settings: Settings | OnlineSettings
    layout: DatasetLayout
    bar: pd.Timedelta | None
    targets: Sequence[Hashable] | None
    prices: bool
    log: bool
    max_stale: int | None
    keep_predictors: bool
    opens: str | None  # the column of opens, where the target needs them
    predictors: Sequence[str]  # columns

    def options(self) -> dict[str, Any]:
        """What a resumed run must share with the first, as it reads back from JSON."""
        fields = asdict(self)
        online = {"method": "online", "predictors": fields.pop("predictors")}
        options = fields.pop("settings") | {"sessions": fields.pop("layout")["sessions"]} | fields
        options["bar"] = None if self.bar is None else self.bar.isoformat()
        del options["opens"]
        # The paper's method has the keys of version 1, since digests depend on them.
        return json.loads(
            json.dumps(online | options if self.settings.method == "online" else options)
        )


class RunPlan(NamedTuple):
    label: str | int
    first: pd.Timestamp
    last: pd.Timestamp
    pieces: Sequence[Piece]
    held: Mapping[str | None, pd.DataFrame] | None = None  # in place of pieces: tables by column


class Inspection(NamedTuple):
    entry: dict[str, Any]
    assets: pd.Index
    bars: int


def plain_label(label: object) -> str | int:
    """Labels are stored as whole numbers or as text."""
    whole = isinstance(label, Integral) or (isinstance(label, float) and label.is_integer())
    return int(label) if whole else str(label)  # type: ignore[call-overload]


def plan_files(
    files: Sequence[MinuteFile], layout: DatasetLayout, scheduler: Scheduler
) -> tuple[list[RunPlan], pd.Timedelta | None]:
    """The sessions in order of time and their most common step, from the time column alone."""
    times: dict[Hashable, pd.DatetimeIndex] = {}
    pieces: dict[Hashable, list[Piece]] = {}
    zones: dict[str, Path] = {}
    tasks = [(file, layout) for file in files]
    for found in scheduler.map(survey_file, tasks, seconds_each=0.02, label="Reading times"):
        for label, (stamps, piece) in found.items():
            zones[str(stamps.tz)] = piece.file.path
            if len(zones) > 1:
                raise InputError(
                    f"{some(zones.values())} differ in their time zones ({some(zones)}). Store "
                    "all times with a zone and pass timezone=."
                )
            times[label] = times.get(label, stamps).union(stamps).sort_values()
            pieces.setdefault(label, []).append(piece)
    if not times:
        raise InputError(f"The data set has no rows: {some(file.path for file in files)}.")
    plans = [
        RunPlan(
            plain_label(label if layout.sessions else stamps[0].date()),
            stamps[0],
            stamps[-1],
            pieces[label],
        )
        for label, stamps in sorted(times.items(), key=lambda pair: pair[1][0])
    ]
    for earlier, later in itertools.pairwise(plans):
        if later.first <= earlier.last:
            raise InputError(
                f"Sessions {earlier.label!r} and {later.label!r} overlap. Give each unbroken "
                "stretch of trading a label of its own."
            )
    return plans, usual_bar([np.diff(stamps.asi8) for stamps in times.values()], "ns")


def plan_table(
    source: Table | Bars,
    columns: Sequence[str],
    sessions: Any,
    bar: pd.Timedelta | None,
    notes: Notes,
) -> tuple[list[RunPlan], pd.Timedelta | None, DatasetLayout]:
    """The sessions of a table in memory, their bar, and a layout that says if they are days."""
    tables: dict[str | None, pd.DataFrame] = {}
    if isinstance(source, Bars):
        tables |= field_tables(source, columns, "the field of the bars").items()
        sessions, bar = source.sessions if sessions is None else sessions, bar or source.bar
        notes += source.notes
        source = source.close
    elif columns:
        raise InputError(f"A wide table has no {some(columns)}. Pass the result of read_bars.")
    table = split_sessions(source, notes, sessions=sessions, bar=bar, role="value")
    if not isinstance(table.days[0].index, pd.DatetimeIndex):
        raise InputError("A folder's files are named after their times. Index the table by time.")
    plans, are_days = [], True
    for day in table.days:
        given = day.rows >= 0
        index = day.index[given].as_unit("ns").rename("time")
        held = {name: each.iloc[day.rows[given]].set_axis(index) for name, each in tables.items()}
        held[None] = pd.DataFrame(day.values[given], index, table.assets)
        label = session_name(day.label) if isinstance(day.label, pd.Timestamp) else day.label
        plans.append(RunPlan(plain_label(label), index[0], index[-1], (), held))
        are_days &= (
            isinstance(day.label, pd.Timestamp) and (calendar_days(index) == day.label).all()
        )
    return plans, table.bar, DatasetLayout((), None, None, None if are_days else "session", None)


def _digest(day: Session, others: Sequence[Floats], assets: pd.Index, job: Job) -> str:
    """Depends on the options and the session's input, but not on how the files are laid out."""
    order = np.argsort(label_ranks(assets))
    skipped = np.flatnonzero(day.rows < 0).tolist()
    heading = [job.options(), assets[order].tolist(), day.index[0].isoformat(), skipped]
    digest = hashlib.sha256(json.dumps(heading, sort_keys=True).encode())
    for values in (day.values, *others):
        plain = np.where(np.isnan(values), np.nan, values + 0.0)[:, order]  # one NaN, one zero
        digest.update(np.ascontiguousarray(plain, "<f8").data)
    return digest.hexdigest()


def _read(plan: RunPlan, job: Job, column: str | None, notes: Notes) -> tuple[Session, pd.Index]:
    """A session's values of a column; for None, its returns or prices."""
    if plan.held is not None:
        frame = plan.held[column]
    else:
        layout = job.layout if column is None else replace(job.layout, value=column)
        frame = read_session(plan.pieces, layout, plan.first, plan.last, notes)
    frame = frame.set_axis(pd.Index([plain_label(label) for label in frame.columns]), axis=1)
    if frame.columns.dtype == object:
        frame = frame.rename(columns=str)
    table = split_sessions(
        frame,
        notes,
        sessions=np.zeros(len(frame), int),
        bar=job.bar,
        role="value" if job.prices or column is not None else "return",
    )
    return table.days[0], table.assets


def _load(plan: RunPlan, job: Job, notes: Notes) -> tuple[OnlineDay, str]:
    """A session's input and its digest."""
    day, assets = _read(plan, job, None, notes)
    opens = [] if job.opens is None else [_read(plan, job, job.opens, [])[0].values]
    others = [_read(plan, job, column, [])[0].values for column in job.predictors]
    digest = _digest(day, opens + others, assets, job)  # before any logarithm, which varies by CPU
    entries = [open_to_close(each, day.values, job.log) for each in opens]
    returns = session_returns(day, assets, job.log, job.max_stale) if job.prices else day.values
    for each in (returns, *entries):
        check_returns(each, assets)
    if not job.prices:
        refuse_prices(returns, "Pass prices=True.")
        note_percent([returns], job.settings, notes)
    extras = pd.Index([label for name in job.predictors for label in series_labels(name, assets)])
    values = np.hstack([returns[:, :0], *others])
    day, prices = replace(day, values=returns), day.values if job.prices else None
    return OnlineDay(day, assets, (entries or [returns])[0], extras, values, prices), digest


def load_again(plan: RunPlan, job: Job, digest: str) -> OnlineDay:
    """A session that was inspected, with blanks for the targets that it lacks."""
    day, found = _load(plan, job, [])
    if found != digest:
        raise InputError(f"The input of {plan.label} changed during the run. Restore it to resume.")
    if not (absent := [label for label in job.targets or () if label not in day.assets]):
        return day
    blank = np.full((len(day.entries), len(absent)), np.nan)
    session = replace(day.session, values=np.hstack([day.session.values, blank]))
    entries = session.values if job.opens is None else np.hstack([day.entries, blank])
    prices = None if day.prices is None else np.hstack([day.prices, blank])
    assets = day.assets.append(pd.Index(absent))
    return day._replace(session=session, assets=assets, entries=entries, prices=prices)


def _inspect(plan: RunPlan, job: Job) -> Inspection:
    notes: Notes = []
    day, digest = _load(plan, job, notes)
    name = f"{plan.first:%Y-%m-%dT%H%M%S.%f}" if job.layout.sessions else plan.label
    entry = {
        "label": plan.label,
        "file": f"{name}.parquet",
        "first": plan.first.isoformat(),
        "last": plan.last.isoformat(),
        "digest": digest,
        "notes": notes,
    }
    return Inspection(entry, day.assets, len(day.session.index))


def inspect_all(
    plans: Sequence[RunPlan], job: Job, scheduler: Scheduler, notes: Notes
) -> list[dict[str, Any]]:
    """Read everything once, so that bad input shows now and not days into the run."""
    entries, lengths, known, settings = [], [], pd.Index([]), job.settings
    tasks = [(plan, job) for plan in plans]
    for found in scheduler.map(_inspect, tasks, seconds_each=0.1, label="Checking sessions"):
        known = found.assets if known.empty else known.append(found.assets).unique()
        if isinstance(settings, Settings):
            check_size(len(found.assets), settings)
        else:
            check_state_size(len(known), len(known) * (1 + len(job.predictors)), settings.horizon)
        targets = len(found.assets if job.targets is None else job.targets)
        size = 3 * targets * bytes_per_target(found.bars, settings, job.keep_predictors)
        check_memory(size, "One session", "Pass keep_predictors=False or fewer targets.")
        entries.append(found.entry)
        lengths.append(found.bars)
    if settings.method == "online" and len({isinstance(label, str) for label in known}) > 1:
        raise InputError("Some sessions label assets by numbers and others by text. Use one kind.")
    find_targets(job.targets, known)
    note_short_sessions(lengths, settings, notes)
    return entries
