#include "kernels/least_squares.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/normal_equations.hpp"
#include "kernels/simd.hpp"

namespace factorkit {
namespace {

using simd::dot;

constexpr Index kBlockRows = 256;       // a dozen columns of this length stay in the first cache
constexpr double kNegligible = 1e-280;  // a scaled column's square that is safe to divide by

// Reflects `Width` neighbouring columns at once, so that their sums overlap in the pipeline.
template <int Width>
void reflect(const double* tail, double head, double factor, Index rows, double* tops,
             double* columns) {
  double s0 = 0, s1 = 0, s2 = 0, s3 = 0;
#pragma omp simd reduction(+ : s0, s1, s2, s3)
  for (Index i = 0; i < rows; ++i) {
    s0 += tail[i] * columns[i];
    if constexpr (Width > 1) s1 += tail[i] * columns[kBlockRows + i];
    if constexpr (Width > 2) s2 += tail[i] * columns[2 * kBlockRows + i];
    if constexpr (Width > 3) s3 += tail[i] * columns[3 * kBlockRows + i];
  }
  double steps[4] = {s0, s1, s2, s3};
  for (int c = 0; c < Width; ++c) {
    steps[c] = factor * (steps[c] + head * tops[c]);
    tops[c] -= steps[c] * head;
  }
#pragma omp simd
  for (Index i = 0; i < rows; ++i) {
    const double value = tail[i];
    for (int c = 0; c < Width; ++c) columns[c * kBlockRows + i] -= steps[c] * value;
  }
}

// The triangle R of [x y], updated a block of rows at a time.
class Triangle {
 public:
  Triangle(Index regressors, Index responses)
      : k_(regressors),
        width_(regressors + responses),
        upper_(k_ * width_),
        leftover_(responses),
        block_(width_ * kBlockRows) {}

  double* block(Index column) { return block_.data() + column * kBlockRows; }
  double& at(Index row, Index column) { return upper_[row * width_ + column]; }
  double leftover(Index response) const { return leftover_[response]; }

  void clear() {
    std::fill(upper_.begin(), upper_.end(), 0.0);
    std::fill(leftover_.begin(), leftover_.end(), 0.0);
  }

  // Folds in the block's first `rows` rows, whose columns before `first` are zero.
  void fold(Index rows, Index first) {
    for (Index j = first; j < k_; ++j) {
      const double* tail = block(j);
      const double square = dot(tail, tail, rows), top = at(j, j);
      if (square < kNegligible) continue;
      const double norm = std::copysign(std::sqrt(top * top + square), top);
      const double head = top + norm, factor = 1 / (norm * head);
      at(j, j) = -norm;
      Index c = j + 1;
      for (; c + 4 <= width_; c += 4) reflect<4>(tail, head, factor, rows, &at(j, c), block(c));
      if (width_ - c == 3) reflect<3>(tail, head, factor, rows, &at(j, c), block(c));
      if (width_ - c == 2) reflect<2>(tail, head, factor, rows, &at(j, c), block(c));
      if (width_ - c == 1) reflect<1>(tail, head, factor, rows, &at(j, c), block(c));
    }
    for (Index c = k_; c < width_; ++c) leftover_[c - k_] += dot(block(c), block(c), rows);
  }

  double square(Index column) {
    double sum = column < k_ ? 0.0 : leftover_[column - k_];
    for (Index i = 0; i < std::min(column + 1, k_); ++i) sum += at(i, column) * at(i, column);
    return sum;
  }

  // Takes a regressor out: what its row held of later columns goes back into the triangle.
  void drop(Index j) {
    for (Index c = j + 1; c < width_; ++c) *block(c) = at(j, c);
    std::fill_n(&at(j, 0), width_, 0.0);
    fold(1, j + 1);
  }

  // Solves R b = b in place, with zeros for the regressors that were taken out.
  void solve(double* b, Index count) {
    for (Index i = count - 1; i >= 0; --i) {
      const double known = dot(&at(i, i) + 1, b + i + 1, count - i - 1);
      b[i] = at(i, i) == 0 ? 0.0 : (b[i] - known) / at(i, i);
    }
  }

 private:
  Index k_, width_;
  std::vector<double> upper_, leftover_;
  simd::Buffer<double> block_;
};

// One range of rows. `shares` are the weights over their sum, and 0 for a row that does not count.
struct Sample {
  Index rows = 0, count = 0;
  double total = 0;
  const std::int32_t* groups = nullptr;
  simd::Buffer<double> shares, group_shares;
  std::vector<Index> anchors;  // a row of each group, or -1

  void start(Index length, const double* weights, const std::int32_t* codes) {
    rows = length;
    groups = codes;
    shares.assign(rows, 1.0);
    double* share = shares.data();
    if (weights) {
      for (Index i = 0; i < length; ++i) share[i] = weights[i] > 0 ? weights[i] : 0.0;
    }
    if (codes) {
      for (Index i = 0; i < length; ++i) share[i] = codes[i] >= 0 ? share[i] : 0.0;
    }
  }

  void skip_gaps(const double* column) {
    double* share = shares.data();
    const Index length = rows;
#pragma omp simd
    for (Index i = 0; i < length; ++i) {
      const double kept = share[i];
      share[i] = column[i] == column[i] ? kept : 0.0;
    }
  }

  void finish(Index group_count) {
    double* share = shares.data();
    const Index length = rows;
    double sum = 0, counted = 0;
#pragma omp simd reduction(+ : sum, counted)
    for (Index i = 0; i < length; ++i) {
      sum += share[i];
      counted += share[i] > 0 ? 1.0 : 0.0;
    }
    total = sum;
    count = static_cast<Index>(counted);
    const double inverse = count ? 1 / sum : 0.0;
    for (Index i = 0; i < length; ++i) share[i] *= inverse;
    group_shares.assign(group_count, 0.0);
    anchors.assign(group_count, -1);
    for (Index i = 0; group_count && i < length; ++i) {
      if (!(share[i] > 0)) continue;
      const Index group = groups ? groups[i] : 0;
      require(group < group_count, "a group's code is out of range");
      if (anchors[group] < 0) anchors[group] = i;
      group_shares[group] += groups ? share[i] : 1.0;
      if (!groups) break;
    }
  }

  // Fills the group means and returns the column's mean size. Summing distances from a member
  // of the group makes the mean of a constant exact.
  double measure(const double* column, double* means) const {
    const double* share = shares.data();
    const Index length = rows, group_count = anchors.size();
    const double origin = group_count && anchors[0] >= 0 ? column[anchors[0]] : 0.0;
    double sum = 0, size = 0;
#pragma omp simd reduction(+ : sum, size)
    for (Index i = 0; i < length; ++i) {
      const double read = column[i], value = share[i] > 0 ? read : origin;
      sum += share[i] * (value - origin);
      size += share[i] * std::abs(value);
    }
    std::fill_n(means, group_count, groups ? 0.0 : sum);
    for (Index i = 0; groups && i < length; ++i) {
      if (share[i] > 0) means[groups[i]] += share[i] * (column[i] - column[anchors[groups[i]]]);
    }
    for (Index g = 0; g < group_count; ++g) {
      means[g] = anchors[g] < 0 ? kMissing : column[anchors[g]] + means[g] / group_shares[g];
    }
    return size;
  }

  // Centres, scales and weights `length` rows from `first` on.
  void load(const double* column, const double* means, double scale, const double* roots,
            Index first, Index length, double* out) const {
    column += first;
    if (groups) {
      for (Index i = 0; i < length; ++i) {
        out[i] = roots[i] > 0 ? (column[i] - means[groups[first + i]]) * (scale * roots[i]) : 0.0;
      }
      return;
    }
    const double mean = anchors.empty() ? 0.0 : means[0];
#pragma omp simd
    for (Index i = 0; i < length; ++i) {
      const double value = (column[i] - mean) * (scale * roots[i]);
      out[i] = roots[i] > 0 ? value : 0.0;
    }
  }
};

}  // namespace

void solve_least_squares(const std::vector<Array1<const double>>& x, Array2<const double> y,
                         Array1<const double> weights, Array1<const std::int32_t> groups,
                         Array1<const std::int64_t> offsets, double tolerance, double noise,
                         Array1<std::uint8_t> stop, Array1<std::int64_t> counts,
                         Array2<double> totals, Array3<double> means, Array3<double> slopes,
                         Array3<double> root, Array3<double> norms) {
  using Shape = std::array<Index, 3>;
  const Index k = static_cast<Index>(x.size()), m = y.rows(), n = y.cols(), fits = counts.size();
  const Index width = k + m, group_count = totals.cols();
  require(std::all_of(x.begin(), x.end(), [n](auto column) { return column.size() == n; }) &&
              (!weights.size() || weights.size() == n) &&
              (!groups.size() || (groups.size() == n && group_count)),
          "the columns differ in length");
  require(offsets.size() == fits + 1 && totals.rows() == fits &&
              means.shape == Shape{fits, width, group_count} && slopes.shape == Shape{fits, m, k} &&
              root.shape == Shape{fits, k, k} && norms.shape == Shape{fits, 2, m},
          "an output has the wrong shape");
  require(stop.size() == 1, "the stop flag is missing");

  const volatile std::uint8_t& stopped = stop[0];
  Triangle triangle(k, m);
  Sample sample;
  std::vector<double> scales(width), floors(k), work(k), roots(kBlockRows);
  const bool plain = m == 1 && (groups.size() || group_count <= 1);
  NormalEquations quick(plain ? k : 0, plain ? group_count : 0);
  std::vector<const double*> columns(width);
  for (Index fit = 0; fit < fits; ++fit) {
    const Index start = offsets[fit], rows = offsets[fit + 1] - start;
    require(start >= 0 && rows >= 0 && start + rows <= n, "the offsets are out of range");
    const auto column = [&](Index c) { return (c < k ? x[c].data : y.row(c - k)) + start; };
    const auto centres = [&](Index c) { return means.row(fit) + c * group_count; };
    const double* given = weights.size() ? weights.data + start : nullptr;
    const std::int32_t* codes = groups.size() ? groups.data + start : nullptr;

    for (Index c = 0; c < width; ++c) columns[c] = column(c);
    if (plain && quick.fit(columns, given, codes, rows, stopped)) {
      counts[fit] = quick.count();
      for (Index g = 0; g < group_count; ++g) {
        totals(fit, g) = quick.total(g);
        for (Index c = 0; c < width; ++c) centres(c)[g] = quick.mean(c, g);
      }
      norms(fit, 0, 0) = quick.total_norm();
      norms(fit, 1, 0) = quick.residual_norm();
      for (Index j = 0; j < k; ++j) {
        slopes(fit, 0, j) = quick.slope(j);
        for (Index c = 0; c < k; ++c) root(fit, j, c) = quick.root(j, c);
      }
      continue;
    }

    sample.start(rows, given, codes);
    for (Index c = 0; c < width; ++c) sample.skip_gaps(column(c));
    sample.finish(group_count);
    counts[fit] = sample.count;
    for (Index g = 0; g < group_count; ++g) totals(fit, g) = sample.group_shares[g] * sample.total;
    for (Index c = 0; c < width; ++c) {
      scales[c] = 1 / std::max(sample.measure(column(c), centres(c)), 1e-305);
    }

    triangle.clear();
    for (Index first = 0; first < rows; first += kBlockRows) {
      if (stopped) return;
      const Index length = std::min(kBlockRows, rows - first);
      for (Index i = 0; i < length; ++i) roots[i] = std::sqrt(sample.shares[first + i]);
      for (Index c = 0; c < width; ++c) {
        sample.load(column(c), centres(c), scales[c], roots.data(), first, length,
                    triangle.block(c));
      }
      triangle.fold(length, 0);
    }

    const double unit = std::sqrt(sample.total);
    for (Index j = 0; j < k; ++j) {
      floors[j] = std::max(tolerance * std::sqrt(triangle.square(j)), noise);
    }
    for (Index j = 0; j < k; ++j) {
      if (!(std::abs(triangle.at(j, j)) > floors[j])) triangle.drop(j);
    }
    for (Index r = 0; r < m; ++r) {
      const double scale = scales[k + r];
      norms(fit, 0, r) = std::sqrt(triangle.square(k + r)) * unit / scale;
      norms(fit, 1, r) = std::sqrt(triangle.leftover(r)) * unit / scale;
      for (Index j = 0; j < k; ++j) work[j] = triangle.at(j, k + r);
      triangle.solve(work.data(), k);
      for (Index j = 0; j < k; ++j) {
        slopes(fit, r, j) = triangle.at(j, j) == 0 ? kMissing : work[j] * scales[j] / scale;
      }
    }
    for (Index c = 0; c < k; ++c) {
      std::fill(work.begin(), work.end(), 0.0);
      work[c] = sample.count ? std::copysign(1 / unit, triangle.at(c, c)) : 0.0;
      triangle.solve(work.data(), c + 1);
      for (Index j = 0; j < k; ++j) root(fit, j, c) = work[j] * scales[j];
    }
  }
}

bool all_above(const std::vector<Array1<const double>>& columns, double floor) {
  constexpr Index kLanes = simd::kLanes<double>;
  auto low = simd::splat(kInfinity), high = simd::splat(0.0);
  for (const auto& column : columns) {
    Index i = 0;
    for (; i + kLanes <= column.size(); i += kLanes) {
      const auto value = simd::load(column.data + i);
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    for (; i < column.size(); ++i) {
      if (column[i] <= floor || column[i] == kInfinity) return false;
    }
  }
  const auto zero = simd::splat(0.0), one = simd::splat(1.0);
  return simd::sum<double>((low <= floor ? one : zero) + (high == kInfinity ? one : zero)) == 0;
}

}  // namespace factorkit
