#include "kernels/evaluation.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace factorkit {

void sum_decayed_squares(Array2<const double> returns, double decay, Array3<double> sums) {
  const Index bars = returns.rows(), stocks = returns.cols();
  require(sums.shape == std::array<Index, 3>{bars + 1, 2, stocks}, "sums does not match returns");
  for (Index t = 0; t < bars; ++t) {
    const double *r = returns.row(t), *before = sums.row(t);
    double* after = sums.row(t + 1);
#pragma omp simd
    for (Index s = 0; s < stocks; ++s) {
      const bool seen = r[s] == r[s];
      after[s] = decay * before[s] + (seen ? r[s] * r[s] : 0.0);
      after[stocks + s] = decay * before[stocks + s] + (seen ? 1.0 : 0.0);
    }
  }
}

// Rows are cut into blocks of `window`. Every window is the tail of one block and the head of the
// next, so sums around the last value of the first need no subtraction and lose no precision.
void trailing_std(Array2<const double> values, Index window, double flat, Array2<double> out) {
  const Index bars = values.rows(), stocks = values.cols();
  require(window > 0 && out.shape == values.shape, "out does not match values");
  std::fill_n(out.data, std::min(window, bars) * stocks, kMissing);
  if (window >= bars) return;
  // Each row holds sums and then sums of squares.
  std::vector<double> storage((window + 1) * 2 * stocks), head(2 * stocks);
  const Array2<double> tails{storage.data(), {window + 1, 2 * stocks}};
  for (Index first = window; first < bars; first += window) {
    const double* origin = values.row(first - 1);
    const auto add_row = [&](Index t, const double* before, double* after) {
      const double* row = values.row(t);
#pragma omp simd
      for (Index s = 0; s < stocks; ++s) {
        const double step = row[s] - origin[s];
        after[s] = before[s] + step;
        after[stocks + s] = before[stocks + s] + step * step;
      }
    };
    for (Index i = window - 1; i >= 0; --i)
      add_row(first - window + i, tails.row(i + 1), tails.row(i));
    std::fill(head.begin(), head.end(), 0.0);
    for (Index t = first; t < std::min(first + window, bars); ++t) {
      const double* tail = tails.row(t - first);
      double* result = out.row(t);
#pragma omp simd
      for (Index s = 0; s < stocks; ++s) {
        const double mean = (tail[s] + head[s]) / window;
        const double variance = (tail[stocks + s] + head[stocks + s]) / window - mean * mean;
        const double spread = std::sqrt(variance < 0 ? 0.0 : variance);
        result[s] = spread <= flat * std::abs(origin[s]) ? 0.0 : spread;
      }
      add_row(t, head.data(), head.data());
    }
  }
}

void sum_trades(Array2<const double> forecasts, Array2<const double> risks,
                Array2<const double> returns, Array2<const double> spreads, Array2<double> sums) {
  const Index bars = forecasts.rows(), stocks = forecasts.cols();
  require(risks.shape == forecasts.shape && returns.shape == forecasts.shape &&
              spreads.cols() == stocks && (spreads.rows() == 1 || spreads.rows() == bars),
          "the tables differ in shape");
  require(sums.rows() == bars && sums.cols() == 9, "sums does not match the tables");
  for (Index t = 0; t < bars; ++t) {
    const double *f = forecasts.row(t), *risk = risks.row(t), *r = returns.row(t);
    const double* spread = spreads.row(std::min(t, spreads.rows() - 1));
    double all_gain = 0, all_size = 0, gain = 0, size = 0, cost = 0, count = 0;
    double ready = 0, unquoted = 0, halted = 0;
#pragma omp simd reduction(+ : all_gain, all_size, gain, size, cost, count, ready, unquoted, halted)
    for (Index s = 0; s < stocks; ++s) {
      const bool known = (f[s] == f[s]) & (risk[s] > 0),
                 held = known & (std::abs(f[s]) > spread[s]);
      const double ratio = f[s] / risk[s], position = known ? ratio : 0.0;
      const double earned = position * (r[s] == r[s] ? r[s] : 0.0), amount = std::abs(position);
      all_gain += earned;
      all_size += amount;
      gain += held ? earned : 0.0;
      size += held ? amount : 0.0;
      cost += amount * (held ? spread[s] : 0.0);
      count += held ? 1.0 : 0.0;
      ready += (f[s] == f[s]) & (risk[s] == risk[s]) ? 1.0 : 0.0;
      unquoted += known & (spread[s] != spread[s]) ? 1.0 : 0.0;
      halted += (position != 0) & (r[s] != r[s]) ? 1.0 : 0.0;
    }
    const double totals[] = {all_gain, all_size, gain, size, cost, count, ready, unquoted, halted};
    std::copy_n(totals, 9, sums.row(t));
  }
}

}  // namespace factorkit
