// Least squares in one pass, for the fits that are conditioned well enough to lose nothing by it.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit {

// Cholesky on the cross-products of [1 x y], measured from a row of the data. Squaring doubles the
// digits that collinearity costs, so `fit` declines wherever more than three would go.
class NormalEquations {
 public:
  // Columns are centred within each of `group_count` groups, of which there may be none.
  NormalEquations(Index regressors, Index group_count)
      : k_(regressors),
        group_count_(group_count),
        stride_((regressors + 2 + kTile - 1) / kTile * kTile),
        origins_(k_ + 1),
        squares_(k_ + 1),
        gram_(stride_ * stride_),
        sums_((k_ + 2) * group_count),
        means_(group_count),
        inverse_((k_ + 1) * (k_ + 1)),
        block_(stride_ * kPitch, 0.0) {}

  // `columns` are the regressors and then the response; `weights` and `groups` may be null.
  bool fit(const std::vector<const double*>& columns, const double* weights,
           const std::int32_t* groups, Index rows, const volatile std::uint8_t& stopped) {
    const auto counts = [&](Index i) {
      return (!weights || weights[i] > 0) && (!groups || groups[i] >= 0) &&
             std::all_of(columns.begin(), columns.end(), [i](auto c) { return c[i] == c[i]; });
    };
    Index anchor = 0;
    while (anchor < rows && !counts(anchor)) ++anchor;
    if (rows - anchor <= k_ + 1) return false;
    for (Index c = 0; c <= k_; ++c) origins_[c] = group_count_ ? columns[c][anchor] : 0.0;
    std::fill(gram_.begin(), gram_.end(), 0.0);
    std::fill(sums_.begin(), sums_.end(), 0.0);
    count_ = 0;
    for (Index first = anchor; first < rows; first += kRows) {
      if (stopped) return false;
      const Index length = std::min(kRows, rows - first);
      load(columns, weights, groups, first, length, std::min(kRows, rows - first - length));
      if (groups) add_to_groups(groups + first, length);
      for (Index a = 0; a < stride_; a += kTile) {
        add_tile<true, kTile>(a, a, length);
        for (Index b = a + kTile; b < k_ + 2; b += kTile) {
          if (b + 2 < k_ + 2) {
            add_tile<false, kTile>(a, b, length);
          } else {
            add_tile<false, 2>(a, b, length);
          }
        }
      }
    }
    for (Index c = 0; c < k_; ++c) {
      if (gram(c + 1, c + 1) != 0) continue;  // a constant, unless its squares underflowed
      for (Index i = anchor; i < rows; ++i) {
        if (columns[c][i] != origins_[c] && counts(i)) return false;
      }
    }
    if (group_count_ && !groups) std::copy_n(gram_.begin(), k_ + 2, sums_.begin());
    return factor() && invert();
  }

  Index count() const { return static_cast<Index>(count_); }
  double total(Index group) const { return sums_[group]; }
  double mean(Index c, Index group) const {
    if (total(group) == 0) return kMissing;
    return origins_[c] + sums_[(c + 1) * group_count_ + group] / total(group);
  }
  double total_norm() const { return total_norm_; }
  double residual_norm() const { return gram_[(k_ + 1) * stride_ + k_ + 1]; }
  double root(Index i, Index j) const { return inverse_[i * (k_ + 1) + j]; }
  double slope(Index j) const {
    return root(j, j) == 0 ? kMissing : -root(j, k_) * residual_norm();
  }

 private:
  static constexpr Index kRows = 256, kTile = 4, kLanes = simd::kLanes<double>;
  static constexpr Index kPitch = kRows + 8;  // or the columns would share a few cache sets
  static constexpr double kMostInflation = 1e3, kSmallest = 1e-200, kLargest = 1e200;
  static constexpr double kLeastSpread = 1e-10;  // of a column's size, well above rounding noise

  double total() const { return gram_[0]; }
  double& gram(Index a, Index b) { return gram_[a * stride_ + b]; }
  double* block(Index c) { return block_.data() + c * kPitch; }

  // Fills the block with the roots of the weights, 0 for a row with a gap, and with the columns
  // less their origins times those. Meanwhile it fetches the rows that lie `ahead` further on.
  FACTORKIT_HOT void load(const std::vector<const double*>& columns, const double* weights,
                          const std::int32_t* groups, Index first, Index length, Index ahead) {
    double* roots = block(0);
    std::fill_n(roots, length, 1.0);
    for (Index i = 0; weights && i < length; ++i) {
      roots[i] = weights[first + i] > 0 ? std::sqrt(weights[first + i]) : 0.0;
    }
    for (Index i = 0; groups && i < length; ++i) roots[i] = groups[first + i] < 0 ? 0.0 : roots[i];
    const Index whole = length - length % kLanes, padded = simd::round_up(length, kLanes);
    std::fill(roots + length, roots + padded, 0.0);
    simd::Doubles flaws{};  // NaN if any value is
    for (Index c = 0; c <= k_; ++c) {
      const double *column = columns[c] + first, origin = origins_[c];
      double* out = block(c + 1);
      simd::Doubles sums[2] = {};
      for (Index i = 0; i < whole; i += kLanes) {
        simd::prefetch(column + ahead + i);
        const auto value = simd::load(column + i) - origin;
        simd::store(out + i, value);
        sums[0] = std::exchange(sums[1], sums[0] + value);
      }
      for (Index i = whole; i < padded; ++i) out[i] = i < length ? column[i] - origin : 0.0;
      flaws += sums[0] + sums[1] + (whole < padded ? simd::load(out + whole) : simd::Doubles{});
    }
    if (weights || groups || std::isnan(simd::sum<double>(flaws))) return weigh(padded);
    count_ += static_cast<double>(length);
  }

  void weigh(Index padded) {
    simd::Doubles counted{};
    const Index end = k_ + 2;
    for (double *rows = block(0), *stop = rows + padded; rows < stop; rows += kLanes) {
      auto root = simd::load(rows);
      for (Index c = 1; c < end; ++c) {
        const auto value = simd::load(rows + c * kPitch);
        root = value == value ? root : simd::Doubles{};
      }
      simd::store(rows, root);
      counted += root > 0.0 ? simd::splat(1.0) : simd::Doubles{};
      for (Index c = 1; c < end; ++c) {
        double* values = rows + c * kPitch;
        simd::store(values, root > 0.0 ? simd::load(values) * root : simd::Doubles{});
      }
    }
    count_ += simd::sum<double>(counted);
  }

  void add_to_groups(const std::int32_t* groups, Index length) {
    const double* roots = block(0);
    const Index end = k_ + 2, count = group_count_;
    for (Index i = 0; i < length; ++i) {
      if (!(roots[i] > 0)) continue;
      require(groups[i] < count, "a group's code is out of range");
      double* sums = sums_.data() + groups[i];
      const double root = roots[i];
      for (Index c = 0; c < end; ++c) sums[c * count] += root * roots[c * kPitch + i];
    }
  }

  template <bool Diagonal, Index Width>
  FACTORKIT_HOT void add_tile(Index a, Index b, Index length) {
    simd::Vector<double> sums[kTile][Width] = {};
    const double *left = block(a), *right = block(b);
    for (Index i = 0; i < length; i += kLanes) {
      FACTORKIT_UNROLL
      for (Index p = 0; p < kTile; ++p) {
        const auto value = simd::load(left + p * kPitch + i);
        FACTORKIT_UNROLL
        for (Index q = 0; q < Width; ++q) {
          if (!Diagonal || p <= q) sums[p][q] += value * simd::load(right + q * kPitch + i);
        }
      }
    }
    FACTORKIT_UNROLL
    for (Index p = 0; p < kTile; ++p) {
      FACTORKIT_UNROLL
      for (Index q = 0; q < Width; ++q) {
        if (!Diagonal || p <= q) gram(a + p, b + q) += simd::sum<double>(sums[p][q]);
      }
    }
  }

  // Leaves R in the upper triangle, from the second row on, with a row of zeros for a constant.
  bool factor() {
    const Index end = k_ + 2;
    if (!(total() > kSmallest && total() < kLargest)) return false;
    for (Index a = 1; a < end; ++a) {
      const double square = squares_[a - 1] = gram(a, a);
      if (!(square < kLargest && (square > kSmallest || (square == 0 && a <= k_)))) return false;
      const auto sums = [&](Index c) { return sums_.data() + c * group_count_; };
      for (Index g = 0; g < group_count_; ++g) means_[g] = total(g) > 0 ? sums(a)[g] / total(g) : 0;
      for (Index b = a; b < end; ++b) gram(a, b) -= simd::dot(means_.data(), sums(b), group_count_);
    }
    total_norm_ = std::sqrt(gram(end - 1, end - 1));
    for (Index a = 1; a < end; ++a) {
      if (squares_[a - 1] == 0) continue;
      const double pivot = std::sqrt(gram(a, a));
      if (!(pivot > kLeastSpread * std::abs(origins_[a - 1]) * std::sqrt(total()))) return false;
      for (Index b = a; b < end; ++b) gram(a, b) /= pivot;
      for (Index b = a + 1; b < end; ++b) {
        const double share = gram(a, b), *row = &gram(a, 0);
        double* later = &gram(b, 0);
        for (Index c = b; c < end; ++c) later[c] -= share * row[c];
      }
    }
    return true;
  }

  // Inverts R a row at a time. A row's square is that column's variance inflation.
  bool invert() {
    const Index size = k_ + 1;
    std::fill(inverse_.begin(), inverse_.end(), 0.0);
    for (Index i = k_; i >= 0; --i) {
      if (squares_[i] == 0) continue;
      double* row = inverse_.data() + i * size;
      row[i] = 1;
      for (Index j = i + 1; j < size; ++j) {
        const double share = gram(i + 1, j + 1), *below = inverse_.data() + j * size;
        for (Index c = j; c < size; ++c) row[c] -= share * below[c];
      }
      double inflation = 0;
      for (Index c = i; c < size; ++c) {
        row[c] /= gram(i + 1, i + 1);
        inflation += row[c] * row[c] * squares_[i];
      }
      if (!(inflation < kMostInflation)) return false;
    }
    return true;
  }

  Index k_, group_count_, stride_;
  double count_ = 0, total_norm_ = 0;
  std::vector<double> origins_, squares_, gram_;
  std::vector<double> sums_, means_;  // by group: of [1 x y], and of the column being centred
  std::vector<double> inverse_;
  simd::Buffer<double> block_;
};

}  // namespace factorkit
