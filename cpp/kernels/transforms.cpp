#include "kernels/transforms.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

using simd::Doubles;
constexpr Index kLanes = simd::kLanes<double>;
constexpr int kDigitBits = 11;
constexpr std::uint32_t kDigits = 1 << kDigitBits, kGapKey = kDigits * kDigits - 1;
constexpr Index kProbes = 15, kShortRow = 16 * kLanes;

using Item = std::uint64_t;  // a key above a position

std::uint32_t key_of(Item item) { return static_cast<std::uint32_t>(item >> 32); }
std::uint32_t position_of(Item item) { return static_cast<std::uint32_t>(item); }

// Keys of 22 bits that never fall as the value rises: linear near the median and logarithmic in the
// tails, so that few values share one, whatever their units or skew.
void make_keys(const double* values, Index count, Item* items) {
  double probes[kProbes];
  Index found = 0;
  // Every third of many places, and then those between if gaps leave too few.
  for (Index i = 0; i < count && found < kProbes; i += count / (3 * kProbes) + 1) {
    const double value = values[i * 3 % count];
    if (std::isfinite(value)) probes[found++] = value;
  }
  std::sort(probes, probes + found);
  const double centre = found > 0 ? probes[found / 2] : 0;
  double unit = kInfinity;
  for (Index i = 0; i < found; ++i) {
    const double distance = std::abs(probes[i] - centre);
    if (std::abs(i - found / 2) >= found / 4 && distance > 0) unit = std::min(unit, distance);
  }
  const double scale = unit > 1e-300 && unit < 1e300 ? 1 / unit : 1;
  for (Index i = 0; i < count; ++i) {
    const double z = (values[i] - centre) * scale, size = std::abs(z) + 1;
    const auto bits = simd::bit_cast<std::int64_t>(size < 4e9 ? size : 4e9);
    const std::int64_t steps = (bits >> 36) - (std::int64_t{1023} << 16);  // 5 + 16 bits
    const std::int64_t key = z == z ? kGapKey / 2 + (z < 0 ? -steps : steps) : kGapKey;
    items[i] = static_cast<Item>(key) << 32 | static_cast<Item>(i);
  }
}

// By key, in two stable passes.
void radix_sort(Item* items, Item* spare, Index count) {
  std::uint32_t low[kDigits] = {}, high[kDigits] = {};
  for (Index i = 0; i < count; ++i) {
    ++low[key_of(items[i]) % kDigits];
    ++high[key_of(items[i]) / kDigits];
  }
  for (std::uint32_t digit = 0, lows = 0, highs = 0; digit < kDigits; ++digit) {
    low[digit] = std::exchange(lows, lows + low[digit]);
    high[digit] = std::exchange(highs, highs + high[digit]);
  }
  for (Index i = 0; i < count; ++i) spare[low[key_of(items[i]) % kDigits]++] = items[i];
  for (Index i = 0; i < count; ++i) items[high[key_of(spare[i]) / kDigits]++] = spare[i];
}

void order_row(const double* value, Index count, Item* items, Item* spare, std::int64_t* order) {
  make_keys(value, count, items);
  radix_sort(items, spare, count);
  for (Index i = 0; i < count; ++i) order[i] = position_of(items[i]);
  // Only values that share a key can still be out of order.
  const auto precedes = [value](std::int64_t a, std::int64_t b) {
    return value[a] < value[b] || (value[a] == value[b] && a < b);
  };
  for (Index i = 1; i < count; ++i) {
    if (!(value[order[i]] < value[order[i - 1]])) continue;
    Index first = i - 1;
    while (first > 0 && key_of(items[first - 1]) == key_of(items[i])) --first;
    while (i + 1 < count && key_of(items[i + 1]) == key_of(items[first])) ++i;
    std::sort(order + first, order + i + 1, precedes);
  }
}

// Calls `visit` with each vector of the row, the last one padded with gaps.
template <typename Visit>
FACTORKIT_INLINE void for_vectors(const double* row, Index count, Visit visit) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) visit(simd::load(row + i), i);
  if (i == count) return;
  double rest[kLanes];
  for (Index lane = 0; lane < kLanes; ++lane)
    rest[lane] = i + lane < count ? row[i + lane] : kMissing;
  visit(simd::load(rest), i);
}

Index count_observed(const double* row, Index count) {
  Index observed = 0;
  for (Index i = 0; i < count; ++i) observed += row[i] == row[i];
  return observed;
}

// A value's place is the count of those below it, which for a short row is quicker than a sort.
void order_short_row(const double* value, Index count, std::int64_t* order) {
  double below[kShortRow];
  for_vectors(value, count, [&](Doubles each, Index start) FACTORKIT_INLINE_LAMBDA {
    Doubles found{};
    for (Index i = 0; i < count; ++i)
      found += simd::splat(value[i]) < each ? simd::splat(1.0) : Doubles{};
    simd::store(below + start, found);
  });
  const Index observed = count_observed(value, count);
  int ties[kShortRow + 1];
  std::fill_n(ties, count + 1, 0);
  for (Index i = 0; i < count; ++i) {
    const auto place = Index(below[i]) + (value[i] != value[i]) * observed;
    order[place + ties[place]++] = i;
  }
}

// Fills `found` with at least the `wanted` lowest of sign * row, and few others. The lowest value
// of each of many buckets gives a bound that so many values are sure to reach.
void lowest_values(const double* row, Index count, double sign, Index wanted,
                   std::vector<double>& found) {
  const Index buckets = simd::round_up(2 * wanted, kLanes);
  found.assign(buckets, kInfinity);
  Index at = 0;
  for_vectors(row, count, [&](Doubles values, Index) FACTORKIT_INLINE_LAMBDA {
    simd::store(&found[at], simd::min(sign * values, simd::load(&found[at])));
    at = at + kLanes == buckets ? 0 : at + kLanes;
  });
  std::nth_element(found.begin(), found.begin() + wanted - 1, found.end());
  const double bound = found[wanted - 1];
  found.clear();
  for_vectors(row, count, [&](Doubles values, Index start) FACTORKIT_INLINE_LAMBDA {
    auto lanes = simd::bits_above<double>(simd::splat(bound), sign * values);
    for (; lanes; lanes &= lanes - 1) found.push_back(sign * row[start + simd::lowest_bit(lanes)]);
  });
  if (Index(found.size()) < wanted) found.resize(wanted, bound);  // the rest tie with the bound
}

// Puts the values on either side of one quantile in their places, working from the nearer end.
void place_quantile(const double* row, Index count, Index observed, double cut, double* pool,
                    std::vector<double>& found) {
  const double place = cut * (observed - 1);
  const auto below = Index(std::floor(place)), above = Index(std::ceil(place));
  const bool rising = cut <= 0.5;
  const Index near = rising ? below : observed - 1 - above, far = near + above - below;
  const double sign = rising ? 1 : -1;
  lowest_values(row, count, sign, far + 1, found);
  std::nth_element(found.begin(), found.begin() + far, found.end());
  pool[rising ? above : below] = sign * found[far];
  if (near < far) {
    pool[rising ? below : above] = sign * *std::max_element(found.begin(), found.begin() + far);
  }
}

}  // namespace

void order_rows(Array2<const double> values, Array2<std::int64_t> order) {
  const Index count = values.cols();
  require(order.shape == values.shape, "order_rows: shapes differ");
  require(count <= std::numeric_limits<std::int32_t>::max(), "order_rows: rows too long");
  std::vector<std::uint64_t> items(2 * count);
  for (Index row = 0; row < values.rows(); ++row) {
    if (count <= kShortRow) {
      order_short_row(values.row(row), count, order.row(row));
    } else {
      order_row(values.row(row), count, items.data(), items.data() + count, order.row(row));
    }
  }
}

void centre_ranks(Array2<const double> values, Array2<const std::int64_t> order,
                  Array2<double> ranks) {
  require(order.shape == values.shape && ranks.shape == values.shape,
          "centre_ranks: shapes differ");
  const Index count = values.cols();
  for (Index column = 0; column < values.rows(); ++column) {
    const double* value = values.row(column);
    const std::int64_t* sorted = order.row(column);
    double* rank = ranks.row(column);
    Index observed = count;
    while (observed > 0 && std::isnan(value[sorted[observed - 1]])) {
      rank[sorted[--observed]] = kMissing;
    }
    for (Index first = 0, last = 0; first < observed; first = ++last) {
      while (last + 1 < observed && value[sorted[last + 1]] == value[sorted[first]]) ++last;
      const double centred = observed > 1 ? (first + last) / (2.0 * (observed - 1)) - 0.5 : 0.0;
      for (Index i = first; i <= last; ++i) rank[sorted[i]] = centred;
    }
  }
}

void order_tails(Array2<const double> values, double lower, double upper, Array2<double> pool,
                 Array1<std::int64_t> counts) {
  require(pool.shape == values.shape && counts.size() == values.rows(),
          "order_tails: shapes differ");
  require(0 <= lower && lower <= upper && upper <= 1, "order_tails: cuts out of range");
  std::vector<double> found;
  for (Index row = 0; row < values.rows(); ++row) {
    counts[row] = count_observed(values.row(row), values.cols());
    if (values.cols() <= kShortRow / 2) {  // quicker to order whole
      std::int64_t order[kShortRow];
      order_short_row(values.row(row), values.cols(), order);
      for (Index i = 0; i < values.cols(); ++i) pool(row, i) = values(row, order[i]);
    } else if (counts[row] > 0) {
      for (const double cut : {lower, upper}) {
        place_quantile(values.row(row), values.cols(), counts[row], cut, pool.row(row), found);
      }
    }
  }
}

void clip_rows(Array2<const double> values, Array2<const double> limits, Array2<double> out) {
  require(out.shape == values.shape && limits.rows() == values.rows() && limits.cols() == 2,
          "clip_rows: shapes differ");
  const Index count = values.cols();
  for (Index row = 0; row < values.rows(); ++row) {
    const double low = limits.row(row)[0], high = limits.row(row)[1];
    const double* value = values.row(row);
    double* clipped = out.row(row);
    for (Index i = 0; i < count; ++i) clipped[i] = std::min(std::max(value[i], low), high);
  }
}

void standardize_rows(Array2<const double> values, Array2<double> scores) {
  require(scores.shape == values.shape, "standardize_rows: shapes differ");
  const Index count = values.cols();
  for (Index row = 0; row < values.rows(); ++row) {
    const double* value = values.row(row);
    Doubles lows = simd::splat(kInfinity), highs = -lows, sums{}, squares{};
    for_vectors(value, count, [&](Doubles each, Index) FACTORKIT_INLINE_LAMBDA {
      lows = simd::min(each, lows);
      highs = simd::max(each, highs);
    });
    // Shifting and scaling first makes a constant exactly 0 and keeps squares in range.
    const auto least = [](Doubles a, Doubles b) { return simd::min(a, b); };
    const double low = simd::reduce<double>(lows, least) / 2;
    const double span = -simd::reduce<double>(-highs, least) / 2 - low;
    const double scale = 1 / std::max(span, std::numeric_limits<double>::min());
    const auto scaled = [&](auto each) { return (each * 0.5 - low) * scale; };
    for_vectors(value, count, [&](Doubles each, Index) FACTORKIT_INLINE_LAMBDA {
      sums += each == each ? scaled(each) : Doubles{};
    });
    const Index observed = count_observed(value, count);
    const double mean = simd::sum<double>(sums) / std::max<Index>(observed, 1);
    for_vectors(value, count, [&](Doubles each, Index) FACTORKIT_INLINE_LAMBDA {
      const Doubles centred = each == each ? scaled(each) - mean : Doubles{};
      squares += centred * centred;
    });
    const double variance = simd::sum<double>(squares) / std::max<Index>(observed - 1, 1);
    const double unit = variance > 0 ? 1 / std::sqrt(variance) : 0;
    double* score = scores.row(row);
    for (Index i = 0; i < count; ++i) score[i] = (scaled(value[i]) - mean) * unit;
  }
}

}  // namespace factorkit
