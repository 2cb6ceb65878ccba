// Statistics over trailing calendar windows.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// Each range of `offsets` is one stock's rows, whose `ordinals` never fall. The window of a row at
// ordinal t holds the ordinals above t - skip - window, up to t - skip. NaN is no observation.
//
// The first row of `out` is the count. The rest mean nothing where that is 0, and are by `fold`
//   0  the mean, and the sums of squared and of cubed deviations from it
//   1  the sum      2  the product      3  the largest
void fold_windows(Array1<const double> values, Array1<const std::int64_t> ordinals,
                  Array1<const std::int64_t> offsets, std::int64_t window, std::int64_t skip,
                  int fold, Array2<double> out);

}  // namespace factorkit
