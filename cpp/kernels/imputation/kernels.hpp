// Kernels of the imputation methods.
#pragma once

#include <vector>

#include "kernels/array.hpp"

namespace factorkit {

// Adds rows `start` to `stop` of a table (stored column by column if `by_column`) to its pairwise
// moments about `centres`: over the rows where l and p are both finite, counts(l, p), the sum of p
// in sums(l, p) and the sum of l times p in products(l, p). A centre that is NaN is set to the
// median of the column's first few values. Returns how many infinities were skipped.
Index masked_moments(Array2<const double> table, bool by_column, Index start, Index stop,
                     Array1<double> centres, Array2<double> counts, Array2<double> sums,
                     Array2<double> products);

// Conditions each row of `residuals` (NaN for gaps) on its observed cells, where
//   residual = transition' (errors of the previous period's gaps) + noise.
// `information` is the quadratic form of the noise in [residual; errors of class 1; class 2; ...].
// `classes` gives each column's class in the previous period, 0 where it was observed. The errors
// have mean 0 and a precision whose packed upper triangle lies in `pool` at `reads`; that of the
// new gaps is put at `writes`. Outputs:
//   completed   the residuals, with the posterior mean in the gaps
//   scores      the noise's precision times its posterior mean; 0 in the gaps
//   shifts      the posterior mean of the previous errors
//   variances   posterior in the gaps, and leave-one-out in the observed cells
//   spread      receives the sum of posterior covariances, laid out like `information`, but with
//               each pair of unknowns on one side of the diagonal only
// Leave-one-out variances and the spread cost most, so only `thorough` rows give them; the others
// give 0. Each of `classes`, `writes`, `thorough` (for all rows), `shifts`, `variances` and
// `spread` may be empty; with `completed` and `scores` empty, only the precisions are computed.
template <class T>
void condition_rows(Array2<const T> information, Array2<const T> residuals,
                    Array2<const std::int8_t> classes, Array1<T> pool,
                    Array1<const std::int64_t> reads, Array1<const std::int64_t> writes,
                    Array1<const bool> thorough, Array2<T> completed, Array2<T> scores,
                    Array2<T> shifts, Array2<T> variances, Array2<T> spread);

// Takes the step of `condition_rows` backward. On entry `errors` (draws, rows, columns) holds what
// later periods add to the gaps' means, and `covariances` at `places` their covariance; on exit
// both describe the previous period's gaps, less their `shifts`, and `variances` is the diagonal.
// With standard normal `noise`, shaped like `errors`, the errors are draws instead of means.
template <class T>
void smooth_rows(Array2<const T> information, Array2<const bool> gaps,
                 Array2<const std::int8_t> classes, Array1<const T> pool,
                 Array1<const std::int64_t> reads, Array1<T> covariances,
                 Array1<const std::int64_t> places, Array3<const T> noise, Array3<T> errors,
                 Array2<T> variances);

// Moves the `slots` of the filter's state on to the new `means`, after `condition_rows`. A state
// is slots by features by columns: the score, then its distance from averages with these
// `memories`. A gap's `shifts` reach its features through `profiles` (classes, features, columns),
// whose last class starts the `first` state of a stock. In `checked` rows, each observed cell's
// squared leave-one-out error updates its volatility, by the column's share in `gains`, and is
// counted in `errors` (classes, bins, columns), in four bins to a doubling from 2^-9. `scales`
// receives each cell's variance relative to the model's.
template <class T>
void advance_states(Array1<const std::int64_t> slots, bool first, Array1<const bool> checked,
                    Array2<const bool> gaps, Array2<const std::int8_t> classes,
                    Array2<const T> means, Array2<const T> shifts, Array2<const T> scores,
                    Array2<const T> variances, Array3<const T> profiles, Array1<const T> memories,
                    Array1<const T> optimism, Array1<const T> gains, Array3<T> states,
                    Array2<std::int8_t> ages, Array2<T> volatilities, Array2<T> scales,
                    Array3<double> errors);

// For stocks `start` to `stop` of tables of columns by stocks: each cell's Gaussian mean given the
// stock's other observed `ranks`, and `ridge` times the scores of `condition_rows`.
void ridge_fits(Array2<const double> precision, double ridge, Array2<const double> ranks,
                Index start, Index stop, Array2<double> fits, Array2<double> residuals);

// For each column of `tables` (columns by stocks), over the stocks that are NaN in none of them:
// adds their number to `counts`, and the products of each pair of tables to `products`.
void complete_products(const std::vector<Array2<const double>>& tables, Array3<double> products,
                       Array1<std::int64_t> counts);

// Gives the stocks `ids` what `latest` (columns by all stocks) holds for them, in `held`, and then
// keeps their `values` wherever their `ranks` are observed. The three are columns by `ids`.
void exchange_latest(Array1<const std::int32_t> ids, Array2<const double> ranks,
                     Array2<const double> values, Array2<double> latest, Array2<double> held);

// Centred ranks to the units of a column of `values`, whose periods begin at `offsets`. The ranks'
// `rows` are in order of period. A period without values uses the latest one that had some, and a
// discrete period's results snap to its values. If the column is `ranked` already, only a rank
// inside a long run of ties changes.
void invert_ranks(Array1<const double> values, Array1<const std::int64_t> offsets,
                  Array1<const std::int64_t> rows, Array1<const double> ranks, bool ranked,
                  Array1<double> out);

}  // namespace factorkit
