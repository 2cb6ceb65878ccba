// The passes over a day's bars that judging and trading on forecasts take. Tables are bars by
// stocks.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// Given sums[0], sums[t + 1] is `decay` times sums[t], plus the square of each return of bar t in
// its first row and 1 in its second. A missing return adds nothing.
void sum_decayed_squares(Array2<const double> returns, double decay, Array3<double> sums);

// The standard deviation of the `window` rows before each row: NaN if one of them is missing, and 0
// if it is no more than `flat` times their size.
void trailing_std(Array2<const double> values, Index window, double flat, Array2<double> out);

// A position is a forecast over its risk. `spreads` has a row for each bar, or one for all. Each
// row of `sums` gets a bar's gain and size over all positions; the gain, size, cost and number of
// those whose forecast exceeds the spread; and the numbers of forecasts with a risk, of positions
// with no spread and of positions with no return.
void sum_trades(Array2<const double> forecasts, Array2<const double> risks,
                Array2<const double> returns, Array2<const double> spreads, Array2<double> sums);

}  // namespace factorkit
