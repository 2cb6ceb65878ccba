"""The manifest of a folder of forecasts, and the lock on it. docs/scale.md defines the format.

Every release must open what earlier ones wrote. A change that an older reader would misread needs a
new VERSION, with the reading of the earlier ones kept.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from factorkit._files import atomic_path
from factorkit.errors import InputError
from factorkit.lasso.intraday.settings import OnlineSettings, Settings

FORMAT, VERSION = "factorkit-forecasts", 2
MANIFEST = "_manifest.json"  # Parquet readers pass over names that start with _ or a dot
LOCK = ".lock"
ENTRY_TYPES: dict[str, Any] = {
    "label": str | int,
    "file": str,
    "first": str,
    "last": str,
    "digest": str,
    "notes": list,
}

Entry = Mapping[str, Any]  # a session in the manifest


def json_checksum(contents: Mapping[str, Any]) -> str:
    """Of all but the key "checksum"."""
    rest = {key: value for key, value in contents.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def write_manifest(folder: Path, options: Mapping[str, Any], sessions: Sequence[Entry]) -> None:
    manifest = {"format": FORMAT, "version": VERSION, "options": options, "sessions": sessions}
    manifest["checksum"] = json_checksum(manifest)
    with atomic_path(folder / MANIFEST) as path:
        path.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def saved_settings(options: Mapping[str, Any]) -> Settings | OnlineSettings:
    if options.get("method") == "online":
        return OnlineSettings(*(options[field.name] for field in fields(OnlineSettings)))
    given = {field.name: options[field.name] for field in fields(Settings)}
    given["folds"] = tuple(given["folds"])
    return Settings(**given)


def _check_contents(manifest: dict[str, Any]) -> None:
    """Version 1 has no checksum, so its shape is all that can be checked."""
    has_checksum = manifest["version"] != 1 or "checksum" in manifest
    if has_checksum and manifest["checksum"] != json_checksum(manifest):
        raise ValueError("its checksum does not match")
    options = manifest["options"]
    saved_settings(options).facts()
    if lacking := {"sessions", "keep_predictors"} - options.keys():
        raise KeyError(*lacking)
    if not manifest["sessions"]:
        raise ValueError("it lists no session")
    for entry in manifest["sessions"]:
        is_whole = all(isinstance(entry[key], kind) for key, kind in ENTRY_TYPES.items())
        if not is_whole or Path(entry["file"]).name != entry["file"]:
            raise ValueError(f"the entry of {entry['label']} is malformed")
        entry.setdefault("has_checksum", False)


def newer_format(path: object, version: object, known: int) -> InputError:
    return InputError(
        f"{path} is in version {version} of the format, and this release reads up to version "
        f"{known}. Upgrade factorkit.",
        kind="version",
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} has no readable {MANIFEST}. Name a folder of saved forecasts.")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is {manifest['format']!r}")
        if not (is_newer := manifest["version"] > VERSION):
            _check_contents(manifest)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is damaged ({cause}). Restore it from a copy, or forecast into a new folder.",
            kind="damaged",
        ) from None
    if is_newer:
        raise newer_format(path, manifest["version"], VERSION)
    return manifest


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it to end, or name another folder.",
            kind="locked",
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error}). To read finished forecasts, call read_forecasts."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            (folder / LOCK).unlink()
        lock.release()
