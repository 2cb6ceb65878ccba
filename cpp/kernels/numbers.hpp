// Cells of text to numbers, with how each one is spelled.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// Cell i is characters[offsets[i]:offsets[i + 1]] if bit i of `present` is set, as in Arrow, and
// may be padded. Its spelling is a sum of the flags in panel/numbers.py. Its value is NaN if it is
// no number, or if it might not be rounded correctly here: that is flagged as hard.
void read_numbers(Array1<const std::uint8_t> characters, Array1<const std::int32_t> offsets,
                  Array1<const std::uint8_t> present, Array1<double> values,
                  Array1<std::uint8_t> spellings);

}  // namespace factorkit
