import os
import platform
import subprocess
import sys

import pytest

import factorkit as fk
from factorkit import _memory
from factorkit._checks import check_memory
from factorkit._files import atomic_path

GB = 10**9


def group(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(_memory, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(_memory, "MEMBERSHIP", tmp_path / "membership")
    return tmp_path


def test_an_enclosing_group_of_version_2_limits_what_is_left(groups):
    (groups / "membership").write_text("0::/jobs/step\n")
    stat = f"anon 1\nactive_file {GB // 10}\ninactive_file {GB // 10}"
    group(groups / "jobs" / "step", {"max": "max", "current": 5, "stat": stat})
    group(groups / "jobs", {"max": GB, "current": GB * 9 // 10, "stat": stat})
    assert _memory.memory_left() == GB * 3 // 10
    check_memory(0.2 * GB, "This", "")
    with pytest.raises(fk.InputError, match=r"0\.4 GB of memory, and 0\.3 GB is free"):
        check_memory(0.4 * GB, "This", "")


def test_a_container_of_version_1_sees_its_group_as_the_root(groups):
    (groups / "membership").write_text("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n")
    files = {"limit_in_bytes": GB, "usage_in_bytes": GB, "stat": f"total_inactive_file {GB // 4}"}
    group(groups / "memory", files)
    assert _memory.memory_left() == GB // 4


@pytest.mark.spawns
@pytest.mark.skipif(sys.platform != "linux", reason="ulimit binds memory on Linux alone")
def test_ulimit_counts_what_is_held_already():
    script = """
import resource, numpy, psutil, pytest, factorkit as fk
from factorkit._checks import check_memory
hard = resource.getrlimit(resource.RLIMIT_AS)[1]
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, hard))
check_memory(6e8, "This", "")
held = numpy.empty(6 * 10**8, bool)
pytest.raises(fk.InputError, check_memory, 6e8, "This", "")
resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
check_memory(3e9, "This", "")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.spawns
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators differ")
def test_freed_memory_is_handed_back_before_a_large_job():
    script = """
import numpy, psutil
from factorkit._checks import check_memory
kept = [numpy.ones(size) for _ in range(4000) for size in (10_000, 500)][1::2]
held = psutil.Process().memory_info().rss
check_memory(3e8, "This", "")
assert psutil.Process().memory_info().rss < held - 2e8
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwriting_keeps_the_mode_and_follows_a_link(tmp_path, mode):
    real, link = tmp_path / "real.txt", tmp_path / "link.txt"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to(real)
    with atomic_path(link) as partial:
        partial.write_text("new")
        assert not partial.stat().st_mode & 0o077
    assert link.is_symlink() and real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == mode
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_a_write_protected_file_is_kept(tmp_path, monkeypatch):
    kept = tmp_path / "kept.txt"
    kept.write_text("old")
    monkeypatch.setattr(os, "access", lambda path, _: path != kept)  # no mode binds root
    with pytest.raises(fk.InputError, match="read-only"), atomic_path(kept) as partial:
        partial.write_text("new")
    assert kept.read_text() == "old"


def test_a_tilde_is_the_home_folder_wherever_a_path_is_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home := tmp_path / "home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    fk.simulate.minute_returns(minutes=40, stocks=8).returns.to_parquet("~/minutes.parquet")
    fk.forecast_dataset("~/minutes.parquet", "~/run", method="online")
    assert fk.read_forecasts("~/run").forecasts.shape == (40, 8)
    fk.OnlineLasso.load("~/run").save("~/state.zip")
    market = fk.simulate.characteristics(months=3, stocks=50)
    imputer = fk.Imputer(market.signals, method="median")
    imputer.update(market.panel)
    imputer.save("~/imputer")
    assert fk.Imputer.load("~/imputer").last_period == imputer.last_period
    assert list(tmp_path.iterdir()) == [home] and (home / "state.zip").exists()
