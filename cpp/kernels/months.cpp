#include "kernels/months.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

constexpr double kRounding = 1e-24;  // a share of a sum of squares that is only rounding
constexpr Index kFetchedAhead = 2;   // stocks whose rows are fetched early

// clang-format off
enum Column {
  kQuotes, kFirst, kLast, kHighest, kGrowth, kLastRow,
  kReturns, kSquares, kCubes, kLargest,
  kMarketDays, kSumM, kSumR, kSumMM, kSumMR, kFittedDays, kResidualSquares,
  kTradedDays, kTraded, kImpactDays, kImpact,
  kBars, kCrossed, kSquaredSpread, kColumns
};
// clang-format on

// A stock's rows of the month, in order and padded with NaN.
constexpr int kSize = 32;
using Days = Eigen::Array<double, kSize, 1>;

struct Stock {
  std::int32_t count = 0, earlier_row = -1;
  std::uint32_t follows = 0;  // bit k: row k is not after a gap
  std::int32_t rows[kSize];
  std::uint8_t days[kSize];
};

template <class Function>
Days each(Function function) {
  Days out;
  for (int k = 0; k < kSize; ++k) out[k] = function(k);
  return out;
}
Days seen(const Days& x) {
  return each([&](int k) { return x[k] == x[k] ? 1.0 : 0.0; });
}
Days filled(const Days& x, double with = 0) {
  return each([&](int k) { return x[k] == x[k] ? x[k] : with; });
}
double mean(const Days& x) { return filled(x).sum() / seen(x).sum(); }
Days positive(const Days& x) {
  return each([&](int k) { return x[k] > 0 ? x[k] : kMissing; });
}
Days unless_after_gap(const Stock& stock, const Days& x) {
  return each([&](int k) { return stock.follows >> k & 1 ? x[k] : kMissing; });
}
Days day_before(const Stock& stock, const Days& x, double first = kMissing) {
  Days shifted;
  shifted << first, x.head<kSize - 1>();
  return unless_after_gap(stock, shifted);
}
template <class T, class Place>
Days read(const T* values, const Place* places, int count) {
  Days out = Days::Constant(kMissing);
  for (int k = 0; k < count; ++k) out[k] = values[places[k]];
  return out;
}

void describe_levels(const Days& level, int count, double* out) {
  int first = 0, last = count - 1;
  while (first < last && std::isnan(level[first])) ++first;
  while (first < last && std::isnan(level[last])) --last;
  out[kQuotes] = seen(level).sum();
  out[kFirst] = level[first];
  out[kLast] = level[last];
  out[kHighest] = filled(level).maxCoeff();
}

void describe_returns(const Days& r, double* out) {
  const double count = out[kReturns] = seen(r).sum(), centre = mean(r);
  const Days deviations = filled(r - centre);
  const double squares = deviations.square().sum();
  out[kSquares] = squares > kRounding * count * centre * centre ? squares : 0;
  out[kCubes] = deviations.cube().sum();
  out[kLargest] = filled(r, -1).maxCoeff();
}

// Abdi and Ranaldo (2017). A bar has all of its high, low and close, or none.
double abdi_ranaldo(const Stock& stock, const Days& high, const Days& low, const Days& close) {
  const Days last_close = day_before(stock, close);
  const Days above = ((close / high) * (close / low)).log();
  return mean(day_before(stock, above) * ((last_close / high) * (last_close / low)).log());
}

// Ardia, Guidotti and Kroencke (2024). The open may be missing.
double edge(const Stock& stock, const Days& open, const Days& high, const Days& low,
            const Days& close) {
  const Days last_price = day_before(stock, close), paired = 0 * (last_price + close);
  const Days moved = paired + each([&](int k) {
                       return (high[k] != low[k]) | (low[k] != last_price[k]) ? 1.0 : 0.0;
                     });
  const auto extremes_missed = [&](const Days& price) -> Days {
    return 0 * price + each([&](int k) {
             return (price[k] != high[k] ? 1.0 : 0.0) + (price[k] != low[k] ? 1.0 : 0.0);
           });
  };
  const double open_inside = mean(moved * extremes_missed(open));
  const double close_inside = mean(moved * day_before(stock, extremes_missed(close)));
  if (!(filled(moved).sum() >= 2 && open_inside > 0 && close_inside > 0)) return kMissing;

  const Days per_move = moved / mean(moved);
  const auto centred = [&](const Days& r) -> Days { return r - mean(r + paired) * per_move; };
  const Days above = ((close / high) * (close / low)).log() / 2;  // the close over the middle
  const Days to_middle = ((high / open) * (low / open)).log() / 2;
  const Days overnight = (open / last_price).log(), last_above = day_before(stock, above);
  const Days from_close = (close / last_price).log() - above;
  const Days by_open = centred(to_middle) * (-4 / open_inside);
  const Days by_close = last_above * (-4 / close_inside);
  const Days first = by_open * (overnight + last_above) + by_close * centred(from_close);
  const Days second = by_open * overnight + by_close * centred(overnight);
  // Two estimates, each weighted by the other's variance.
  const double a = mean(first), b = mean(second);
  const double a_variance = mean((first - a).square()), b_variance = mean((second - b).square());
  const double total = a_variance + b_variance;
  return total > 0 ? (b_variance * a + a_variance * b) / total : (a + b) / 2;
}

// What a constant and the factors leave of r, by Gram-Schmidt. `basis` holds the factors.
void fit_factors(Days r, std::vector<Days>& basis, double* out) {
  for (const Days& factor : basis) r += 0 * factor;
  const Days used = seen(r);
  const double count = out[kFittedDays] = used.sum();
  r = filled(r - mean(r));
  for (std::size_t j = 0; j < basis.size(); ++j) {
    Days& column = basis[j];
    column = filled(column) * used;
    const double size = column.square().sum();
    column -= used * (column.sum() / count);
    for (std::size_t i = 0; i < j; ++i) column -= basis[i] * (basis[i] * column).sum();
    const double squares = column.square().sum();
    column *= squares > kRounding * size ? 1 / std::sqrt(squares) : 0;
    r -= column * (column * r).sum();
  }
  out[kResidualSquares] = r.square().sum();
}

void sum_with_market(const Days& returns, const Days& market, double* out) {
  const Days used = seen(returns + market), m = filled(market) * used, r = filled(returns) * used;
  out[kMarketDays] = used.sum();
  out[kSumM] = m.sum();
  out[kSumR] = r.sum();
  out[kSumMM] = m.square().sum();
  out[kSumMR] = (m * r).sum();
}

template <class T>
struct Bars {
  Array1<const T> price, returns, volume, open, high, low;

  // Left as a function of its own, GCC finds that it does nothing and drops it.
  FACTORKIT_INLINE void fetch(const Stock& stock) const {
    for (const Array1<const T>* column : {&price, &returns, &volume, &open, &high, &low}) {
      for (int k = 0; column->size() > 0 && k < stock.count; k += 7) {
        simd::prefetch(column->data + stock.rows[k]);
      }
    }
  }

  // All that needs no market. Gives the daily returns.
  Days describe(const Stock& stock, double* out) const {
    const auto of = [&](Array1<const T> column) {
      return read(column.data, stock.rows, stock.count);
    };
    Days level, r;
    if (returns.size() > 0) {
      r = level = of(returns);
      double growth = 1;
      for (int k = 0; k < stock.count; ++k) {
        if (!std::isnan(r[k])) level[k] = out[kGrowth] = growth *= 1 + r[k];
      }
      r = unless_after_gap(stock, r);
    }
    if (price.size() > 0) level = positive(of(price));
    if (returns.size() == 0) {
      const double before = stock.earlier_row < 0 ? kMissing : price[stock.earlier_row];
      r = level / day_before(stock, level, before > 0 ? before : kMissing) - 1;
    }
    describe_levels(level, stock.count, out);
    describe_returns(r, out);
    if (volume.size() > 0) {
      const Days traded = level * of(volume), impact = r.abs() / positive(traded);
      out[kTradedDays] = seen(traded).sum();
      out[kTraded] = mean(traded);
      out[kImpactDays] = seen(impact).sum();
      out[kImpact] = mean(impact);
    }
    if (high.size() > 0) {
      const Days top = positive(of(high)), bottom = positive(of(low));
      const Days close = each([&](int k) { return top[k] >= bottom[k] ? level[k] : kMissing; });
      out[kCrossed] = each([&](int k) { return top[k] < bottom[k] ? 1.0 : 0.0; }).sum();
      const Days start = open.size() > 0 ? positive(of(open)) : close;
      out[kBars] = seen(close + start).sum();
      out[kSquaredSpread] = open.size() > 0 ? edge(stock, start, top, bottom, close)
                                            : abdi_ranaldo(stock, top, bottom, close);
    }
    return r;
  }
};

}  // namespace

template <class T>
void summarize_month(Array1<const std::int64_t> offsets, Array1<const std::int32_t> order,
                     Array1<const std::int32_t> entities, Array1<const std::int32_t> earlier,
                     Array1<const std::int32_t> places, Array1<const std::int32_t> debuts,
                     Array1<const T> price, Array1<const T> returns, Array1<const T> volume,
                     Array1<const T> open, Array1<const T> high, Array1<const T> low,
                     Array1<const double> market, Array2<const double> factors,
                     Array2<double> out) {
  const Index days = offsets.size() - 1, rows = order.size();
  require(days > 0 && days < 32 && offsets[0] >= 0 && offsets[days] <= rows &&
              entities.size() == rows && earlier.size() == rows && out.cols() == kColumns &&
              factors.cols() == days && (market.size() == 0 || market.size() == days) &&
              high.size() == low.size() && price.size() + returns.size() > 0,
          "summarize_month: shapes differ");
  for (const Array1<const T>& column : {price, returns, volume, open, high, low}) {
    require(column.size() == 0 || column.size() == rows, "summarize_month: a column is too short");
  }
  const Bars<T> bars{price, returns, volume, open, high, low};
  const Index count = out.rows();
  std::vector<Stock> stocks(count);
  for (Index day = 0; day < days; ++day) {
    for (Index row = offsets[day], stop = offsets[day + 1]; row < stop; ++row) {
      if (earlier[row] < -1) continue;
      Stock& stock = stocks[places[entities[row]]];
      const int k = stock.count++;
      if (k == 0 && earlier[row] >= 0) stock.earlier_row = order[earlier[row]];
      const bool is_debut = debuts.size() > 0 && debuts[entities[row]] == row;
      stock.follows |= std::uint32_t(earlier[row] >= 0 || is_debut) << k;
      stock.rows[k] = order[row];
      stock.days[k] = static_cast<std::uint8_t>(day);
    }
  }

  std::fill_n(out.data, out.size(), kMissing);
  std::vector<Days> daily(count), basis(std::max<Index>(factors.rows(), 1));
  Days totals = Days::Zero(), counts = Days::Zero();
  for (Index s = 0; s < count; ++s) {
    const Stock& stock = stocks[s];
    require(stock.count > 0, "summarize_month: a stock has no row");
    bars.fetch(stocks[std::min(s + kFetchedAhead, count - 1)]);
    daily[s] = bars.describe(stock, out.row(s));
    out(s, kLastRow) = stock.rows[stock.count - 1];
    const Days values = filled(daily[s]), known = seen(daily[s]);
    for (int k = 0; k < stock.count; ++k) {
      totals[stock.days[k]] += values[k];
      counts[stock.days[k]] += known[k];
    }
  }
  const Days average = totals / counts;
  for (Index s = 0; s < count; ++s) {
    const Stock& stock = stocks[s];
    basis[0] = read(market.size() > 0 ? market.data : average.data(), stock.days, stock.count);
    sum_with_market(daily[s], basis[0], out.row(s));
    for (Index j = 0; j < factors.rows(); ++j) {
      basis[j] = read(factors.row(j), stock.days, stock.count);
    }
    fit_factors(daily[s], basis, out.row(s));
  }
}

#define FACTORKIT_INSTANTIATE(T)                                                           \
  template void summarize_month<T>(                                                        \
      Array1<const std::int64_t>, Array1<const std::int32_t>, Array1<const std::int32_t>,  \
      Array1<const std::int32_t>, Array1<const std::int32_t>, Array1<const std::int32_t>,  \
      Array1<const T>, Array1<const T>, Array1<const T>, Array1<const T>, Array1<const T>, \
      Array1<const T>, Array1<const double>, Array2<const double>, Array2<double>)
FACTORKIT_INSTANTIATE(double);
FACTORKIT_INSTANTIATE(float);

}  // namespace factorkit
