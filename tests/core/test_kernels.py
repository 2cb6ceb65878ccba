import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import factorkit as fk
from factorkit._kernels import RandomStream, dispatch, kernels, twins, use_backend


def public_names(module):
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }


def test_every_kernel_has_a_twin_with_as_many_arguments():
    native = dispatch._load("native")
    assert public_names(native) == public_names(twins)
    for name in public_names(native):
        arguments = inspect.signature(getattr(twins, name)).parameters
        assert getattr(native, name).__doc__.count("arg") >= len(arguments), name
        assert f"arg{len(arguments)}:" not in getattr(native, name).__doc__, name


@pytest.mark.parametrize(
    "out", [np.empty(4, np.float32), np.empty(8)[::2], np.broadcast_to(0.0, 1), np.empty((2, 2))]
)
def test_bindings_refuse_arrays_that_they_would_have_to_copy(out):
    with use_backend("native"), pytest.raises(TypeError):
        kernels.fill_uniform(0, 0, out)


def test_without_the_core_numba_takes_over_with_one_warning(monkeypatch):
    monkeypatch.delenv("FACTORKIT_BACKEND", raising=False)
    monkeypatch.setattr(dispatch, "runnable_variants", list)
    monkeypatch.setattr(dispatch, "_active", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert fk.backend() == fk.backend() == "numba"
    assert len(caught) == 1
    with pytest.raises(fk.FactorkitError, match="not installed"):
        dispatch._load("native")


def test_a_twin_compiles_where_numba_has_nowhere_to_keep_it():
    assert twins.jit.jit(eval("lambda x: 1 / x"))(0.0) == np.inf


def test_draws_are_the_same_on_both_back_ends_and_depend_on_seed_and_number_alone():
    with use_backend("native"):
        stream = RandomStream(2**62 + 5)
        stream.uniform(3)
        second = stream.uniform(50)
    with use_backend("numba"):
        assert_array_equal(RandomStream(2**62 + 5, first_draw=1).uniform(50), second)
        assert not np.isin(RandomStream(5, first_draw=1).uniform(50), second).any()


def test_draws_have_their_distributions_and_are_independent(backend):
    stream = RandomStream(1)
    assert stats.kstest(stream.uniform(20_000), "uniform").pvalue > 0.01
    assert stats.kstest(stream.normal(20_000), "norm").pvalue > 0.01
    assert stats.kstest(stream.student_t(3, 20_000), stats.t(3).cdf).pvalue > 0.01
    draws = np.array([RandomStream(seed, n).uniform(5000) for seed in range(4) for n in range(4)])
    assert np.abs(np.corrcoef(draws) - np.eye(16)).max() < 0.06
