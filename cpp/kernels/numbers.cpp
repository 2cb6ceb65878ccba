#include "kernels/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

enum Spelling {
  kNumber = 1,
  kPoint = 2,
  kComma = 4,
  kClear = 8,
  kCode = 16,
  kHard = 32,
  kWord = 64
};

constexpr double kPowers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                              1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                              1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
constexpr Index kLastExactPower = 22, kExactDigits = 15, kMostDigits = 18;

using Cursor = const std::uint8_t*;

bool is_padding(std::uint8_t character) { return character == ' ' || character == '\t'; }

// Appends the digits at `at` to `number`, which may wrap round, and returns how many they were.
Index take_digits(Cursor& at, Cursor end, std::uint64_t& number) {
  const Cursor start = at;
  for (unsigned digit; at < end && (digit = *at - '0') < 10; ++at) number = 10 * number + digit;
  return at - start;
}

// Passes over a sign, and returns whether it was a minus.
bool take_sign(Cursor& at, Cursor end) {
  if (at == end) return false;
  const bool minus = *at == '-';
  at += minus | (*at == '+');
  return minus;
}

// Of digits too many for a double. The remainder corrects the division, unless the true quotient is
// so near the middle of two doubles that the error of the correction could decide: then it is NaN.
double long_quotient(std::int64_t digits, double power) {
  const double high = double(digits), low = double(digits - std::int64_t(high));
  const double quotient = high / power, rest = (std::fma(-quotient, power, high) + low) / power;
  const double rounded = quotient + rest * (1 + 1e-9);
  return rounded == quotient + rest * (1 - 1e-9) ? rounded : kMissing;
}

int read_number(Cursor at, Cursor end, double& value) {
  value = kMissing;
  while (at < end && is_padding(*at)) ++at;
  if (at == end) return 0;
  while (is_padding(end[-1])) --end;

  const bool minus = take_sign(at, end);
  const Cursor first = at;
  std::uint64_t digits = 0;
  const Index whole = take_digits(at, end, digits);
  const int sign = at == end ? 0 : *at == '.' ? kPoint : *at == ',' ? kComma : 0;
  at += sign != 0;
  const Index decimals = take_digits(at, end, digits);
  Index count = whole + decimals, places = decimals;
  if (count == 0) return kWord;

  const bool has_exponent = at < end;
  if (has_exponent) {
    if ((*at++ | 32) != 'e') return kWord;
    const bool shrinks = take_sign(at, end);
    std::uint64_t exponent = 0;
    const Index length = take_digits(at, end, exponent);
    if (length == 0 || at < end) return kWord;
    places = length > 3 ? -1 : shrinks ? places + Index(exponent) : places - Index(exponent);
  }

  const bool zero_led = *first == '0';
  int spelling = kNumber | sign;
  if (sign) {
    spelling |= decimals != 3 || whole == 0 || whole > 3 || zero_led || has_exponent ? kClear : 0;
  } else {
    spelling |= (zero_led && digits) || whole > kExactDigits || has_exponent ? kCode : 0;
  }
  // Leading zeros cannot have made it wrap.
  for (at = first; count > kMostDigits && at < end && *at <= '0'; ++at) count -= *at == '0';
  if (count > kMostDigits || places < 0 || places > kLastExactPower) return spelling | kHard;
  const double size = count <= kExactDigits ? std::int64_t(digits) / kPowers[places]
                                            : long_quotient(digits, kPowers[places]);
  value = std::copysign(size, 0.5 - minus);  // a branch on the sign could not be predicted
  return std::isnan(size) ? spelling | kHard : spelling;
}

// Many files have at most eight characters after each sign, as in -0.012345. Such cells are read
// a vector at a time, each as one little-endian word.
using Word = std::uint64_t;
using Words = simd::Vector<Word>;
constexpr Word kEachByte = 0x0101010101010101;
constexpr Index kBatch = 256, kLongestShort = 9;
constexpr bool kHasWideVectors = simd::kLanes<Word> >= 4;  // narrower ones lose to read_number

struct Batch {
  Word words[kBatch];  // the eight bytes that end each cell
  Word lengths[kBatch];
  Word initials[kBatch];   // each cell's first byte
  Word spellings[kBatch];  // kHard where it takes read_number to tell
  double values[kBatch];
};

// Of a digit in each byte, the first in the lowest.
simd::Doubles word_value(Words digits) {
  digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
  digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
  digits = (digits * 10000 + (digits >> 32)) & 0xffffffff;
  return simd::bit_cast<simd::Doubles>(digits | simd::bit_cast<Word>(0x1p52)) - 0x1p52;
}

void read_short_numbers(Batch& batch) {
  const auto all = simd::splat<Word>;
  for (Index i = 0; i < kBatch; i += simd::kLanes<Word>) {
    const Words written = simd::load(batch.lengths + i);
    const Words minus = simd::load(batch.initials + i) == '-' ? all(1) : all(0);
    const Words length = written - minus, unused = (64 - 8 * length) & 63;
    const Words from_first = (simd::load(batch.words + i) ^ '0' * kEachByte) >> unused;
    const Words word = from_first << unused, first = from_first & 255;
    // 1 in each byte that is no digit. For one decimal sign, that spells the number's divisor.
    const Words mark = (((word + (127 - 9) * kEachByte) | word) >> 7) & kEachByte;
    const Words closed_up = (word & (0 - (mark << 8))) | (word & (mark - 1)) << 8;
    const auto size = mark == 0 ? word_value(word) : word_value(closed_up) / word_value(mark);

    const Words marked = word & ((mark << 8) - mark), hard = all(kHard);
    const Words thousands =
        (mark == Word{1} << 32) & (length - 5 < 3) & (first != 0) ? all(0) : all(kClear);
    Words spelling = marked == mark * (',' ^ '0') ? kNumber + kComma + thousands : hard;
    spelling = marked == mark * ('.' ^ '0') ? kNumber + kPoint + thousands : spelling;
    spelling = ((mark & (mark - 1)) != 0) | (length == 1) ? hard : spelling;
    spelling = mark == 0 ? ((first == 0) & (length > 1) ? hard : all(kNumber)) : spelling;
    spelling = written == 0 ? all(0) : length - 1 < 8 ? spelling : hard;
    simd::store(batch.spellings + i, spelling);
    simd::store(batch.values + i, written == 0 ? simd::splat(kMissing) : minus == 1 ? -size : size);
  }
}

}  // namespace

void read_numbers(Array1<const std::uint8_t> characters, Array1<const std::int32_t> offsets,
                  Array1<const std::uint8_t> present, Array1<double> values,
                  Array1<std::uint8_t> spellings) {
  const Index total = values.size(), size = characters.size();
  require(offsets.size() > total && 8 * present.size() >= total && spellings.size() == total,
          "read_numbers: shapes differ");
  int falls = offsets[0] < 0 || offsets[total] > size;
  for (Index i = 0; i < total; ++i) falls |= offsets[i + 1] < offsets[i];
  require(!falls, "offset out of range");
  const auto start_of = [=](Index cell) { return characters.data + offsets[cell]; };
  const auto end_of = [=](Index cell) {
    return start_of(cell + (present[cell >> 3] >> (cell & 7) & 1));
  };
  Batch batch;
  for (Index first = 0; first < total; first += kBatch) {
    const Index stop = std::min(first + kBatch, total);
    // Words are read from before a cell, and an initial from after an empty one.
    const bool is_inside = stop < total && offsets[first] >= 8 && offsets[stop] < size;
    const bool is_short =
        kHasWideVectors && is_inside && offsets[stop] - offsets[first] <= kLongestShort * kBatch;
    if (is_short) {
      for (Index i = 0; i < kBatch; ++i) {
        const Cursor at = start_of(first + i), end = end_of(first + i);
        std::memcpy(batch.words + i, end - 8, 8);
        batch.lengths[i] = end - at;
        batch.initials[i] = *at;
      }
      read_short_numbers(batch);
      std::copy_n(batch.values, kBatch, values.data + first);
      std::copy_n(batch.spellings, kBatch, spellings.data + first);
    }
    for (Index cell = first; cell < stop; ++cell) {
      if (is_short && spellings[cell] != kHard) continue;
      spellings[cell] = read_number(start_of(cell), end_of(cell), values[cell]);
    }
  }
}

}  // namespace factorkit
