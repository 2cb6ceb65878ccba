// Portfolio sorts over a panel's sorted rows. Portfolios count from 0, and -1 stands for none.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// How many of its period's breakpoints each value exceeds; -1 if it or they are missing.
void assign_bins(Array1<const double> values, Array1<const std::int64_t> offsets,
                 Array2<const double> breakpoints, Array1<std::int32_t> bins);

// Period t lists the rows from own(t, 0) to own(t, 1), and that range of `waiting` in
// `waiting_rows`: the last rows of stocks whose market is closed, which have no return.
// Each bin is a portfolio, but for the `skipped` ones that follow the first.
//
// In period t, cohort k holds the portfolios of period formed(t, k) at the `weights` (equal if
// empty) of period weighed(t, k), or, where that is -1, at the weights that period t - 1 drifted
// to. A portfolio is equal parts of its cohorts. A return of `unit` doubles a holding. A stock with
// no return earns the average of the rest of its cohort's portfolio. Trades pay the `costs` (which
// may be empty) of period priced[t], and a stock with no row there pays its last.
//
// The return is NaN where no stock has one, or the weights sum to outside 1e-250 to 1e250.
// The outputs are periods by portfolios: the return, the stocks held, those of them with no return,
// the share of the portfolio that was carried over from period t - 1, and the costs paid.
void hold_portfolios(Array2<const std::int64_t> own, Array2<const std::int64_t> waiting,
                     Array1<const std::int32_t> waiting_rows, Array1<const std::int32_t> entities,
                     Index entity_count, Array1<const double> returns, double unit,
                     Array1<const std::int32_t> bins, std::int32_t skipped,
                     Array1<const double> weights, Array2<const std::int64_t> formed,
                     Array2<const std::int64_t> weighed, Array1<const double> costs,
                     Array1<const std::int64_t> priced, Array2<double> earned,
                     Array2<std::int64_t> held, Array2<std::int64_t> missing,
                     Array2<double> carried, Array2<double> paid);

}  // namespace factorkit
