import operator
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import factorkit as fk
from factorkit._kernels import JobProgress, Scheduler, scheduler


def run(function, tasks, seconds=0.01, **options):
    return list(Scheduler(**options).map(function, tasks, seconds_each=seconds, label="Working"))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_answers_come_in_order_however_they_are_run():
    tasks = [(number, number) for number in range(100)]
    squares = [number**2 for number in range(100)]
    assert run(operator.mul, tasks, threads=1) == squares
    assert run(operator.mul, tasks, threads=3) == squares
    with ThreadPoolExecutor(2) as executor:
        assert run(operator.mul, tasks, executor=executor) == squares


def test_tiny_jobs_run_inline_and_long_ones_do_not():
    caller = threading.get_ident()
    assert set(run(threading.get_ident, [()] * 8, seconds=1e-6, threads=2)) == {caller}
    assert caller not in run(threading.get_ident, [()] * 8, threads=2)


def test_a_task_may_schedule_tasks():
    def inner(number):
        return sum(run(operator.mul, [(number, 1)] * 4, threads=2))

    assert run(inner, [(number,) for number in range(8)], threads=2) == list(range(0, 32, 4))


def test_a_failure_reaches_the_caller_and_stops_the_rest():
    started = []

    def divide(number):
        started.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        run(divide, [(number,) for number in range(1000)], threads=2)
    assert len(started) < 100


def test_blas_has_one_thread_inside_and_its_own_count_after():
    scheduler._blas_libraries.cache_clear()
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        assert run(blas_threads, [()] * 4, threads=2) == [{1}] * 4
        assert blas_threads() == before


@pytest.mark.spawns
def test_scipys_blas_is_held_too_when_it_loads_in_the_middle_of_a_job():
    script = """
import sys
from threadpoolctl import threadpool_info
from factorkit._kernels import load_scipy_blas, single_threaded_blas
def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
before = counts()
with single_threaded_blas():
    assert "scipy.linalg" not in sys.modules
    load_scipy_blas()
    assert counts() == {1}
assert counts() == before
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_an_executors_finished_answers_leave_before_more_tasks_are_made():
    class Immediate(Executor):
        def submit(self, function, *arguments):
            future = Future()
            future.set_result(function(*arguments))
            return future

    tasks = iter([(-number,) for number in range(100)])
    answers = Scheduler(executor=Immediate()).map(abs, tasks, seconds_each=1, label="", count=100)
    assert next(answers) == 0 and next(tasks) == (-1,)
    assert list(answers) == list(range(2, 100))


class Slow(Executor):
    """Runs a batch only once its answer is waited for."""

    def __init__(self):
        self.batch_sizes, self.waiting, self.most_waiting, self.cancelled = [], 0, 0, []

    def submit(self, function, batch):
        future, number = Future(), len(self.batch_sizes)
        self.batch_sizes.append(len(batch.contents[1]))
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)

        def finish(timeout):
            self.waiting -= 1
            future.set_result(function(batch))

        future.exception, future.cancel = finish, lambda: self.cancelled.append(number)
        return future


def test_what_an_executor_holds_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(scheduler, "memory_left", lambda: 400e6)
    own, shared, block = Slow(), Slow(), np.empty(5_000_000, np.uint8)
    assert run(len, [(block[:],) for _ in range(240)], executor=own) == [len(block)] * 240
    assert set(own.batch_sizes) == {3} and own.most_waiting == 4
    run(len, [(block,)] * 240, executor=shared)
    assert shared.batch_sizes == [30] * 8


def test_an_executor_of_threads_takes_tasks_that_cannot_be_pickled():
    tasks = [(lambda: 1,), (threading.Lock(),), ((n for n in "ab"),)] * 8
    with ThreadPoolExecutor(2) as executor:
        assert run(id, tasks, executor=executor) == [id(task) for (task,) in tasks]


def test_after_a_failure_the_last_batch_is_cancelled_first():
    with pytest.raises(ZeroDivisionError):
        run(operator.truediv, [(1, 0)] * 4, executor=(executor := Slow()))
    assert executor.cancelled == [3, 2, 1, 0]


def test_a_logger_may_stand_in_for_standard_error(monkeypatch):
    monkeypatch.setattr("factorkit._kernels.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", object())
    assert run(abs, [(-1,), (-2,)]) == [1, 2]


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_bar_shows_only_when_wanted(progress, capsys, monkeypatch):
    monkeypatch.setattr("factorkit._kernels.progress.DELAY_SECONDS", 0)
    assert len(run(time.sleep, [(0.001,)] * 5, threads=1, progress=progress)) == 5
    assert ("Working" in capsys.readouterr().err) == (progress is True)


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"threads": 1.5}, {"executor": "dask"}, {"executor": ThreadPoolExecutor}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(fk.InputError, match=next(iter(options))):
        Scheduler(**options)


def test_a_job_of_many_calls_has_one_bar(capsys, monkeypatch):
    monkeypatch.setattr("factorkit._kernels.progress.DELAY_SECONDS", 0)
    with JobProgress("Whole job", {"first": 1, "second": 3}, True) as job:
        for stage in job.stages:
            with job.stage(stage), JobProgress("Inner job", {"only": 1}, True):
                run(time.sleep, [(0.04,)] * 4, threads=1, progress=True)
    shown = capsys.readouterr().err
    assert "Whole job:  25%" in shown and "Working:" not in shown and "Inner" not in shown


def test_a_jobs_bar_moves_within_a_stage_and_keeps_the_outer_loops_count(capsys, monkeypatch):
    monkeypatch.setattr("factorkit._kernels.progress.DELAY_SECONDS", 0)

    def period():
        time.sleep(0.11)  # tqdm draws ten times a second
        run(abs, [(1,)] * 7, threads=1, progress=False)

    with JobProgress("Job", {"working": 1, "other": 1}, True) as job:
        with job.stage("working"):
            run(period, [()] * 2, threads=1)
        with job.stage("other"), JobProgress("Inner", {"a": 1, "b": 1}, None) as inner:
            for stage in inner.stages:
                with inner.stage(stage):
                    time.sleep(0.11)
    shown = capsys.readouterr().err
    assert {"25", "75"} <= set(re.findall(r"(\d+)%", shown))
    assert "Working 1/2" in shown and "/7" not in shown
