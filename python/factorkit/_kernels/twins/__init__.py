"""A plain Numba twin of every C++ kernel, under the same name and with the same arguments."""

# ruff: noqa: F403
from factorkit._kernels.twins.elastic_net import *
from factorkit._kernels.twins.evaluation import *
from factorkit._kernels.twins.homotopy import *
from factorkit._kernels.twins.imputation import *
from factorkit._kernels.twins.least_squares import *
from factorkit._kernels.twins.months import *
from factorkit._kernels.twins.numbers import *
from factorkit._kernels.twins.online import *
from factorkit._kernels.twins.panel import *
from factorkit._kernels.twins.pricing import *
from factorkit._kernels.twins.random import *
from factorkit._kernels.twins.regression import *
from factorkit._kernels.twins.robust import *
from factorkit._kernels.twins.selection import *
from factorkit._kernels.twins.signals import *
