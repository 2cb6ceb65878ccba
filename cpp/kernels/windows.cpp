// A window's sums are those of its rows before a boundary plus those after it. Both are built by
// adding alone, so a row that has left the window leaves no rounding error behind.
#include "kernels/windows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/series.hpp"
#include "kernels/simd.hpp"

namespace factorkit {
namespace {

constexpr int kAnyWidth = -1;
constexpr Index kDetails = 4, kStaged = 64;  // windows whose results are written out together

struct Job {
  Array2<const double> x, y;
  Array1<const std::int64_t> starts, stops;
  double fewest, collinear;
  Array3<double> slopes, details;
  std::vector<double> gaps;  // by row: 0, or NaN where a regressor is missing
  simd::Buffer<double> responses, earlier, staged;  // each with the series side by side
};

// The lower triangle of the cross-products of (1, x, y), row after row.
constexpr Index at(Index row, Index column) { return row * (row + 1) / 2 + column; }

// Vectors that can stay in registers when their number is known while compiling.
template <class V, Index kSize>
struct Vectors {
  explicit Vectors(Index) {}
  V& operator[](Index i) { return values[i]; }
  V values[kSize]{};
};

template <class V>
V* room_for(Index count, simd::Buffer<double>& buffer) {
  buffer.resize(std::max(buffer.size(), count * sizeof(V) / sizeof(double)));
  return reinterpret_cast<V*>(buffer.data());
}

template <class V>
struct Vectors<V, 0> {
  explicit Vectors(Index size) : values(room_for<V>(size, buffer)) {}
  V& operator[](Index i) { return values[i]; }
  simd::Buffer<double> buffer;
  V* values;
};

// Fits the series from `first` on, one to each lane of V, which may be a plain double.
template <class V, int kWidth>
FACTORKIT_HOT void fit_lanes(Job& job, Index first) {
  constexpr Index kLanes = sizeof(V) / sizeof(double);
  constexpr Index kTerms = kWidth == kAnyWidth ? 0 : kWidth + 2;
  const Array2<const double> x = job.x;
  const std::int64_t *starts = job.starts.data, *stops = job.stops.data;
  const double *gaps = job.gaps.data(), fewest = job.fewest, collinear = job.collinear;
  const Index terms = kTerms ? kTerms : x.rows() + 2, last = terms - 1, size = at(terms, 0);
  const Index lanes = std::min(kLanes, job.y.rows() - first), windows = job.starts.size();
  const Index width = terms - 2, details = job.details.rows();
  const V zero{}, one = zero + 1.0, missing = zero + kMissing;
  const V* responses = room_for<V>(x.cols(), job.responses);
  transpose(job.y.row(first), lanes, x.cols(), x.cols(), job.responses.data(), kLanes);
  const double* next_series = job.y.row(first + lanes);
  const Index series_left = (job.y.rows() - first - lanes) * x.cols();
  const Index slopes_done = std::min(job.slopes.size(), (first + lanes) * windows);
  const double* next_slopes = job.slopes.data + slopes_done;
  const Index slopes_left = job.slopes.size() - slopes_done;
  V* staged = room_for<V>((width + details) * kStaged, job.staged);
  Vectors<V, kTerms> origin(terms), value(terms), inverse(terms);
  Vectors<V, at(kTerms, 0)> sums(size), fit(size);

  const auto add = [&](Index row) FACTORKIT_INLINE_LAMBDA {
    const V response = responses[row] + gaps[row];
    const auto seen = response == response;
    value[0] = seen ? one : zero;
    FACTORKIT_UNROLL
    for (Index i = 1; i < last; ++i) value[i] = seen ? x(i - 1, row) - origin[i] : zero;
    value[last] = seen ? response - origin[last] : zero;
    FACTORKIT_UNROLL
    for (Index i = 0; i < terms; ++i) {
      sums[at(i, 0)] += value[i];
      FACTORKIT_UNROLL
      for (Index j = 1; j <= i; ++j) sums[at(i, j)] += value[i] * value[j];
    }
  };
  const auto clear = [&]() FACTORKIT_INLINE_LAMBDA {
    FACTORKIT_UNROLL
    for (Index i = 0; i < size; ++i) sums[i] = zero;
  };
  const auto write_staged = [&](Index start, Index stop) FACTORKIT_INLINE_LAMBDA {
    for (Index part = 0; part < width + details; ++part) {
      double* out =
          part < width ? &job.slopes(part, first, start) : &job.details(part - width, first, start);
      transpose(job.staged.data() + part * kStaged * kLanes, stop - start, lanes, kLanes, out,
                windows);
    }
  };

  for (Index begin = 0, end; begin < windows; begin = end) {
    const Index boundary = stops[begin];
    for (end = begin + 1; end < windows && starts[end] < boundary;) ++end;

    // Values are measured from the window's own observation nearest the boundary, so that neither
    // a level nor an outlier outside the window costs digits. Gives the earliest such row.
    const auto set_origin = [&](Index start) FACTORKIT_INLINE_LAMBDA {
      Index nearest[kLanes], earliest = boundary;
      for (Index lane = 0; lane < lanes; ++lane) {
        const auto gap = [&](Index row) {
          return std::isnan(job.y(first + lane, row) + gaps[row]);
        };
        Index row = boundary - 1;
        while (row >= start && gap(row)) --row;
        if (row < start) {
          for (row = boundary; row < stops[end - 1] && gap(row);) ++row;
        }
        nearest[lane] = row;
        earliest = std::min(earliest, row);
      }
      FACTORKIT_UNROLL
      for (Index i = 1; i < terms; ++i) {
        double each[kLanes]{};
        for (Index lane = 0; lane < lanes; ++lane) {
          const double* values = i == last ? job.y.row(first + lane) : x.row(i - 1);
          each[lane] = nearest[lane] < stops[end - 1] ? values[nearest[lane]] : 0.0;
        }
        std::memcpy(&origin[i], each, sizeof each);
      }
      return earliest;
    };
    Index earliest = set_origin(starts[begin]);

    V* earlier = room_for<V>((end - begin) * size, job.earlier);
    clear();
    for (Index window = end - 1, row = boundary; window >= begin; --window) {
      while (row > starts[window]) add(--row);
      FACTORKIT_UNROLL
      for (Index i = 0; i < size; ++i) earlier[(window - begin) * size + i] = sums[i];
    }

    clear();
    for (Index window = begin, row = boundary; window < end; ++window) {
      if (starts[window] > earliest) {  // a lane has no rows left before the boundary
        earliest = set_origin(starts[window]);
        row = boundary;
        clear();
      }
      // The next series and their slopes are fetched meanwhile, a line of each for a window.
      simd::prefetch<2>(next_series + std::min(window * kLanes, series_left));
      simd::prefetch<2>(next_slopes + std::min(window * kLanes, slopes_left));
      while (row < stops[window]) add(row++);
      FACTORKIT_UNROLL
      for (Index i = 0; i < size; ++i) fit[i] = sums[i] + earlier[(window - begin) * size + i];
      FACTORKIT_UNROLL
      for (Index i = 1; i < last; ++i) value[i] = collinear * fit[at(i, i)];

      V blank = fit[0] >= fewest ? zero : missing, total = zero;
      FACTORKIT_UNROLL
      for (Index p = 0; p < last; ++p) {  // Gaussian elimination
        if (p > 0) blank = fit[at(p, p)] > value[p] ? blank : missing;
        inverse[p] = 1.0 / fit[at(p, p)];
        FACTORKIT_UNROLL
        for (Index i = p + 1; i < terms; ++i) {
          const V ratio = fit[at(i, p)] * inverse[p];
          FACTORKIT_UNROLL
          for (Index j = p + 1; j <= i; ++j) fit[at(i, j)] -= ratio * fit[at(j, p)];
        }
        if (p == 0) total = fit[at(last, last)];
      }
      V* results = staged + window % kStaged;
      FACTORKIT_UNROLL
      for (Index back = 1; back <= last; ++back) {
        const Index p = last - back;
        V left = fit[at(last, p)];
        FACTORKIT_UNROLL
        for (Index i = p + 1; i < last; ++i) left -= fit[at(i, p)] * value[i];
        value[p] = left * inverse[p] + blank;
        if (p > 0) results[(p - 1) * kStaged] = value[p];
      }
      if (details > 0) {
        V intercept = value[0] + origin[last];
        FACTORKIT_UNROLL
        for (Index i = 1; i < last; ++i) intercept -= value[i] * origin[i];
        results += width * kStaged;
        results[0] = intercept;
        results[kStaged] = fit[0];
        results[2 * kStaged] = simd::max(fit[at(last, last)], zero) + blank;
        results[3 * kStaged] = simd::max(total, zero) + blank;
      }
      if (window % kStaged == kStaged - 1) write_staged(window + 1 - kStaged, window + 1);
    }
  }
  write_staged(windows - windows % kStaged, windows);
}

template <class V>
void fit_series(Job& job) {
  constexpr std::array kByWidth{fit_lanes<V, 0>, fit_lanes<V, 1>, fit_lanes<V, 2>, fit_lanes<V, 3>,
                                fit_lanes<V, kAnyWidth>};
  for (Index first = 0; first < job.y.rows(); first += sizeof(V) / sizeof(double)) {
    kByWidth[std::min<Index>(job.x.rows(), 4)](job, first);
  }
}

}  // namespace

void fit_windows(Array2<const double> x, Array2<const double> y, Array1<const std::int64_t> starts,
                 Array1<const std::int64_t> stops, Index fewest, double collinear,
                 Array3<double> slopes, Array3<double> details) {
  const Index rows = y.cols(), windows = starts.size();
  using Shape = decltype(slopes.shape);
  require(x.cols() == rows && stops.size() == windows &&
              slopes.shape == Shape{x.rows(), y.rows(), windows} &&
              (details.rows() == 0 || details.shape == Shape{kDetails, y.rows(), windows}),
          "fit_windows: shapes differ");
  for (Index w = 0; w < windows; ++w) {
    require(starts[w] >= (w ? starts[w - 1] : 0) && stops[w] >= (w ? stops[w - 1] : 0) &&
                starts[w] <= stops[w] && stops[w] <= rows,
            "fit_windows: windows must move forward within the rows");
  }
  Job job{x, y, starts, stops, double(fewest), collinear, slopes, details, {}, {}, {}, {}};
  job.gaps.resize(rows);
  for (Index i = 0; i < x.rows(); ++i) {
    for (Index row = 0; row < rows; ++row) job.gaps[row] += 0.0 * x(i, row);
  }
  y.rows() == 1 ? fit_series<double>(job) : fit_series<simd::Doubles>(job);
}

}  // namespace factorkit
