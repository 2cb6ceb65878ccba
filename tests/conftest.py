import os
import signal
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from factorkit._kernels import use_backend
from factorkit.errors import FactorkitError
from factorkit.panel import carrying

# A shell starts background jobs deaf to Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# FACTORKIT_BACKEND narrows the tests to one back end or instruction set.
BACKENDS = [os.environ["FACTORKIT_BACKEND"]] if os.environ.get("FACTORKIT_BACKEND") else []


@pytest.fixture(params=BACKENDS or ["native", "numba"])
def backend(request):
    """Runs a test on each back end."""
    with use_backend(request.param):
        yield request.param


@pytest.fixture(scope="module", autouse=True)
def forget_fills():
    """Each new panel is searched for the latest fills, and other files leave wide ones."""
    for kept in carrying._recent.values():
        kept.clear()


@pytest.fixture
def may_refuse():
    """For fuzzers: `with may_refuse(label):` allows our errors, if each label gets some answers."""
    lacking = Counter()

    @contextmanager
    def attempt(label, answers=3):
        lacking.setdefault(label, answers)
        with suppress(FactorkitError):
            yield
            lacking[label] -= 1

    yield attempt
    assert lacking
    assert not +lacking, "these were refused too often"


@pytest.fixture(scope="session")
def reference_dir():
    """Holds data/ and reference/, which are other people's and so not in the repository."""
    folder = os.environ.get("FACTORKIT_REFERENCE_DIR")
    if not folder:
        pytest.skip("FACTORKIT_REFERENCE_DIR is not set")
    return Path(folder).resolve()


@pytest.fixture
def starmine(reference_dir):
    """The StarMine frame with its duplicate keys, and accounts as ratios to market value."""
    frame = pd.read_csv(reference_dir / "data" / "starmine_1995.csv.gz", dtype={"id": str})
    return frame.assign(
        ep=frame["net.income"] / frame["cap"],
        bp=frame["common.equity"] / frame["cap"],
        sp=frame["sales"] / frame["cap"],
    )
