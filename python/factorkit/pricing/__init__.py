"""From signals to prices: portfolio sorts, factor models, IPCA and the studies of missing data."""

from factorkit.pricing.characteristic.barra import Barra, barra
from factorkit.pricing.characteristic.ipca import IPCA, Tangency, ipca
from factorkit.pricing.sorts.portfolio_sort import PortfolioSort, portfolio_sort
from factorkit.pricing.sorts.sort_grid import SortGrid, sort_grid
from factorkit.pricing.studies import (
    BiasStudy,
    imputation_bias,
    observability_returns,
    selection_bias_ipca,
    selection_bias_sorts,
)
from factorkit.pricing.time_series.compare_models import ModelComparison, compare_models
from factorkit.pricing.time_series.factor_model import FactorModel, factor_model
from factorkit.pricing.time_series.grs import GRS
from factorkit.pricing.time_series.out_of_sample import OutOfSample, predict_out_of_sample
from factorkit.pricing.time_series.pca import PrincipalComponents, pca
from factorkit.pricing.time_series.two_pass import TwoPass, two_pass

__all__ = [
    "GRS",
    "IPCA",
    "Barra",
    "BiasStudy",
    "FactorModel",
    "ModelComparison",
    "OutOfSample",
    "PortfolioSort",
    "PrincipalComponents",
    "SortGrid",
    "Tangency",
    "TwoPass",
    "barra",
    "compare_models",
    "factor_model",
    "imputation_bias",
    "ipca",
    "observability_returns",
    "pca",
    "portfolio_sort",
    "predict_out_of_sample",
    "selection_bias_ipca",
    "selection_bias_sorts",
    "sort_grid",
    "two_pass",
]
