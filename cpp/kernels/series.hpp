// Passes over a whole table of series with gaps.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// out[j * out_step + i] = values[i * step + j], for `rows` values of i and `cols` of j.
void transpose(const double* values, Index rows, Index cols, Index step, double* out,
               Index out_step);

// Copies `table` to `out`, which is series by dates, and gives each series' largest absolute value
// (0 if it has none). `table` is dates by series if `by_date`, and otherwise like `out`.
void copy_series(Array2<const double> table, bool by_date, Array2<double> out,
                 Array1<double> sizes);

// products(i, j) is the sum of y(i, t) * terms(j, t) over the t where y(i, t) is not NaN, and the
// last column has that of y(i, t) squared. sums(i, j) is the sum of pairs(j, t) over the same t.
void sum_observed(Array2<const double> y, Array2<const double> terms, Array2<const double> pairs,
                  Array2<double> products, Array2<double> sums);

}  // namespace factorkit
