#include "kernels/selection/draws.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/random.hpp"
#include "kernels/simd.hpp"

namespace factorkit {
namespace {

using Vector = simd::Vector<double>;

// Four terms have only 16 signed sums. Looking those up takes a quarter of the additions of a
// matrix product, and the tables for one 64-bit word of signs and a strip of series stay in the
// first cache.
constexpr Index kBits = 4, kEntries = 16, kTables = 16;
constexpr Index kWidth = simd::kLanes<double>, kStrip = 16, kVectors = kStrip / kWidth;

void copy_part(const void* source, Index count, void* target) {
  if (count == kStrip) {  // a known size compiles to a few moves
    std::memcpy(target, source, kStrip * sizeof(double));
  } else {
    std::memcpy(target, source, count * sizeof(double));
  }
}

// The terms of one word's blocks in one strip, with zeros beyond the edges.
void copy_strip(Array2<const double> terms, Index first_block, Index first_series, Vector* strip) {
  const Index blocks = std::min(kBits * kTables, terms.rows() - first_block);
  const Index count = std::min(kStrip, terms.cols() - first_series);
  if (blocks < kBits * kTables || count < kStrip)
    std::fill_n(strip, kBits * kTables * kVectors, Vector{});
  for (Index block = 0; block < blocks; ++block) {
    copy_part(&terms(first_block + block, first_series), count, strip + block * kVectors);
  }
}

void fill_tables(const Vector* strip, double* tables) {
  for (Index table = 0; table < kTables; ++table) {
    for (Index v = 0; v < kVectors; ++v) {
      const Vector* term = strip + table * kBits * kVectors + v;
      const Vector a = term[0], b = term[kVectors], c = term[2 * kVectors], d = term[3 * kVectors];
      const Vector low[4] = {-a - b, a - b, b - a, a + b}, high[4] = {-c - d, c - d, d - c, c + d};
      FACTORKIT_UNROLL
      for (Index entry = 0; entry < kEntries; ++entry) {
        simd::store(tables + (table * kEntries + entry) * kStrip + v * kWidth,
                    low[entry % 4] + high[entry / 4]);
      }
    }
  }
}

template <Index Tables>
FACTORKIT_HOT void add_lookups(const double* tables, const std::uint16_t* places, Index draws,
                               Vector* sums) {
  for (Index draw = 0; draw < draws; ++draw, sums += kVectors, places += kTables) {
    Vector sum[kVectors];
    FACTORKIT_UNROLL
    for (Index v = 0; v < kVectors; ++v) sum[v] = sums[v];
    FACTORKIT_UNROLL
    for (Index table = 0; table < Tables; table += 4) {
      const double *a = tables + places[table], *b = tables + places[table + 1];
      const double *c = tables + places[table + 2], *d = tables + places[table + 3];
      FACTORKIT_UNROLL
      for (Index at = 0; at < kStrip; at += kWidth) {  // in pairs, so that few additions wait
        sum[at / kWidth] +=
            (simd::load(a + at) + simd::load(b + at)) + (simd::load(c + at) + simd::load(d + at));
      }
    }
    FACTORKIT_UNROLL
    for (Index v = 0; v < kVectors; ++v) sums[v] = sum[v];
  }
}

}  // namespace

void sum_with_signs(std::int64_t seed, Index first_draw, Array2<const double> terms,
                    Array2<double> out) {
  require(out.cols() == terms.cols(), "sum_with_signs: shapes differ");
  const Index draws = out.rows(), word_count = (terms.rows() + 63) / 64;
  std::vector<std::uint16_t> places(word_count * draws * kTables);
  for (Index draw = 0; draw < draws; ++draw) {
    const std::uint64_t key = draw_key(seed, first_draw + draw);
    for (Index word = 0; word < word_count; ++word) {
      const std::uint64_t bits = random_bits(key, word);
      std::uint16_t* place = &places[(word * draws + draw) * kTables];
#pragma omp simd
      for (std::uint64_t table = 0; table < kTables; ++table) {
        const std::uint64_t entry = bits >> (table * kBits) & (kEntries - 1);
        place[table] = static_cast<std::uint16_t>((table * kEntries + entry) * kStrip);
      }
    }
  }
  simd::Buffer<Vector> strip(kBits * kTables * kVectors), sums(draws * kVectors);
  simd::Buffer<double> tables(kTables * kEntries * kStrip);
  for (Index first = 0; first < out.cols(); first += kStrip) {
    std::fill(sums.begin(), sums.end(), Vector{});
    for (Index word = 0; word < word_count; ++word) {
      copy_strip(terms, 64 * word, first, strip.data());
      fill_tables(strip.data(), tables.data());
      const bool half_empty = terms.rows() - 64 * word <= 32;
      const auto add = half_empty ? add_lookups<kTables / 2> : add_lookups<kTables>;
      add(tables.data(), places.data() + word * draws * kTables, draws, sums.data());
    }
    const Index count = std::min(kStrip, out.cols() - first);
    for (Index draw = 0; draw < draws; ++draw) {
      copy_part(&sums[draw * kVectors], count, &out(draw, first));
    }
  }
}

void draw_counts(std::int64_t seed, Index first_draw, Index length, bool stationary,
                 Array2<double> counts) {
  require(length >= 1, "draw_counts: the length must be positive");
  const Index dates = counts.cols();
  const double restart = 1.0 / static_cast<double>(length);
  std::fill_n(counts.data, counts.size(), 0.0);
  for (Index draw = 0; draw < counts.rows(); ++draw) {
    const std::uint64_t key = draw_key(seed, first_draw + draw);
    double* count = counts.row(draw);
    for (Index taken = 0; taken < dates;) {
      auto date = static_cast<Index>(random_uniform(key, 2 * taken) * static_cast<double>(dates));
      const Index limit = stationary ? dates : taken + std::min(length, dates - taken);
      do {
        if (date >= dates) date = 0;
        count[date++] += 1;
      } while (++taken < limit && !(stationary && random_uniform(key, 2 * taken + 1) < restart));
    }
  }
}

void tally_draws(Array2<const double> draws, Array1<const double> thresholds, bool two_sided,
                 Array1<double> maxima, Array1<std::int64_t> reached) {
  const Index candidates = draws.cols();
  require(thresholds.size() == candidates && reached.size() == candidates &&
              maxima.size() == draws.rows(),
          "tally_draws: shapes differ");
  const Index whole = candidates / kWidth * kWidth;
  const double mirror = two_sided ? -1 : 1;
  std::vector<double> counts(candidates);
  for (Index draw = 0; draw < draws.rows(); ++draw) {
    const double* values = draws.row(draw);
    double* count = counts.data();
    Vector running = simd::splat(-kInfinity);
    for (Index j = 0; j < whole; j += kWidth) {
      const Vector given = simd::load(values + j), value = simd::max(given, given * mirror);
      const Vector hits = value >= simd::load(thresholds.data + j) ? simd::splat(1.0) : Vector{};
      simd::store(count + j, simd::load(count + j) + hits);
      running = simd::max(value, running);  // the second, if either is NaN
    }
    double largest =
        simd::reduce<double>(running, [](Vector a, Vector b) { return simd::max(a, b); });
    for (Index j = whole; j < candidates; ++j) {
      const double value = std::max(values[j], values[j] * mirror);
      count[j] += value >= thresholds[j];
      largest = std::max(largest, value);
    }
    maxima[draw] = largest;
  }
  for (Index j = 0; j < candidates; ++j) reached[j] = static_cast<std::int64_t>(counts[j]);
}

}  // namespace factorkit
