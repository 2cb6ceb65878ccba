// Least squares of many series with gaps, over moving windows of rows.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// Regresses each row of `y` on a constant and the rows of `x`, over columns starts[w] to stops[w].
// Neither bound may fall. An observation with a NaN is skipped. `slopes` is regressors by series by
// windows. `details` is either empty, or holds four more such tables: intercepts, counts, and the
// residual and total sums of squares. All but the count are NaN for a window with under `fewest`
// observations, or one in which a regressor keeps no more than `collinear` of its squares.
void fit_windows(Array2<const double> x, Array2<const double> y, Array1<const std::int64_t> starts,
                 Array1<const std::int64_t> stops, Index fewest, double collinear,
                 Array3<double> slopes, Array3<double> details);

}  // namespace factorkit
