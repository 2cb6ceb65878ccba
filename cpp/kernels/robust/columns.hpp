// Columns padded with zeros to whole vectors, and the sweeps over them.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/simd.hpp"

namespace factorkit::robust {

using simd::kLanes;
using simd::load;
using simd::round_up;
using simd::splat;
using simd::store;
using simd::Vector;
using Coefficients = std::vector<double>;
using Rows = std::vector<Index>;

inline constexpr Index kWorkColumns = 3;  // that a `Problem` keeps after its regressors
inline constexpr int kUnroll = 4;         // vectors in flight, to hide the latency of a sum
template <class T>
inline constexpr Index kStep = kUnroll * kLanes<T>;
template <class T>
inline constexpr Index kChunk = 64 * kLanes<T>;  // rows summed before the total goes to a double

template <class T>
class Columns {
 public:
  Columns(Index rows, Index count)
      : rows(rows),
        padded(round_up(rows, kStep<T>)),
        stride(padded + kLanes<T>),  // odd in vectors, so that columns fall in different cache sets
        data_(stride * count) {}

  T* operator[](Index column) { return data_.data() + column * stride; }
  const T* operator[](Index column) const { return data_.data() + column * stride; }

  Index rows, padded, stride;

 private:
  simd::Buffer<T> data_;
};

// The sum of term(i), a vector, over the padded rows.
template <class T, class Term>
FACTORKIT_HOT double sum_rows(Index padded, Term term) {
  double total = 0;
  for (Index start = 0; start < padded; start += kChunk<T>) {
    Vector<T> sums[kUnroll] = {};
    for (Index i = start, stop = std::min(padded, start + kChunk<T>); i < stop; i += kStep<T>) {
      FACTORKIT_UNROLL
      for (int k = 0; k < kUnroll; ++k) sums[k] += term(i + k * kLanes<T>);
    }
    total += simd::sum<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

// The number of padded rows at which holds(i), a comparison of vectors, is true.
template <class Condition>
FACTORKIT_HOT Index count_rows(Index padded, Condition holds) {
  Vector<double> counts[kUnroll] = {};
  for (Index i = 0; i < padded; i += kStep<double>) {
    FACTORKIT_UNROLL
    for (int k = 0; k < kUnroll; ++k) {
      counts[k] = holds(i + k * kLanes<double>) ? counts[k] + 1.0 : counts[k];
    }
  }
  return static_cast<Index>(simd::sum<double>((counts[0] + counts[1]) + (counts[2] + counts[3])));
}

template <class T, class Value>
FACTORKIT_HOT void fill_rows(T* out, Index padded, Value value) {
  for (Index i = 0; i < padded; i += kLanes<T>) store(out + i, value(i));
}

// out = base - (the first `count` columns) * coefficients. Returns the sum of term(out), which
// costs little here because the sweep waits on memory.
template <class T, class Term>
FACTORKIT_HOT double subtract_fit(const Columns<T>& x, Index count, const T* coefficients,
                                  const T* base, T* out, Term term) {
  const T* first = x[0];
  const Index padded = x.padded, stride = x.stride;
  double total = 0;
  for (Index start = 0; start < padded; start += kChunk<T>) {
    Vector<T> sum{};
    for (Index i = start, stop = std::min(padded, start + kChunk<T>); i < stop; i += kStep<T>) {
      Vector<T> rest[kUnroll];
      FACTORKIT_UNROLL
      for (int k = 0; k < kUnroll; ++k) rest[k] = load(base + i + k * kLanes<T>);
      for (Index j = 0; j < count; ++j) {
        const T* column = first + j * stride + i;
        FACTORKIT_UNROLL
        for (int k = 0; k < kUnroll; ++k) rest[k] -= coefficients[j] * load(column + k * kLanes<T>);
      }
      FACTORKIT_UNROLL
      for (int k = 0; k < kUnroll; ++k) store(out + i + k * kLanes<T>, rest[k]);
      sum += (term(rest[0]) + term(rest[1])) + (term(rest[2]) + term(rest[3]));
    }
    total += simd::sum<T>(sum);
  }
  return total;
}

inline constexpr int kBatch = simd::kRegisters / 8;

// out[b] = base + (the first `count` columns) * (vector b), for kBatch adjacent vectors.
// They share one pass over the columns, which for a wide design come from a far cache.
FACTORKIT_HOT inline void add_fits(const Columns<double>& x, Index count, const double* vectors,
                                   const double* base, Columns<double>& out) {
  constexpr Index kWidth = kLanes<double>;
  for (Index i = 0; i < x.padded; i += kStep<double>) {
    Vector<double> sums[kBatch][kUnroll];
    FACTORKIT_UNROLL
    for (int m = 0; m < kBatch * kUnroll; ++m) {
      sums[m / kUnroll][m % kUnroll] = load(base + i + m % kUnroll * kWidth);
    }
    for (Index j = 0; j < count; ++j) {
      FACTORKIT_UNROLL
      for (int m = 0; m < kBatch * kUnroll; ++m) {
        const int b = m / kUnroll, k = m % kUnroll;
        sums[b][k] += vectors[b * count + j] * load(x[j] + i + k * kWidth);
      }
    }
    FACTORKIT_UNROLL
    for (int m = 0; m < kBatch * kUnroll; ++m) {
      store(out[m / kUnroll] + i + m % kUnroll * kWidth, sums[m / kUnroll][m % kUnroll]);
    }
  }
}

}  // namespace factorkit::robust
