// The widest vector of the instruction set being built, with the operators of a scalar.
// Compilers without vector extensions get the scalar itself.
#pragma once

#include <cstring>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/array.hpp"

// clang-cl has the extensions, but does not call itself GNU.
#if (defined(__GNUC__) || defined(__clang__)) && !defined(FACTORKIT_SCALAR)
#define FACTORKIT_VECTORS
#define FACTORKIT_UNROLL _Pragma("GCC unroll 16")
#define FACTORKIT_HOT __attribute__((noinline, flatten))  // a loop with the registers to itself
#define FACTORKIT_INLINE_LAMBDA __attribute__((always_inline))
#ifdef __AVX__
#include <immintrin.h>
#endif
#if defined(__AVX512BW__)
#define FACTORKIT_X86(name) _mm512_##name
#elif defined(__AVX2__) && !defined(__AVX512F__)
#define FACTORKIT_X86(name) _mm256_##name
#elif defined(__SSE2__) && !defined(__AVX__)
#include <emmintrin.h>
#define FACTORKIT_X86(name) _mm_##name
#elif defined(__aarch64__)
#include <arm_neon.h>
#define FACTORKIT_NEON
#endif
#else
#define FACTORKIT_UNROLL
#define FACTORKIT_HOT
#define FACTORKIT_INLINE_LAMBDA
#endif
#define FACTORKIT_INLINE inline FACTORKIT_INLINE_LAMBDA

namespace factorkit::simd {

#if defined(__AVX512F__)
inline constexpr int kBytes = 64, kRegisters = 32;
#elif defined(__AVX__)
inline constexpr int kBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kBytes = 16, kRegisters = 32;
#else
inline constexpr int kBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
#ifdef FACTORKIT_VECTORS
  typedef T Type __attribute__((vector_size(Bytes)));
  typedef T Unaligned __attribute__((vector_size(Bytes), aligned(sizeof(T))));
#else
  using Type = T;
  using Unaligned = T;
#endif
};

template <class T>
using Vector = typename VectorOf<T, kBytes>::Type;
template <class T>
inline constexpr Index kLanes = sizeof(Vector<T>) / sizeof(T);

template <class T>
inline Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class T>
inline Vector<T> load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T, kBytes>::Unaligned*>(source);
}

template <class T>
inline void store(T* target, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T, kBytes>::Unaligned*>(target) = value;
}

template <class V>
inline V min(V a, V b) {
  return a < b ? a : b;
}
template <class V>
inline V max(V a, V b) {
  return a > b ? a : b;
}

// GCC spells the templates above as a comparison and a blend, which is twice the work.
#if defined(FACTORKIT_VECTORS) && defined(__AVX512F__)
inline Vector<double> min(Vector<double> a, Vector<double> b) { return _mm512_min_pd(a, b); }
inline Vector<double> max(Vector<double> a, Vector<double> b) { return _mm512_max_pd(a, b); }
inline Vector<float> min(Vector<float> a, Vector<float> b) { return _mm512_min_ps(a, b); }
inline Vector<float> max(Vector<float> a, Vector<float> b) { return _mm512_max_ps(a, b); }
#elif defined(FACTORKIT_VECTORS) && defined(__AVX__)
inline Vector<double> min(Vector<double> a, Vector<double> b) { return _mm256_min_pd(a, b); }
inline Vector<double> max(Vector<double> a, Vector<double> b) { return _mm256_max_pd(a, b); }
inline Vector<float> min(Vector<float> a, Vector<float> b) { return _mm256_min_ps(a, b); }
inline Vector<float> max(Vector<float> a, Vector<float> b) { return _mm256_max_ps(a, b); }
#endif

template <class V>
inline V abs(V value) {
  return max(value, -value);
}

template <class T, class V, std::size_t... Lane>
inline auto add_halves(V value, std::index_sequence<Lane...>) {
  using Half = typename VectorOf<T, sizeof(V) / 2>::Type;
  return Half{value[Lane]...} + Half{value[sizeof...(Lane) + Lane]...};
}

template <class T, class V>
inline T sum(V value) {
  if constexpr (sizeof(V) == sizeof(T)) {
    return value;
  } else if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return value[0] + value[1];
  } else {
    return sum<T>(add_halves<T>(value, std::make_index_sequence<sizeof(V) / sizeof(T) / 2>{}));
  }
}

// The sum of a[i] * b[i], times weights[i] if given. The order of the additions depends on `count`
// alone, not on where the arrays lie. Two sums overlap in the pipeline.
template <class T, class... Weight>
FACTORKIT_INLINE T dot(const T* a, const T* b, Index count, const Weight*... weights) {
  const auto term = [=](Index i) { return (load(weights + i) * ... * load(a + i)) * load(b + i); };
  Vector<T> even{}, odd{};
  Index i = 0;
  for (; i + 2 * kLanes<T> <= count; i += 2 * kLanes<T>) {
    even += term(i);
    odd += term(i + kLanes<T>);
  }
  if (i + kLanes<T> <= count) even += term(std::exchange(i, i + kLanes<T>));
  T total = sum<T>(even + odd);
  for (; i < count; ++i) total += (weights[i] * ... * a[i]) * b[i];
  return total;
}

using Doubles = Vector<double>;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Shorts = Vector<int16_t>;
using Words = Vector<uint16_t>;  // sums of these may wrap around

template <class To, class From>
FACTORKIT_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
FACTORKIT_INLINE Vector<T> lane_numbers() {
  T numbers[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = T(lane);
  return load(numbers);
}

template <class T>
FACTORKIT_INLINE T first_lane(Vector<T> lanes) {
  T value;
  std::memcpy(&value, &lanes, sizeof value);
  return value;
}

// The lower (or upper) blocks of `kStep` lanes of a and b, interleaved.
template <int kStep, bool kUpper, class V, int... kLane>
FACTORKIT_INLINE V interleave(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int kCount = sizeof...(kLane);
#if defined(FACTORKIT_VECTORS) && defined(__clang__)
  return __builtin_shufflevector(
      a, b, (kLane + (kLane & kStep ? kCount - kStep : 0) + kUpper * kStep)...);
#elif defined(FACTORKIT_VECTORS)
  using Order = decltype(a < b);
  return __builtin_shuffle(
      a, b, Order{(kLane + (kLane & kStep ? kCount - kStep : 0) + kUpper * kStep)...});
#else
  return kUpper && kCount ? b : a;
#endif
}

template <class T, int kStep, bool kUpper>
FACTORKIT_INLINE Vector<T> interleave(Vector<T> a, Vector<T> b) {
  return interleave<kStep, kUpper>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T, int kStep = kLanes<T> / 2, class Combine>
FACTORKIT_INLINE T reduce(Vector<T> a, Combine combine) {
  if constexpr (kStep == 0) {
    return first_lane<T>(a);
  } else {
    return reduce<T, kStep / 2>(combine(a, interleave<T, kStep, true>(a, a)), combine);
  }
}

// Lane i is the total of rows[i]. The rows are overwritten.
template <class T, int kStep = kLanes<T> / 2>
FACTORKIT_INLINE Vector<T> totals(Vector<T>* rows) {
  if constexpr (kStep == 0) {
    return rows[0];
  } else {
    for (int i = 0; i < kStep; ++i) {
      rows[i] = interleave<T, kStep, false>(rows[i], rows[i + kStep]) +
                interleave<T, kStep, true>(rows[i], rows[i + kStep]);
    }
    return totals<T, kStep / 2>(rows);
  }
}

// Of a square with as many rows as lanes.
template <class T, int kStep = kLanes<T> / 2>
FACTORKIT_INLINE void transpose(Vector<T>* rows) {
  if constexpr (kStep > 0) {
    FACTORKIT_UNROLL
    for (int pair = 0; pair < kLanes<T> / 2; ++pair) {
      const int i = pair / kStep * 2 * kStep + pair % kStep;
      const Vector<T> a = rows[i], b = rows[i + kStep];
      rows[i] = interleave<T, kStep, false>(a, b);
      rows[i + kStep] = interleave<T, kStep, true>(a, b);
    }
    transpose<T, kStep / 2>(rows);
  }
}

FACTORKIT_INLINE Floats to_floats(Ints lanes) {
#ifdef FACTORKIT_VECTORS
  return __builtin_convertvector(lanes, Floats);
#else
  return float(lanes);
#endif
}

// The product of the low halves plus that of the high halves, all signed.
FACTORKIT_INLINE Ints dot_halves(Ints a, Ints b) {
#ifdef FACTORKIT_X86
  using Raw = Vector<long long>;
  return Ints(FACTORKIT_X86(madd_epi16)(Raw(a), Raw(b)));
#elif defined(FACTORKIT_NEON)
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#else
  const auto low = [](Ints x) { return Ints(Vector<uint32_t>(x) << 16) >> 16; };
  return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

// The same for the unsigned bytes of a and the signed bytes of b. It must fit 15 bits and a sign.
FACTORKIT_INLINE Words dot_bytes(Words a, Words b) {
#if defined(FACTORKIT_X86) && defined(__AVX2__)
  using Raw = Vector<long long>;
  return Words(FACTORKIT_X86(maddubs_epi16)(Raw(a), Raw(b)));
#else
  return Words((a & 255) * Words(Shorts(b << 8) >> 8) + (a >> 8) * Words(Shorts(b) >> 8));
#endif
}

// a * b / 65,536, rounded down.
FACTORKIT_INLINE Words scale_down(Words a, uint16_t b) {
#ifdef FACTORKIT_X86
  using Raw = Vector<long long>;
  return Words(FACTORKIT_X86(mulhi_epu16)(Raw(a), Raw(splat(b))));
#elif defined(FACTORKIT_NEON)
  const uint16x8_t x = uint16x8_t(a);
  const uint32x4_t low = vmull_n_u16(vget_low_u16(x), b), high = vmull_high_n_u16(x, b);
  return Words(vuzp2q_u16(uint16x8_t(low), uint16x8_t(high)));
#else
  uint16_t lanes[kLanes<uint16_t>];
  store(lanes, a);
  for (uint16_t& lane : lanes) lane = uint16_t(uint32_t{lane} * b >> 16);
  return load(lanes);
#endif
}

// One bit per lane: whether a > b.
template <class T>
FACTORKIT_INLINE uint64_t bits_above(Vector<T> a, Vector<T> b) {
#ifdef FACTORKIT_X86
  using Raw = Vector<long long>;
#ifdef __AVX512BW__
  if constexpr (sizeof(T) == 2) return _mm512_cmpgt_epi16_mask(Raw(a), Raw(b));
  if constexpr (sizeof(T) == 4) return _mm512_cmpgt_epi32_mask(Raw(a), Raw(b));
  if constexpr (sizeof(T) == 8) return _mm512_cmp_pd_mask(Doubles(a), Doubles(b), _CMP_GT_OQ);
#else
  if constexpr (sizeof(T) == 4) return FACTORKIT_X86(movemask_ps)(Floats(a > b));
  if constexpr (sizeof(T) == 8) return FACTORKIT_X86(movemask_pd)(Doubles(a > b));
  // Packing works within each 16 bytes.
  const uint32_t bits = FACTORKIT_X86(movemask_epi8)(FACTORKIT_X86(packs_epi16)(Raw(a > b), Raw{}));
  return (bits | bits >> 8) & 0xffff;
#endif
#elif defined(FACTORKIT_NEON)
  // NEON has no mask registers, so each lane keeps its own bit and the lanes are added up.
  const auto above = a > b;
  if constexpr (sizeof(T) == 2) {
    return vaddvq_u16(uint16x8_t(above) & uint16x8_t{1, 2, 4, 8, 16, 32, 64, 128});
  }
  if constexpr (sizeof(T) == 4) return vaddvq_u32(uint32x4_t(above) & uint32x4_t{1, 2, 4, 8});
  if constexpr (sizeof(T) == 8) return vaddvq_u64(uint64x2_t(above) & uint64x2_t{1, 2});
#else
  T left[kLanes<T>], right[kLanes<T>];
  store(left, a);
  store(right, b);
  uint64_t bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= uint64_t{left[lane] > right[lane]} << lane;
  return bits;
#endif
}

// One bit per lane: whether low < value <= high.
FACTORKIT_INLINE unsigned lanes_between(Doubles value, double low, double high) {
  return unsigned(bits_above<double>(value, splat(low)) & ~bits_above<double>(value, splat(high)));
}

FACTORKIT_INLINE int count_bits(uint64_t bits) {
#ifdef FACTORKIT_VECTORS
  return __builtin_popcountll(bits);
#else
  int count = 0;
  for (; bits; bits &= bits - 1) ++count;
  return count;
#endif
}

// A hint that memory will be read soon; at a `Locality` of 2, not at once. It never faults.
template <int Locality = 3>
FACTORKIT_INLINE void prefetch([[maybe_unused]] const void* address) {
#ifdef FACTORKIT_VECTORS
  __builtin_prefetch(address, 0, Locality);
#endif
}

// The place of the lowest bit; 63 if there is none.
FACTORKIT_INLINE int lowest_bit(uint64_t bits) {
  bits |= uint64_t{1} << 63;
#ifdef FACTORKIT_VECTORS
  return __builtin_ctzll(bits);
#else
  return count_bits(~bits & (bits - 1));
#endif
}

// Rounds to the nearest whole number, modulo 65,536, in a way that vectorises.
FACTORKIT_INLINE int16_t round_to_short(double value) {
  return int16_t(bit_cast<int64_t>(value + 0x1.8p52));
}

constexpr Index round_up(Index count, Index step) { return (count + step - 1) / step * step; }

// Calls `run` with min(count, Most) as a compile-time constant. `count` is at least 1.
template <int Most, class Run>
FACTORKIT_INLINE void with_constant(Index count, Run run) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, run);
  }
  run(std::integral_constant<int, Most>{});
}

template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t kCacheLine{64};

  AlignedAllocator() = default;
  template <class Other>
  AlignedAllocator(const AlignedAllocator<Other>&) {}
  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kCacheLine));
  }
  void deallocate(T* data, std::size_t) { ::operator delete(data, kCacheLine); }
  bool operator==(const AlignedAllocator&) const { return true; }
  bool operator!=(const AlignedAllocator&) const { return false; }
};

template <class T>
using Buffer = std::vector<T, AlignedAllocator<T>>;

}  // namespace factorkit::simd
