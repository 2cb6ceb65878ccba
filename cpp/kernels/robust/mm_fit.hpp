// MM regression of each cross-section between two offsets.
#pragma once

#include <functional>

#include "kernels/array.hpp"

namespace factorkit {

// `x` is regressors by rows, without the constant. A row with a NaN, or with a prior weight of 0,
// is left out. `prior` may be empty. The twin documents the outputs.
//
// Given `load`, `x` has a single row, which load(j) fills with regressor j.
void mm_fit(Array2<const double> x, const std::function<void(Index)>& load, Array1<const double> y,
            Array1<const double> prior, Array1<const std::int64_t> offsets, bool intercept,
            Array1<const double> loss, Index refinement, Array1<const std::uint8_t> stop,
            Array2<double> params, Array2<std::int8_t> roles, Array3<double> roots,
            Array1<double> weights, Array2<double> figures, Array1<std::int8_t> status);

}  // namespace factorkit
