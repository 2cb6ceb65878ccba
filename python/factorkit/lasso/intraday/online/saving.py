"""The online state as a file: a zip of .npy arrays and a JSON header. docs/scale.md defines it.

Every release must open what earlier ones wrote. Other features, or any other change to the arrays'
meaning, need a new VERSION.
"""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit import __version__
from factorkit._checks import check_integer
from factorkit._files import atomic_path
from factorkit._typing import Floats, Ints
from factorkit.errors import InputError
from factorkit.lasso.intraday.feed import Feed, session_name
from factorkit.lasso.intraday.forecaster import MinuteForecasts
from factorkit.lasso.intraday.manifest import newer_format
from factorkit.lasso.intraday.online.learner import Learner
from factorkit.lasso.intraday.online.model import OnlineModel
from factorkit.lasso.intraday.online.state import SPARSE, Arrays, blank_arrays
from factorkit.lasso.intraday.results import Predictors
from factorkit.lasso.intraday.settings import OnlineSettings, check_online_settings

FORMAT, VERSION = "factorkit-online-lasso", 1
HEADER = "header.json"
EXTRA = "extra_"  # in front of the arrays that the caller adds
IN_FOLDER = "_state.zip"  # of a data set's forecasts


def _pack_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
    if isinstance(label, tuple):
        return [_pack_label(part) for part in label]
    if label is not None and not isinstance(label, str | int | float):
        raise InputError(
            f"The label {label!r} cannot be saved. Use text, numbers or tuples of them as labels."
        )
    return label


def _unpack_label(label: Any) -> Any:
    return tuple(map(_unpack_label, label)) if isinstance(label, list) else label


def pack_labels(labels: pd.Index) -> dict[str, Any]:
    return {"name": _pack_label(labels.name), "labels": [_pack_label(label) for label in labels]}


def unpack_labels(packed: Mapping[str, Any]) -> pd.Index:
    labels = [_unpack_label(label) for label in packed["labels"]]
    return pd.Index(labels, name=_unpack_label(packed["name"]), tupleize_cols=False)


def pack_feed(feed: Feed) -> tuple[dict[str, Any], Arrays]:
    time, session = feed.time, feed.session
    zone = None if time is None else getattr(time.tz, "key", None) or getattr(time.tz, "zone", None)
    facts = {
        "bar": None if feed.bar is None else feed.bar.isoformat(),
        "bar_is_settled": feed.bar_is_settled,
        "time": None if time is None else time.isoformat(),
        "zone": zone,  # an offset alone would not follow the clocks when they change
        "session": None if session is None else session_name(session),
        "largest": float(feed.largest),
        "has_prices": feed.prices is not None,
    }
    return facts, {} if feed.prices is None else {"prices": feed.prices, "ages": feed.ages}


def unpack_feed(facts: Mapping[str, Any], arrays: Arrays) -> Feed:
    bar = None if facts["bar"] is None else pd.Timedelta(facts["bar"])
    time = None if facts["time"] is None else pd.Timestamp(facts["time"])
    if time is not None and facts["zone"] is not None:
        time = time.tz_convert(facts["zone"])
    prices, ages = (arrays[name] if facts["has_prices"] else None for name in ("prices", "ages"))
    return Feed(
        bar, facts["bar_is_settled"], time, facts["session"], prices, ages, facts["largest"]
    )


class SavedFits(NamedTuple):
    """The fits behind the last forecasts before saving."""

    forecasts: Floats
    status: Ints
    penalties: Floats
    intercepts: Floats
    counts: Ints
    places: Ints
    coefs: Floats

    def spelled_out(self, settings: Any) -> tuple[Ints, Predictors, Ints]:
        lags = np.ones(len(self.places), np.int16)
        return self.counts, Predictors(self.places, lags, self.coefs), np.arange(len(lags))


def pack_latest(latest: MinuteForecasts) -> tuple[dict[str, Any], Arrays]:
    fits = latest._fits
    counts, predictors, _ = fits.spelled_out(latest.settings)
    parts = fits.forecasts, fits.status, fits.penalties, fits.intercepts
    arrays = SavedFits(*parts, counts, predictors.assets, predictors.coefs)._asdict()
    return {"targets": pack_labels(latest.targets), "series": pack_labels(latest._assets)}, arrays


def unpack_latest(
    facts: Mapping[str, Any], arrays: Arrays, settings: OnlineSettings, feed: Feed
) -> MinuteForecasts:
    targets, series = unpack_labels(facts["targets"]), unpack_labels(facts["series"])
    fits = SavedFits(*(arrays[name] for name in SavedFits._fields))
    return MinuteForecasts(settings, feed.time, targets, (), series, fits)


def write_state(
    path: str | os.PathLike[str],
    learner: Learner,
    facts: Mapping[str, Any],
    extra: Arrays,
) -> None:
    """Write it whole or not at all, with the caller's `facts` and `extra` arrays.

    The model must have learnt all that it can.
    """
    model = learner.model
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"factorkit {__version__}",
        "settings": asdict(model.settings),
        "bars": model.bars,
        "assets": pack_labels(learner.assets),
        "predictors": pack_labels(learner.extras),
        **facts,
    }
    arrays = model.arrays | {EXTRA + name: array for name, array in extra.items()}
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(HEADER, json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def reading(path: str | os.PathLike[str], remedy: str) -> Iterator[None]:
    """Names the file in whatever its contents make go wrong."""
    if not os.path.isfile(path):
        raise InputError(f"There is no saved state at {path}. Check the path.")
    try:
        yield
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on damaged bytes
        if isinstance(error, InputError) and error.kind in ("memory", "version"):
            raise
        raise InputError(
            f"{path} is damaged or is no saved OnlineLasso ({error}). {remedy}", kind="damaged"
        ) from None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is verified at the member's end
            raise ValueError(f"{name} is too long")
    return array


def read_state(path: str | os.PathLike[str]) -> tuple[Learner, dict[str, Any], Arrays]:
    """The learner, the header and the extra arrays. Call it inside `reading`."""
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(HEADER))
        if header["format"] != FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] > VERSION:
            raise newer_format(path, header["version"], VERSION)
        settings = check_online_settings(**header["settings"])
        assets, extras = (unpack_labels(header[name]) for name in ("assets", "predictors"))
        arrays = blank_arrays(len(assets), len(assets) + len(extras), settings.horizon)
        for name, array in arrays.items():
            stored = _read_array(archive, f"{name}.npy")
            if stored.shape != array.shape:
                raise ValueError(f"{name} has shape {stored.shape}")
            np.copyto(array, stored, casting="equiv")
        extra = {
            name.removeprefix(EXTRA).removesuffix(".npy"): _read_array(archive, name)
            for name in archive.namelist()
            if name.startswith(EXTRA)
        }
    for places, _ in SPARSE:  # the kernels trust these
        if not ((arrays[places] >= 0) & (arrays[places] < len(arrays["memory"]))).all():
            raise ValueError(f"{places} points outside the series")
    model = OnlineModel(settings, arrays, check_integer("bars", header["bars"]))
    return Learner(model, assets, extras), header, extra
