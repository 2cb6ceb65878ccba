#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/imputation/kernels.hpp"
#include "kernels/transforms.hpp"

namespace factorkit {
namespace {

constexpr Index kFewLevels = 20;
constexpr double kMassPoint = 0.05;  // the least share of a period that is tied there

bool is_observed(double value) { return !std::isnan(value); }

// Far quicker than a sort, and rules out most columns: ties would crowd one bin of a histogram.
bool may_have_mass_point(const double* ranks, Index count) {
  constexpr int kBins = 256, kBlock = 256;
  std::int32_t bins[kBins + 1] = {}, places[kBlock];
  for (Index first = 0; first < count; first += kBlock) {
    // In a loop of their own the places become vectors, with no branch on a gap to mispredict.
    const Index size = std::min<Index>(kBlock, count - first);
    for (Index i = 0; i < size; ++i) {
      const double place = (ranks[first + i] + 0.5) * (kBins - 1);
      // With the operands in this order, NaN lands in the last bin.
      places[i] = static_cast<std::int32_t>(std::max(0.0, std::min(1.0 * kBins, place)));
    }
    for (Index i = 0; i < size; ++i) ++bins[places[i]];
  }
  return *std::max_element(bins, bins + kBins) > 1 + kMassPoint * (count - bins[kBins]);
}

// The quantile function of one period's values, which is flat along a run of ties.
class Quantiles {
 public:
  // Describes these values from now on. At least one is observed.
  void assign(const double* values, Index total) {
    order_.resize(total), values_.resize(total);
    order_rows({values, {1, total}}, {order_.data(), {1, total}});
    double* const ascending = values_.data();
    for (Index i = 0; i < total; ++i) ascending[i] = values[order_[i]];
    const Index count = count_ =
        std::partition_point(ascending, ascending + total, is_observed) - ascending;
    Index levels = 1;
    for (Index i = 1; i < count; ++i) levels += ascending[i] != ascending[i - 1];
    const bool whole =
        std::all_of(ascending, ascending + count, [](double v) { return v == std::floor(v); });
    const bool binary = whole && ascending[0] == 0 && ascending[count - 1] == 1;
    discrete_ = binary || (2 * levels <= count && (whole || levels <= kFewLevels));
  }

  void clear() { count_ = 0; }

  double at(double rank, bool ranked) const {
    if (!count_ || std::isnan(rank)) return ranked ? rank : kMissing;
    const double place = (std::clamp(rank, -0.5, 0.5) + 0.5) * (count_ - 1.0);
    const Index below = std::min(static_cast<Index>(place), std::max<Index>(count_ - 2, 0));
    const double low = values_[below], high = values_[std::min(below + 1, count_ - 1)];
    if (ranked) return low == high && is_mass_point(low) ? low : rank;
    const double share = place - below;
    if (discrete_ || low == high) return share > 0.5 ? high : low;
    return (1 - share) * low + share * high;
  }

 private:
  bool is_mass_point(double value) const {
    const auto [first, stop] = std::equal_range(values_.begin(), values_.begin() + count_, value);
    return stop - first > 1 + kMassPoint * count_;
  }

  std::vector<std::int64_t> order_;
  std::vector<double> values_;
  Index count_ = 0;
  bool discrete_ = false;
};

}  // namespace

void invert_ranks(Array1<const double> values, Array1<const std::int64_t> offsets,
                  Array1<const std::int64_t> rows, Array1<const double> ranks, bool ranked,
                  Array1<double> out) {
  require(rows.size() == ranks.size() && out.size() == ranks.size(), "invert_ranks: shapes differ");
  Quantiles quantiles;
  Index next = 0;
  for (Index period = 0; period + 1 < offsets.size(); ++period) {
    const std::int64_t start = offsets[period], stop = offsets[period + 1];
    require(0 <= start && start <= stop && stop <= values.size(), "invert_ranks: bad offsets");
    const double* const own = values.data + start;
    if (std::any_of(own, values.data + stop, is_observed)) {
      quantiles.clear();
      if (!ranked || may_have_mass_point(own, stop - start)) quantiles.assign(own, stop - start);
    }
    for (; next < ranks.size() && rows[next] < stop; ++next) {
      out[next] = quantiles.at(ranks[next], ranked);
    }
  }
  require(next == ranks.size(), "invert_ranks: a row lies beyond the periods");
}

}  // namespace factorkit
