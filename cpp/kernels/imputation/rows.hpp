// Products of small matrices whose rows are padded to whole vectors.
#pragma once

#include <algorithm>

#include "kernels/simd.hpp"

namespace factorkit::imputation {

using simd::dot, simd::load, simd::store, simd::with_constant;

inline constexpr int kTileRows = 4, kTileVectors = simd::kRegisters >= 32 ? 6 : 3;

template <class T>
Index padded(Index count) {
  return simd::round_up(count, simd::kLanes<T>);
}

// The first entry of the vector that holds entry `at`.
template <class T>
Index vector_start(Index at) {
  return at / simd::kLanes<T> * simd::kLanes<T>;
}

inline Index triangle(Index size) { return size * (size + 1) / 2; }

// Copies whole vectors, which for a short row is quicker than calling memmove.
template <class T>
void copy_vectors(const T* from, Index count, T* to) {
  for (Index at = 0; at < count; at += simd::kLanes<T>) store(to + at, load(from + at));
}

// out += the sum of weights[j] * rows[j], over `width` entries.
template <class T>
void add_rows(const T* const* rows, const T* weights, Index count, Index width, T* out) {
  constexpr Index kLane = simd::kLanes<T>;
  for (Index at = 0; at < width; at += kTileVectors * kLane) {
    with_constant<kTileVectors>((width - at) / kLane, [&](auto vectors) {
      constexpr int kVectors = decltype(vectors)::value;
      simd::Vector<T> totals[kVectors];
      for (int v = 0; v < kVectors; ++v) totals[v] = load(out + at + v * kLane);
      for (Index j = 0; j < count; ++j) {
        FACTORKIT_UNROLL
        for (int v = 0; v < kVectors; ++v) totals[v] += weights[j] * load(rows[j] + at + v * kLane);
      }
      for (int v = 0; v < kVectors; ++v) store(out + at + v * kLane, totals[v]);
    });
  }
}

template <class T, int Rows, int Vectors>
FACTORKIT_HOT void subtract_tile(const T* left, const T* right, Index depth, Index stride, T* out) {
  constexpr Index kLane = simd::kLanes<T>;
  simd::Vector<T> totals[Rows][Vectors];
  FACTORKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FACTORKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) totals[r][v] = load(out + r * stride + v * kLane);
  }
  for (Index k = 0; k < depth; ++k, left += stride, right += stride) {
    FACTORKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const auto part = load(right + v * kLane);
      FACTORKIT_UNROLL
      for (int r = 0; r < Rows; ++r) totals[r][v] -= left[r] * part;
    }
  }
  FACTORKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    FACTORKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) store(out + r * stride + v * kLane, totals[r][v]);
  }
}

// out (`rows` by `width`) -= left' right, both of `depth` rows. All three have the same `stride`.
template <class T>
void subtract_product(const T* left, const T* right, Index depth, Index stride, Index rows,
                      Index width, T* out) {
  constexpr Index kLane = simd::kLanes<T>;
  for (Index first = 0; depth > 0 && first < rows; first += kTileRows) {
    with_constant<kTileRows>(rows - first, [&](auto tile_rows) {
      for (Index at = 0; at < width; at += kTileVectors * kLane) {
        with_constant<kTileVectors>((width - at) / kLane, [&](auto vectors) {
          subtract_tile<T, decltype(tile_rows)::value, decltype(vectors)::value>(
              left + first, right + at, depth, stride, out + first * stride + at);
        });
      }
    });
  }
}

}  // namespace factorkit::imputation
