#include "kernels/portfolios.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

void require_ranges(Array2<const std::int64_t> ranges, Index periods, Index rows) {
  require(ranges.rows() == periods && ranges.cols() == 2, "hold_portfolios: shapes differ");
  for (Index t = 0; t < periods; ++t) {
    require(0 <= ranges(t, 0) && ranges(t, 0) <= ranges(t, 1) && ranges(t, 1) <= rows,
            "hold_portfolios: a period lies outside the rows");
  }
}

// Whether every code is from `low` up to, but not including, `high`.
bool all_within(Array1<const std::int32_t> codes, std::int32_t low, Index high) {
  const Index count = codes.size();
  std::int32_t least = low, largest = low;
  for (Index i = 0; i < count; ++i) {
    least = std::min(least, codes[i]);
    largest = std::max(largest, codes[i]);
  }
  return count == 0 || (least == low && largest < high);
}

// Which rows each period has: its own, and then those that stand in for its closed markets.
struct Listings {
  Array2<const std::int64_t> own, waiting;
  Array1<const std::int32_t> waiting_rows, entities;

  Index count(Index t) const { return own(t, 1) - own(t, 0) + waiting(t, 1) - waiting(t, 0); }

  template <class Visit>
  void each_row(Index t, Visit visit) const {
    for (Index row = own(t, 0), stop = own(t, 1); row < stop; ++row) visit(std::int32_t(row));
    for (Index i = waiting(t, 0), stop = waiting(t, 1); i < stop; ++i) visit(waiting_rows[i]);
  }
};

// Finds stocks among the rows of one period.
class Directory {
 public:
  Directory(const Listings& listings, Index entity_count)
      : listings_(listings), entries_(entity_count) {}

  void turn_to(Index period) {
    const auto now = static_cast<std::int32_t>(period);
    if (std::exchange(period_, now) == now) return;
    Entry* entries = entries_.data();
    const std::int32_t* entities = listings_.entities.data;
    listings_.each_row(period, [=](std::int32_t row) { entries[entities[row]] = {now, row}; });
  }

  // -1 if it has none.
  std::int32_t row_of(std::int32_t entity) const {
    return entries_[entity].period == period_ ? entries_[entity].row : -1;
  }

 private:
  struct Entry {
    std::int32_t period = -1, row = -1;
  };
  const Listings& listings_;
  std::vector<Entry> entries_;
  std::int32_t period_ = -1;
};

struct Market {
  const Listings& listings;
  Array1<const std::int32_t> bins;
  std::int32_t skipped;
  Array1<const double> returns, weights;
  Index width;
  Directory earning, weighing;

  bool is_held(Index row) const { return (bins[row] == 0) | (bins[row] > skipped); }
};

// Writes the rows from `start` to `stop` that are held, and gives the end of those. Bins fall at
// random, so they are found as bits instead of by a branch.
std::int32_t* held_rows(const Market& market, Index start, Index stop, std::int32_t* rows) {
  constexpr Index kLanes = simd::kLanes<std::int32_t>;
  const auto above = [](simd::Ints bins, std::int32_t limit) {
    return simd::bits_above<std::int32_t>(bins, simd::splat(limit));
  };
  for (; start + 64 <= stop; start += 64) {
    std::uint64_t held = 0;
    for (Index lane = 0; lane < 64; lane += kLanes) {
      const simd::Ints bins = simd::load(market.bins.data + start + lane);
      held |= (above(bins, market.skipped) | (above(bins, -1) & ~above(bins, 0))) << lane;
    }
    for (; held; held &= held - 1) *rows++ = std::int32_t(start + simd::lowest_bit(held));
  }
  for (; start < stop; ++start) {
    *rows = std::int32_t(start);
    rows += market.is_held(start);
  }
  return rows;
}

// Where a stock was last held, and its share of that portfolio after the period's returns.
struct Position {
  double share = 0;
  std::int32_t portfolio = -1, period = -2;
};

struct Totals {
  double weight_with_return = 0, gain = 0, weight = 0, carried = 0;
  std::int64_t with_return = 0, missing = 0;
  double earned = kMissing, per_weight = 0, per_final_weight = 0;
};

// One set of portfolios, carried from period to period. The members describe the latest period.
struct Cohort {
  explicit Cohort(Index entity_count) : positions(entity_count) {}

  // Takes the stocks that were sorted into a portfolio in period `formed`.
  void gather(Market& market, Index t, Index formed, Index weighed) {
    count = 0;
    if (formed < 0) return;
    const Listings& listings = market.listings;
    if (const std::size_t most = listings.count(formed) + 1; most > rows.size()) {
      for (auto* each : {&rows, &entity_room, &slots}) each->resize(most);
      for (auto* each : {&size_room, &gain_room}) each->resize(most);
    }
    // Where most rows are held, reading them all in place is quicker than picking some.
    const Index first = listings.own(formed, 0), last = listings.own(formed, 1);
    const bool in_place = market.skipped == 0 && listings.count(formed) == last - first;
    std::int32_t *row = rows.data(), *slot = slots.data();
    const Index own = in_place ? last - first : held_rows(market, first, last, row) - row;
    count = own;
    for (Index i = listings.waiting(formed, 0); i < listings.waiting(formed, 1); ++i) {
      if (market.is_held(listings.waiting_rows[i])) row[count++] = listings.waiting_rows[i];
    }
    const Index held = count;
    const auto pick = [&](auto values, auto* room) -> decltype(values.data) {
      if (in_place) return values.data + first;
      for (Index i = 0; i < held; ++i) room[i] = values[row[i]];
      return room;
    };
    const std::int32_t* entity = entities = pick(listings.entities, entity_room.data());
    double *gain = gain_room.data(), *size = size_room.data();
    gains = gain, sizes = size;

    if (t == formed) {
      gains = pick(market.returns, gain);
      std::fill(gain + own, gain + held, kMissing);
    } else {
      market.earning.turn_to(t);
      const Index start = listings.own(t, 0);  // any earlier row stands in for a closed market
      for (Index i = 0; i < held; ++i) {
        const Index now = market.earning.row_of(entity[i]);
        gain[i] = now >= start ? market.returns[now] : kMissing;
      }
    }

    const auto spare = static_cast<std::int32_t>(market.width), skipped = market.skipped;
    const bool equal = market.weights.size() == 0;
    if (weighed < 0) {
      for (Index i = 0; i < held; ++i) {
        const Position& position = positions[entity[i]];
        size[i] = position.period == t - 1 && position.portfolio < spare ? position.share : 0;
      }
    } else if (weighed != formed) {
      market.weighing.turn_to(weighed);
      for (Index i = 0; i < held; ++i) {
        const Index then = market.weighing.row_of(entity[i]);
        size[i] = then < 0 ? 0 : equal ? 1 : market.weights[then];
      }
    } else if (equal) {
      std::fill_n(size, held, 1.0);
    } else {
      sizes = pick(market.weights, size);
    }

    const std::int32_t* bin = pick(market.bins, slot);
    const double* weight = sizes;
    for (Index i = 0; i < held; ++i) {
      const std::int32_t portfolio = std::max(bin[i] - skipped, 0);
      slot[i] = (bin[i] >= 0) & (weight[i] > 0) ? portfolio : spare;
    }
  }

  // Reading the next addresses before `visit` stores anything keeps later loads from waiting.
  template <class Visit>
  void each_holding(Visit visit) const {
    const std::int32_t *entity = entities, *slot = slots.data();
    const double *size = sizes, *gain = gains;
    std::int32_t next_entity = count ? entity[0] : 0, next_slot = count ? slot[0] : 0;
    for (Index i = 0, held = count; i < held; ++i) {
      visit(size[i], gain[i], std::exchange(next_entity, entity[std::min(i + 1, held - 1)]),
            std::exchange(next_slot, slot[i + 1]));
    }
  }

  void earn(Index width, double per_unit) {
    totals.assign(width + 1, Totals{});
    each_holding([&](double size, double gain, std::int32_t, std::int32_t p) {
      Totals& total = totals[p];
      total.weight += size;
      if (std::isnan(gain)) {
        ++total.missing;
      } else {
        total.weight_with_return += size;
        total.gain += size * gain;
        ++total.with_return;
      }
    });
    for (Index p = 0; p < width; ++p) {
      Totals& total = totals[p];
      const bool known = total.with_return > 0 && total.weight > 1e-250 && total.weight < 1e250;
      total.earned = known ? total.gain / total.weight_with_return : kMissing;
      const double growth = 1 + total.earned * per_unit;
      total.per_weight = 1 / total.weight;
      total.per_final_weight = growth > 0 ? total.per_weight / growth : 0;
    }
  }

  void drift(Index t, double per_unit) {
    const auto now = static_cast<std::int32_t>(t);
    each_holding([&](double size, double gain, std::int32_t entity, std::int32_t p) {
      Position& position = positions[entity];
      Totals& total = totals[p];
      const double weight = std::max(0.0, size), growth = 1 + gain * per_unit;
      const double share = weight * total.per_weight;
      const bool stays = (position.period == now - 1) & (position.portfolio == p);
      total.carried += static_cast<double>(stays) * std::min(share, position.share);
      const double grown = growth > 0 ? weight * growth * total.per_final_weight : 0;
      // A stock without a return earns the portfolio's, and so keeps its share of anything left.
      const double kept = total.earned * per_unit <= -1 ? 0 : share;
      position = {std::isnan(growth) ? kept : grown, p, now};
    });
  }

  std::vector<Position> positions;
  Index count = 0;
  const std::int32_t* entities = nullptr;
  const double *sizes = nullptr, *gains = nullptr;
  std::vector<std::int32_t> slots;  // the portfolio, or a spare one for a stock that is not held
  std::vector<std::int32_t> rows, entity_room;
  std::vector<double> size_room, gain_room;
  std::vector<Totals> totals;
};

// Each stock's weight in each portfolio over all cohorts, so that their trades net out.
class Ledger {
 public:
  Ledger(Index entity_count, Index width)
      : width_(width), entries_(entity_count * width), worth_(width) {}

  // `live` counts each portfolio's cohorts.
  void add(const Cohort& cohort, const std::vector<double>& live, double per_unit) {
    cohort.each_holding([&](double size, double gain, std::int32_t entity, std::int32_t p) {
      if (p == width_) return;
      const Totals& total = cohort.totals[p];
      const double growth = std::isnan(total.earned) ? 1.0 : 1 + total.earned * per_unit;
      const double grown = cohort.positions[entity].share * std::max(growth, 0.0);
      Entry& entry = entries_[entity * width_ + p];
      if (!std::exchange(entry.open, true)) open_.emplace_back(entity, p);
      entry.target += size * total.per_weight / live[p];
      entry.grown += grown;
      entry.held = true;
      entry.missing = std::isnan(gain);
      worth_[p] += grown;
    });
  }

  // Trades from the last period's drifted weights to those added since. `costs` is by entity.
  void settle(const std::vector<double>& costs, std::int64_t* held, std::int64_t* missing,
              double* carried, double* paid) {
    std::size_t kept = 0;
    for (const auto& [entity, p] : open_) {
      Entry& entry = entries_[entity * width_ + p];
      carried[p] += std::min(entry.target, entry.drifted);
      paid[p] += costs[entity] * std::abs(entry.target - entry.drifted);
      held[p] += entry.held;
      missing[p] += entry.missing;
      entry = {0, 0, worth_[p] > 0 ? entry.grown / worth_[p] : 0, entry.held};
      if (entry.open) open_[kept++] = {entity, p};
    }
    open_.resize(kept);
    std::fill(worth_.begin(), worth_.end(), 0.0);
  }

 private:
  struct Entry {
    double target = 0, grown = 0, drifted = 0;
    bool open = false, held = false, missing = false;
  };
  Index width_;
  std::vector<Entry> entries_;
  std::vector<double> worth_;
  std::vector<std::pair<std::int32_t, std::int32_t>> open_;
};

}  // namespace

void assign_bins(Array1<const double> values, Array1<const std::int64_t> offsets,
                 Array2<const double> breakpoints, Array1<std::int32_t> bins) {
  require(bins.size() == values.size() && breakpoints.cols() > 0, "assign_bins: shapes differ");
  require(offsets.size() == breakpoints.rows() + 1 && offsets[0] == 0 &&
              offsets[breakpoints.rows()] == values.size() &&
              std::is_sorted(offsets.data, offsets.data + offsets.size()),
          "assign_bins: the offsets do not cover the rows");
  constexpr Index kBlock = 256;
  double exceeded[kBlock];
  for (Index period = 0; period < breakpoints.rows(); ++period) {
    const double* limits = breakpoints.row(period);
    const bool usable = !std::isnan(limits[0]);
    for (Index start = offsets[period]; start < offsets[period + 1]; start += kBlock) {
      const Index count = std::min<Index>(kBlock, offsets[period + 1] - start);
      const double* value = values.data + start;
      for (Index i = 0; i < count; ++i) exceeded[i] = value[i] == value[i] ? 0.0 : -1.0;
      for (Index k = 0; k < breakpoints.cols(); ++k) {
        const double limit = limits[k];
        for (Index i = 0; i < count; ++i) exceeded[i] += value[i] > limit ? 1.0 : 0.0;
      }
      for (Index i = 0; i < count; ++i) {
        bins[start + i] = usable ? static_cast<std::int32_t>(exceeded[i]) : -1;
      }
    }
  }
}

void hold_portfolios(Array2<const std::int64_t> own, Array2<const std::int64_t> waiting,
                     Array1<const std::int32_t> waiting_rows, Array1<const std::int32_t> entities,
                     Index entity_count, Array1<const double> returns, double unit,
                     Array1<const std::int32_t> bins, std::int32_t skipped,
                     Array1<const double> weights, Array2<const std::int64_t> formed,
                     Array2<const std::int64_t> weighed, Array1<const double> costs,
                     Array1<const std::int64_t> priced, Array2<double> earned,
                     Array2<std::int64_t> held, Array2<std::int64_t> missing,
                     Array2<double> carried, Array2<double> paid) {
  const Index rows = entities.size(), periods = earned.rows(), width = earned.cols();
  require(returns.size() == rows && bins.size() == rows &&
              (weights.size() == 0 || weights.size() == rows) &&
              (costs.size() == 0 || costs.size() == rows) && priced.size() == periods &&
              formed.rows() == periods && formed.cols() > 0 && weighed.shape == formed.shape &&
              held.shape == earned.shape && missing.shape == earned.shape &&
              carried.shape == earned.shape && paid.shape == earned.shape && entity_count >= 0,
          "hold_portfolios: shapes differ");
  require_ranges(own, periods, rows);
  require_ranges(waiting, periods, waiting_rows.size());
  require(all_within(entities, 0, entity_count) && all_within(waiting_rows, 0, rows) &&
              skipped >= 0 && width > 0 && all_within(bins, -1, width + skipped),
          "hold_portfolios: a code is out of range");

  const Listings listings{own, waiting, waiting_rows, entities};
  const Directory blank(listings, entity_count);
  Market market{listings, bins, skipped, returns, weights, width, blank, blank};
  const double per_unit = 1 / unit;
  const bool netted = formed.cols() > 1 || costs.size() > 0;
  std::vector<Cohort> cohorts(formed.cols(), Cohort(entity_count));
  Ledger ledger(netted ? entity_count : 0, width);
  std::vector<double> live(width), last_costs(entity_count);

  for (Index t = 0; t < periods; ++t) {
    for (Index k = 0; k < formed.cols(); ++k) {
      require(std::max({formed(t, k), weighed(t, k), priced[t]}) <= t,
              "hold_portfolios: a period looks ahead");
      cohorts[k].gather(market, t, formed(t, k), weighed(t, k));
      cohorts[k].earn(width, per_unit);
      cohorts[k].drift(t, per_unit);
    }
    for (Index p = 0; p < width; ++p) {
      double sum = 0, earning = 0;
      live[p] = 0;
      for (const Cohort& cohort : cohorts) {
        const Totals& total = cohort.totals[p];
        live[p] += total.with_return + total.missing > 0;
        if (total.with_return > 0) sum += total.earned, ++earning;
      }
      earned(t, p) = earning > 0 ? sum / earning : kMissing;
      const Totals only = netted ? Totals{} : cohorts[0].totals[p];
      held(t, p) = only.with_return + only.missing;
      missing(t, p) = only.missing;
      carried(t, p) = only.carried;
      paid(t, p) = 0;
    }
    if (!netted) continue;
    if (costs.size() > 0 && priced[t] >= 0) {
      listings.each_row(priced[t], [&](Index row) { last_costs[entities[row]] = costs[row]; });
    }
    for (const Cohort& cohort : cohorts) ledger.add(cohort, live, per_unit);
    ledger.settle(last_costs, held.row(t), missing.row(t), carried.row(t), paid.row(t));
  }
}

}  // namespace factorkit
