"""Long calls among threads, forks, interrupts and clusters."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import factorkit as fk
from factorkit._kernels import scheduler


def main_job(**running):
    market = fk.simulate.characteristics(months=36, stocks=400, priced=1, useless=3)
    filled = fk.impute(market.panel, market.signals, **running)
    model = (filled.panel, "ret", market.signals)
    minutes = fk.simulate.minute_returns(minutes=36, stocks=40, days=2).returns
    answers = [
        filled.data,
        fk.fama_macbeth(*model, lag=1, **running).period_params,
        fk.fama_macbeth(*model, lag=1, method="mopt", **running).period_params,
        fk.select_characteristics(*model, lag=1, **running).steps[0].maxima,
        fk.screen_characteristics(*model, lag=1, draws=99, **running).table["robust_slope"],
        fk.rolling_lasso(minutes, **running).forecasts,
    ]
    return np.concatenate([np.ravel(answer) for answer in answers])


@pytest.fixture(scope="module")
def expected():
    return main_job(threads=1)


def test_concurrent_calls_do_not_disturb_each_other(expected):
    with ThreadPoolExecutor(3) as callers:
        for answer in callers.map(lambda _: main_job(threads=2), range(3)):
            assert_array_equal(answer, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads(expected):
    main_job(threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(main_job, kwds={"threads": 2}).get(60), expected)


@pytest.mark.spawns
def test_a_dask_cluster_gives_the_local_answer(expected):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        assert_array_equal(main_job(executor=client.get_executor()), expected)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        large = scheduler.Scheduler(executor=client).map(  # without Dask's warning at 10 MB
            len, [(np.zeros(1_500_000),)], seconds_each=1, label=""
        )
        assert list(large) == [1_500_000]
    assert min(done.values()) > 0


@pytest.mark.spawns
def test_a_thread_may_outlive_the_main_one():
    script = """
import threading, factorkit as fk
def work():
    threading.main_thread().join()
    market = fk.simulate.characteristics(months=12, stocks=400)
    print([len(fk.impute(market.panel, market.signals, threads=n).data) for n in (None, 2)])
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[4800, 4800]\n", done.stderr


@pytest.mark.spawns
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_the_default_threads_are_those_that_the_process_may_use():
    script = """
import os
from factorkit._kernels import Scheduler
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
assert Scheduler().threads == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_abandons_the_remaining_tasks_and_leaves_the_library_usable(threads, expected):
    started = []

    def task(number):
        started.append(number)
        if number == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.01)

    tasks = [(number,) for number in range(1000)]
    with pytest.raises(KeyboardInterrupt):
        list(scheduler.Scheduler(threads).map(task, tasks, seconds_each=0.02, label=""))
    assert len(started) < 50
    assert_array_equal(main_job(threads=threads), expected)


def test_ctrl_c_is_heard_before_a_long_task_ends_even_beside_polars():
    import polars  # noqa: F401  # its signal handler restarts interrupted waits

    release, ended = threading.Event(), []

    def task(interrupts):
        if interrupts:
            release.wait(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(release.wait(10))

    with pytest.raises(KeyboardInterrupt):
        list(scheduler.Scheduler(2).map(task, [(True,), (False,)], seconds_each=1, label=""))
    assert not ended
    release.set()


@pytest.mark.spawns
def test_import_loads_nothing_heavy_and_a_native_call_compiles_nothing():
    script = (
        "import sys, factorkit as fk\n"
        "assert not {'numpy', 'pandas'} & set(sys.modules)\n"
        "fk.robust_regression(fk.simulate.characteristics(months=1).frame, 'ret', ['priced_1'])\n"
        "[getattr(fk, name) for name in fk.__all__]\n"
        "heavy = {'numba', 'matplotlib', 'sklearn', 'distributed', 'formulaic', 'scipy.stats'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    environment = os.environ | {"FACTORKIT_BACKEND": "native"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
