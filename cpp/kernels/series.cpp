#include "kernels/series.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

using simd::Doubles;
constexpr Index kLanes = simd::kLanes<double>;
constexpr Index kCopiedTogether = 512;  // series: a page of each date
constexpr Index kSummedTogether = 4;    // series that share each load of a factor

double largest_size(const double* values, Index count) {
  Doubles lanes{};
  Index t = 0;
  for (; t + kLanes <= count; t += kLanes)
    lanes = simd::max(simd::abs(simd::load(values + t)), lanes);
  double size = simd::reduce<double>(lanes, [](Doubles a, Doubles b) { return simd::max(a, b); });
  for (; t < count; ++t) size = std::fmax(size, std::abs(values[t]));
  return size;
}

// Writes column `j` of `out` for the series from `first` on: the sum over each one's observed t of
// term(y(i, t), factors[t]).
template <class Term>
void observed_sums(Array2<const double> y, Index first, const double* factors, Term term,
                   Array2<double> out, Index j) {
  const Index count = y.cols(), whole = count - count % kLanes;
  const double* series[kSummedTogether];
  for (Index k = 0; k < kSummedTogether; ++k) series[k] = y.row(std::min(first + k, y.rows() - 1));
  Doubles totals[kSummedTogether]{};
  for (Index t = 0; t < whole; t += kLanes) {
    const Doubles factor = simd::load(factors + t);
    FACTORKIT_UNROLL
    for (Index k = 0; k < kSummedTogether; ++k) {
      const Doubles value = simd::load(series[k] + t);
      totals[k] = value == value ? totals[k] + term(value, factor) : totals[k];
    }
  }
  for (Index k = 0; k < kSummedTogether && first + k < y.rows(); ++k) {
    double sum = simd::sum<double>(totals[k]);
    for (Index t = whole; t < count; ++t) {
      sum += std::isnan(series[k][t]) ? 0.0 : term(series[k][t], factors[t]);
    }
    out(first + k, j) = sum;
  }
}

}  // namespace

void transpose(const double* values, Index rows, Index cols, Index step, double* out,
               Index out_step) {
  const Index whole_rows = rows - rows % kLanes, whole_cols = cols - cols % kLanes;
  for (Index i = 0; i < whole_rows; i += kLanes) {
    for (Index j = 0; j < whole_cols; j += kLanes) {
      Doubles square[kLanes];
      FACTORKIT_UNROLL
      for (Index k = 0; k < kLanes; ++k) square[k] = simd::load(values + (i + k) * step + j);
      simd::transpose<double>(square);
      FACTORKIT_UNROLL
      for (Index k = 0; k < kLanes; ++k) simd::store(out + (j + k) * out_step + i, square[k]);
    }
  }
  for (Index j = whole_cols; j < cols; ++j) {
    for (Index i = 0; i < whole_rows; ++i) out[j * out_step + i] = values[i * step + j];
  }
  for (Index i = whole_rows; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) out[j * out_step + i] = values[i * step + j];
  }
}

void copy_series(Array2<const double> table, bool by_date, Array2<double> out,
                 Array1<double> sizes) {
  const Index series = out.rows(), dates = out.cols();
  require(
      table.shape[by_date] == series && table.shape[!by_date] == dates && sizes.size() == series,
      "copy_series: shapes differ");
  for (Index first = 0; first < series; first += kCopiedTogether) {
    const Index count = std::min(kCopiedTogether, series - first);
    if (by_date) transpose(table.data + first, dates, count, series, out.row(first), dates);
    for (Index i = first; i < first + count; ++i) {
      if (!by_date) std::copy_n(table.row(i), dates, out.row(i));
      sizes[i] = largest_size(out.row(i), dates);
    }
  }
}

void sum_observed(Array2<const double> y, Array2<const double> terms, Array2<const double> pairs,
                  Array2<double> products, Array2<double> sums) {
  using Shape = decltype(sums.shape);
  require(terms.cols() == y.cols() && pairs.cols() == y.cols() &&
              products.shape == Shape{y.rows(), terms.rows() + 1} &&
              sums.shape == Shape{y.rows(), pairs.rows()},
          "sum_observed: shapes differ");
  const auto product = [](auto value, auto factor) { return value * factor; };
  const auto square = [](auto value, auto) { return value * value; };
  const auto alone = [](auto, auto factor) { return factor; };
  for (Index i = 0; i < y.rows(); i += kSummedTogether) {
    observed_sums(y, i, y.row(i), square, products, terms.rows());
    for (Index j = 0; j < terms.rows(); ++j)
      observed_sums(y, i, terms.row(j), product, products, j);
    for (Index j = 0; j < pairs.rows(); ++j) observed_sums(y, i, pairs.row(j), alone, sums, j);
  }
}

}  // namespace factorkit
