#include "kernels/numbers.hpp"

#include <cmath>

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

}  // namespace

void read_numbers(Array1<const std::uint8_t> characters, Array1<const std::int32_t> offsets,
                  Array1<const std::uint8_t> present, Array1<double> values,
                  Array1<std::uint8_t> spellings) {
  const Index count = values.size();
  require(offsets.size() > count && 8 * present.size() >= count && spellings.size() == count,
          "read_numbers: shapes differ");
  for (Index i = 0; i < count; ++i) {
    const Index start = offsets[i], stop = offsets[i + (present[i >> 3] >> (i & 7) & 1)];
    require(0 <= start && start <= stop && stop <= characters.size(), "offset out of range");
    spellings[i] = read_number(characters.data + start, characters.data + stop, values[i]);
  }
}

}  // namespace factorkit
