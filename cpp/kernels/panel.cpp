#include "kernels/panel.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

// Where each code's rows begin once sorted, with the total last.
std::vector<std::int64_t> bucket_starts(Array1<const std::int32_t> codes, Index code_count) {
  std::vector<std::int64_t> starts(code_count + 1, 0);
  const Index count = codes.size();
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && codes[end] == codes[begin]) ++end;
    require(codes[begin] >= 0 && codes[begin] < code_count, "code out of range");
    starts[codes[begin] + 1] += end - begin;
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

// For rows that are already in order of period: each period's entities are marked in a bitmap and
// read back in order, all within the cache. Returns false at the first repeated key.
bool sort_within_periods(Array1<const std::int32_t> entities, Index entity_count,
                         Array1<std::int64_t> offsets, Array1<std::int32_t> order,
                         Array1<std::int32_t> sorted_entities) {
  std::vector<std::uint64_t> present(entity_count / 64 + 1, 0);
  std::vector<std::int32_t> row_of(entity_count);
  for (Index period = 0; period + 1 < offsets.size(); ++period) {
    Index slot = offsets[period];
    const Index end = offsets[period + 1];
    for (Index row = slot; row < end; ++row) {
      const std::int32_t entity = entities[row];
      require(entity >= 0 && entity < entity_count, "code out of range");
      present[entity >> 6] |= std::uint64_t{1} << (entity & 63);
      row_of[entity] = static_cast<std::int32_t>(row);
    }
    for (std::size_t block = 0; block < present.size(); ++block) {
      for (std::uint64_t word = std::exchange(present[block], 0); word; word &= word - 1) {
        const auto entity = static_cast<std::int32_t>(64 * block + simd::lowest_bit(word));
        order[slot] = row_of[entity];
        sorted_entities[slot++] = entity;
      }
    }
    if (slot != end) return false;
  }
  return true;
}

// Open addressing over the codes of values that are kept in `distinct`.
class Dictionary {
 public:
  explicit Dictionary(std::int64_t* distinct) : distinct_(distinct), slots_(1 << kFirstBits, -1) {}

  std::int32_t size() const { return size_; }

  std::int32_t code_of(std::int64_t value) {
    std::int32_t& slot = slot_of(value);
    if (slot >= 0) return slot;
    distinct_[slot = size_++] = value;
    if (4 * std::size_t(size_) > slots_.size()) {
      slots_.assign(2 * slots_.size(), -1);
      --shift_;
      for (std::int32_t code = 0; code < size_; ++code) slot_of(distinct_[code]) = code;
    }
    return size_ - 1;
  }

 private:
  static constexpr int kFirstBits = 10;
  static constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

  std::int32_t& slot_of(std::int64_t value) {
    const std::uint64_t mixed = std::uint64_t(value) * kGoldenRatio;
    std::size_t at = (mixed ^ mixed >> 32) * kGoldenRatio >> shift_;
    while (slots_[at] >= 0 && distinct_[slots_[at]] != value) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  std::int64_t* distinct_;
  std::vector<std::int32_t> slots_;
  std::int32_t size_ = 0;
  int shift_ = 64 - kFirstBits;
};

bool in_order(const std::int32_t* periods, const std::int32_t* entities, Index count) {
  constexpr Index kStretch = 4096;  // checked without a branch
  for (Index start = 1; start < count; start += kStretch) {
    int falls = 0;
    for (Index i = start, stop = std::min(start + kStretch, count); i < stop; ++i) {
      falls |= (periods[i] < periods[i - 1]) |
               ((periods[i] == periods[i - 1]) & (entities[i] <= entities[i - 1]));
    }
    if (falls) return false;
  }
  return true;
}

// As they do where the input is in order of firm. Judged by a few in the middle.
bool lie_apart(Array1<const std::int32_t> rows) {
  constexpr Index kSampled = 16, kRowsPerLine = 8;
  Index jumps = 0;
  for (Index at = rows.size() / 2, stop = std::min(at + kSampled, rows.size() - 1); at < stop;
       ++at) {
    jumps += std::abs(Index{rows[at + 1]} - rows[at]) > kRowsPerLine;
  }
  return 2 * jumps > kSampled;
}

template <typename Value>
void take(Array1<const Value> values, Array1<const std::int32_t> rows, Array1<double> out) {
  require(rows.size() == out.size(), "take_rows: shapes differ");
  constexpr Index kAhead = 256, kCachedRows = 1 << 19;
  const auto available = static_cast<std::uint64_t>(values.size());
  const auto copy = [=](Index i) {
    out[i] = static_cast<std::uint64_t>(rows[i]) < available ? values[rows[i]] : kMissing;
  };
  const Index count = rows.size();
  Index i = 0;
  if (values.size() > kCachedRows && lie_apart(rows)) {
    for (; i + kAhead < count; ++i) {
      simd::prefetch<2>(values.data + std::max(rows[i + kAhead], 0));
      copy(i);
    }
  }
  for (; i < count; ++i) copy(i);
}

template <typename Value>
void put(Array1<const double> values, Array1<const std::int32_t> rows, Array1<Value> out) {
  require(rows.size() == values.size(), "put_rows: shapes differ");
  const auto available = static_cast<std::uint64_t>(out.size());
  for (Index i = 0, count = rows.size(); i < count; ++i) {
    if (static_cast<std::uint64_t>(rows[i]) < available) out[rows[i]] = Value(values[i]);
  }
}

}  // namespace

Index factorize(Array1<const std::int64_t> values, Array1<std::int32_t> codes,
                Array1<std::int64_t> distinct) {
  const Index count = values.size();
  require(codes.size() == count && distinct.size() == count, "factorize: shapes differ");
  Dictionary dictionary(distinct.data);
  constexpr Index kStretch = 16;
  const auto stretch_is = [&](Index at, auto expected) {
    std::int64_t differs = 0;
    for (Index k = 0; k < kStretch; ++k) differs |= values[at + k] ^ expected(k);
    return !differs;
  };
  // In sorted files a key either repeats or goes on to the one that followed it before.
  std::int32_t code = count ? dictionary.code_of(values[0]) : 0;
  for (Index i = 0; i < count;) {
    const Index stop = std::min(i + kStretch, count);
    const bool whole = stop - i == kStretch;
    for (const Index ahead : {512, 520}) simd::prefetch(values.data + std::min(i + ahead, count));
    if (whole && stretch_is(i, [&](Index) { return distinct[code]; })) {
      for (Index k = 0; k < kStretch; ++k) codes[i + k] = code;
    } else if (whole && code + kStretch < dictionary.size() &&
               stretch_is(i, [&](Index k) { return distinct[code + 1 + k]; })) {
      for (std::int32_t k = 0; k < kStretch; ++k) codes[i + k] = code + 1 + k;
      code += kStretch;
    } else {
      for (Index at = i; at < stop; ++at) codes[at] = code = dictionary.code_of(values[at]);
    }
    i = stop;
  }
  return dictionary.size();
}

void recode(Array1<const std::int32_t> lookup, Array1<std::int32_t> codes) {
  const auto available = static_cast<std::uint64_t>(lookup.size());
  for (Index i = 0, count = codes.size(); i < count; ++i) {
    codes[i] = static_cast<std::uint64_t>(codes[i]) < available ? lookup[codes[i]] : -1;
  }
}

Index sort_rows(Array1<const std::int32_t> periods, Array1<const std::int32_t> entities,
                Index entity_count, Array1<std::int32_t> order, Array1<std::int64_t> offsets,
                Array1<std::int32_t> sorted_entities) {
  const Index count = periods.size(), period_count = offsets.size() - 1;
  require(entities.size() == count && order.size() == count && sorted_entities.size() == count &&
              period_count >= 0,
          "sort_rows: shapes differ");
  if (in_order(periods.data, entities.data, count)) {
    for (Index period = 0; period <= period_count; ++period) {
      offsets[period] = std::lower_bound(periods.data, periods.data + count, period) - periods.data;
    }
    require(offsets[0] == 0 && offsets[period_count] == count, "code out of range");
    std::iota(order.data, order.data + count, 0);
    std::copy_n(entities.data, count, sorted_entities.data);
    return 0;
  }
  const auto period_starts = bucket_starts(periods, period_count);
  std::copy(period_starts.begin(), period_starts.end(), offsets.data);

  if (entity_count / 64 * period_count <= count &&
      std::is_sorted(periods.data, periods.data + count) &&
      sort_within_periods(entities, entity_count, offsets, order, sorted_entities)) {
    return 0;
  }

  // Distributes rows over periods, and returns the repeats, or -1 if entities came out of order.
  const auto distribute = [&](auto row_at) -> Index {
    auto next = period_starts;
    std::vector<std::int32_t> latest(period_count, -1);
    Index repeats = 0;
    for (Index i = 0; i < count; ++i) {
      const std::int32_t row = row_at(i), period = periods[row], entity = entities[row];
      if (entity < latest[period]) return -1;
      repeats += entity == latest[period];
      latest[period] = entity;
      const std::int64_t slot = next[period]++;
      const Index next_line = std::min<Index>(slot + 16, count);
      simd::prefetch(order.data + next_line);
      simd::prefetch(sorted_entities.data + next_line);
      order[slot] = row;
      sorted_entities[slot] = entity;
    }
    return repeats;
  };
  // Files sorted by date and firm, or by firm and date, need only this one pass.
  const Index repeats = distribute([](Index i) { return static_cast<std::int32_t>(i); });
  if (repeats >= 0) return repeats;

  auto next = bucket_starts(entities, entity_count);
  std::vector<std::int32_t> by_entity(count);
  for (Index i = 0; i < count; ++i) by_entity[next[entities[i]]++] = static_cast<std::int32_t>(i);
  return distribute([&](Index i) { return by_entity[i]; });
}

void match_rows(Array1<const std::int64_t> offsets, Array1<const std::int32_t> entities,
                Array1<const std::int64_t> partners, Array1<std::int32_t> rows) {
  require(offsets.size() == partners.size() + 1 && rows.size() == entities.size(),
          "match_rows: shapes differ");
  std::vector<std::int32_t> row_of;  // by entity: its row in the latest partner that has one
  for (Index period = 0; period < partners.size(); ++period) {
    const Index partner = partners[period], start = offsets[period], stop = offsets[period + 1];
    const Index first = partner < 0 ? 0 : offsets[partner];
    const Index count = partner < 0 ? 0 : offsets[partner + 1] - first;
    for (const Index end : {stop, first + count}) {
      if (end > 0 && entities[end - 1] >= Index(row_of.size())) {
        row_of.resize(Index{entities[end - 1]} + 1, -1);
      }
    }
    for (Index row = first; row < first + count; ++row) row_of[entities[row]] = std::int32_t(row);
    for (Index row = start; row < stop; ++row) {
      const std::int32_t found = row_of[entities[row]];
      rows[row] = found | -(std::uint64_t(found - first) >= std::uint64_t(count));  // or else -1
    }
  }
}

void count_own_days(Array1<const std::int64_t> offsets, Array1<const std::int32_t> entities,
                    Array1<const std::int32_t> markets, Array2<const bool> closed,
                    Array2<const std::int64_t> open_days, Array1<std::int64_t> own) {
  require(open_days.shape == closed.shape && offsets.size() == closed.cols() + 1 &&
              own.size() == entities.size(),
          "count_own_days: shapes differ");
  std::vector<std::int32_t> extra(markets.size());
  for (Index period = 0; period < closed.cols(); ++period) {
    for (Index row = offsets[period], stop = offsets[period + 1]; row < stop; ++row) {
      const std::int32_t entity = entities[row], market = markets[entity];
      own[row] = open_days(market, period) + (extra[entity] += closed(market, period));
    }
  }
}

void match_ordinals(Array1<const std::int64_t> ordinals, Array1<const std::int32_t> entities,
                    Index entity_count, Index lag, Array1<std::int32_t> rows) {
  const Index count = rows.size();
  require(ordinals.size() == count && entities.size() == count, "match_ordinals: shapes differ");
  std::vector<std::int32_t> following(count), trailing(entity_count, -1);
  for (Index row = count; row-- > 0;) {
    require(entities[row] >= 0 && entities[row] < entity_count, "code out of range");
    following[row] = std::exchange(trailing[entities[row]], std::int32_t(row));
  }
  for (Index row = 0; row < count; ++row) {
    const std::int64_t wanted = ordinals[row] - lag;
    std::int32_t& other = trailing[entities[row]];
    while (other >= 0 && ordinals[other] < wanted) other = following[other];
    rows[row] = other >= 0 && ordinals[other] == wanted ? other : -1;
  }
}

void unsort_rows(Array1<const std::int32_t> order, Array1<const std::int32_t> rows,
                 Array1<std::int32_t> out) {
  const Index count = order.size();
  require(rows.size() == count && out.size() == count, "unsort_rows: shapes differ");
  for (Index i = 0; i < count; ++i) {
    require(order[i] >= 0 && order[i] < count && rows[i] < count, "row out of range");
    out[order[i]] = order[std::max(rows[i], 0)] | -(rows[i] < 0);  // -1 without a branch
  }
}

void take_rows(Array1<const double> values, Array1<const std::int32_t> rows, Array1<double> out) {
  take(values, rows, out);
}

void take_single_rows(Array1<const float> values, Array1<const std::int32_t> rows,
                      Array1<double> out) {
  take(values, rows, out);
}

void put_rows(Array1<const double> values, Array1<const std::int32_t> rows, Array1<double> out) {
  put(values, rows, out);
}

void put_single_rows(Array1<const double> values, Array1<const std::int32_t> rows,
                     Array1<float> out) {
  put(values, rows, out);
}

void fold_groups(Array1<const double> values, Array1<const std::int32_t> groups, Index how,
                 Array1<double> out, Array1<std::int64_t> counts) {
  require(groups.size() == values.size() && counts.size() == out.size(),
          "fold_groups: shapes differ");
  const auto fold = [&](auto step) {
    for (Index i = 0; i < values.size(); ++i) {
      if (std::isnan(values[i])) continue;
      const std::int32_t group = groups[i];
      require(group >= 0 && group < out.size(), "code out of range");
      out[group] = counts[group]++ ? step(out[group], values[i]) : values[i];
    }
  };
  if (how == 0) fold([](double held, double next) { return held + next; });
  if (how == 1) fold([](double held, double next) { return held + next + held * next; });
  if (how == 2) fold([](double held, double next) { return std::min(held, next); });
  if (how == 3) fold([](double held, double next) { return std::max(held, next); });
  if (how == 4) fold([](double held, double) { return held; });
  if (how == 5) fold([](double, double next) { return next; });
}

}  // namespace factorkit
