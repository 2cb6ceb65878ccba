// The columns that a screen kept, as a dense block of 16-bit integers. Each step bounds from below
// the time at which each of them could enter. That only nominates: the caller decides in float64.
#pragma once

#include "kernels/homotopy/design.hpp"

namespace factorkit::homotopy {

template <Index kWidth>
class Candidates {
 public:
  Candidates(const Rows<kWidth>& rows, const Design& design)
      : rows_(rows),
        design_(design),
        error_((std::sqrt(double(rows.count())) + 1) / kFineUnit),
        columns_(design.columns() + kSpare + 2 * kBlock),
        rounded_(rows.width()) {}

  Index size() const { return size_; }
  bool is_full() const { return size_ == capacity_; }
  int32_t column(Index slot) const { return columns_[slot]; }

  // Takes the columns whose bits are set.
  // Most words hold few bits, and writing four columns regardless avoids a branch on how many.
  void list(const uint64_t* kept) {
    int32_t* out = columns_;
    for (int32_t group = 0, groups = int32_t(design_.groups()); group < groups; ++group) {
      uint64_t bits = kept[group];
      int32_t* const end = out + count_bits(bits);
      do {
        for (int i = 0; i < 4; ++i, bits &= bits - 1) out[i] = group * kGroup + lowest_bit(bits);
        out += 4;
      } while (bits);
      out = end;
    }
    size_ = out - columns_;
    std::fill_n(out, kSpare + kBlock, 0);
  }

  // Drops those whose cosine with `axis` is surely below `cut`. The scan's rounding errors grow
  // with the window, until they let through more columns than the cone does.
  void narrow(const double* axis, double cut) {
    round(axis, 1);
    int32_t* const columns = columns_;
    const uint16_t* const reach = design_.reach.data;
    const float per_reach = float(cut * kFineUnit * kFineUnit / kReachUnit);
    const float error = float((error_ + 3 / kReachUnit) * kFineUnit * kFineUnit);
    Index count = 0;
    for (Index first = 0; first < size_; first += kBlock) {
      float heights[kBlock];
      store(heights, magnitude(to_floats(products_in_place(first))) + error);
      for (Index i = 0, stop = std::min<Index>(kBlock, size_ - first); i < stop; ++i) {
        const int32_t column = columns[count] = columns[first + i];
        count += heights[i] >= reach[column] * per_reach;
      }
    }
    size_ = count;
  }

  // Starts to watch the columns, at the dual point `theta`.
  void gather(const double* theta) {
    reserve();
    const double length = std::sqrt(rows_.dot(theta, theta));
    round(theta, length);
    const float unit = float(length / (kFineUnit * kFineUnit));
    const int32_t* const columns = columns_;
    const uint16_t* const reach = design_.reach.data;
    for (Index first = 0; first < size_; first += kBlock) {
      if constexpr (kShort) copy_block(first);
      const Ints heights = products(first, [&](Index pair) { return rounded_pair(pair); });
      store(heights_ + first, to_floats(heights) * unit);
      store(slopes_ + first, Floats{});
    }
    float* const limits = limits_;
    for (Index slot = 0, size = size_; slot < size; ++slot) {
      limits[slot] = reach[columns[slot]] * kPerReach;
    }
    std::fill_n(limits + size_, kSpare + kBlock, kNever);
    std::fill_n(heights_ + size_, kSpare + kBlock, 0.0f);
    doubt_ = length * error_ + 3 / kReachUnit;
    travel_ = 0;
  }

  // Notes that theta has moved for a `duration` along the e of the last search.
  void move(double duration) {
    travel_ = duration * speed_ / (kFineUnit * kFineUnit);
    doubt_ += duration * speed_ * error_ + 1e-6;
  }

  void retire(Index slot) { limits_[slot] = kNever; }

  // Watches a column again that has just left from the boundary on the side of `sign`.
  void add(int32_t column, double sign) {
    const Index slot = size_++;
    if constexpr (kShort) {
      int32_t* const place = blocks_ + slot / kBlock * kBlock * kPairs + slot % kBlock;
      const int16_t* const fine = design_.fine.row(column);
      for (Index pair = 0; pair < kPairs; ++pair) {
        std::memcpy(place + pair * kBlock, fine + 2 * pair, sizeof(int32_t));
      }
    }
    columns_[slot] = column;
    limits_[slot] = design_.reach[column] * kPerReach;
    heights_[slot] = float(sign) * limits_[slot];
    slopes_[slot] = 0;
  }

  // Sets the direction `e` in which theta moves, which is no longer than `speed`.
  FACTORKIT_INLINE void head_along(const double* e, double speed) {
    speed_ = speed;
    round(e, speed);
  }

  // Rates each column by how soon it may enter. Returns the slot of the likeliest.
  FACTORKIT_INLINE Index search() {
    const float travel = float(travel_), doubt = float(doubt_);
    const float slope_error = float(error_ * kFineUnit * kFineUnit);
    const Index size = size_;
    const int32_t slot_bits = slot_bits_;
    float *const heights = heights_, *const slopes = slopes_;
    const float* const limits = limits_;
    int32_t* const rates = rates_;
    // A short window's direction stays in registers.
    Ints spread[kPairs];
    for (Index pair = 0; kShort && pair < kPairs; ++pair) spread[pair] = rounded_pair(pair);
    const auto direction = [&](Index pair) { return spread[pair]; };
    Ints best{}, second{}, slots = lane_numbers<int32_t>();
    for (Index first = 0; first < size; first += kBlock, slots += kBlock) {
      const Floats slope = to_floats(products(first, direction));
      const Floats height = load(heights + first) + travel * load(slopes + first);
      store(heights + first, height);
      store(slopes + first, slope);
      // Where even the sign of the slope is in doubt, the nearer boundary counts.
      const Floats steepness = magnitude(slope);
      const Floats signed_height =
          bit_cast<Floats>(bit_cast<Ints>(height) ^ (bit_cast<Ints>(slope) & INT32_MIN));
      const Floats ahead = steepness > slope_error ? signed_height : magnitude(height);
      const Floats room = max(load(limits + first) - doubt - ahead, splat(1e-20f));
      // Positive floats order as their bits do, and the lowest bits make way for the slot.
      const Ints rate = (bit_cast<Ints>((steepness + slope_error) / room) & ~slot_bits) | slots;
      store(rates + first, rate);
      second = max(second, min(best, rate));
      best = max(best, rate);
    }
    travel_ = 0;
    top_ = reduce<int32_t>(best, [](Ints a, Ints b) { return max(a, b); });
    rivals_ = best == top_ ? second : best;
    return top_ & slot_bits;
  }

  // Calls `check(slot)`, likeliest first, for each column that may enter within `horizon`.
  // `check` returns the horizon, which it may have shortened.
  template <class Check>
  FACTORKIT_INLINE void nominate(double horizon, Check check) const {
    if (top_ <= bar(horizon)) return;
    int32_t least = bar(check(top_ & slot_bits_));
    if (!bits_above<int32_t>(rivals_, splat(least))) return;
    for (Index first = 0; first < size_; first += kBlock) {
      uint64_t bits = bits_above<int32_t>(load(rates_ + first), splat(least));
      for (; bits; bits &= bits - 1) {
        const Index slot = first + lowest_bit(bits);
        if (rates_[slot] > least && rates_[slot] != top_) least = bar(check(slot));
      }
    }
  }

 private:
  using Sums = Vector<uint32_t>;  // may wrap around on the way
  static constexpr int kBlock = kLanes<int32_t>;
  static constexpr bool kShort = kWidth == kShortWidth;
  static constexpr Index kPairs = kShortWindow / 2;
  static constexpr Index kSpare = 32;  // room for columns that leave between two screens
  static constexpr float kNever = std::numeric_limits<float>::infinity();
  static constexpr float kPerReach = float(1 / kReachUnit);

  static FACTORKIT_INLINE Floats magnitude(Floats x) {
    return bit_cast<Floats>(bit_cast<Ints>(x) & INT32_MAX);
  }

  // Columns that may enter within `horizon` are rated above this, and retired ones are not.
  FACTORKIT_INLINE int32_t bar(double horizon) const {
    const double rate = 0.999 * kFineUnit * kFineUnit / (speed_ * horizon);
    return (bit_cast<int32_t>(float(max(min(rate, 1e20), 1e-20))) & ~slot_bits_) - 1;
  }

  FACTORKIT_INLINE void round(const double* x, double length) {
    const double unit = kFineUnit / length;
    const double* const mask = rows_.mask();
    int16_t* const out = rounded_;
#pragma omp simd
    for (Index i = 0; i < rows_.width(); ++i) out[i] = round_to_short(x[i] * mask[i] * unit);
  }

  FACTORKIT_INLINE Ints rounded_pair(Index pair) const {
    int32_t both;
    std::memcpy(&both, rounded_ + 2 * pair, sizeof both);
    return splat(both);
  }

  // A short window's columns are laid side by side, so that their products need no sum over lanes.
  // A long window's are read too few times to repay that.
  FACTORKIT_INLINE void copy_block(Index first) {
    int32_t* const block = blocks_ + first * kPairs;
    const int32_t* const columns = columns_ + first;
    const int16_t* const fine = design_.fine.data;
    for (Index pair = 0; pair < kPairs; pair += kBlock) {
      Ints tile[kBlock];
      for (int i = 0; i < kBlock; ++i) {
        std::memcpy(tile + i, fine + columns[i] * rows_.width() + 2 * pair, sizeof(Ints));
      }
      transpose<int32_t>(tile);
      // Rows past the last pair spill into the next block, which is written afterwards.
      for (int i = 0; i < kBlock; ++i) store(block + (pair + i) * kBlock, tile[i]);
    }
  }

  // Of a block of columns with the last rounded vector, whose pairs of rows are x(pair).
  template <class Pairs>
  FACTORKIT_INLINE Ints products(Index first, [[maybe_unused]] Pairs x) const {
    if constexpr (kShort) {
      const int32_t* const block = blocks_ + first * kPairs;
      Sums sum{};
      for (Index pair = 0; pair < kPairs; ++pair) {
        sum += Sums(dot_halves(load(block + pair * kBlock), x(pair)));
      }
      return Ints(sum);
    } else {
      return products_in_place(first);
    }
  }

  FACTORKIT_INLINE Ints products_in_place(Index first) const {
    constexpr int kTogether = std::min(kBlock, 8);  // their addresses fit the registers
    const auto pairs_at = [](const int16_t* values) {
      Ints pairs;
      std::memcpy(&pairs, values, sizeof pairs);
      return pairs;
    };
    const Index width = rows_.width();
    Sums sums[kBlock] = {};
    FACTORKIT_UNROLL
    for (int start = 0; start < kBlock; start += kTogether) {
      const int16_t* fine[kTogether];
      for (int i = 0; i < kTogether; ++i) {
        fine[i] = design_.fine.data + columns_[first + start + i] * width;
      }
      Index row = 0;
      do {
        const Ints x = pairs_at(rounded_ + row);
        for (int i = 0; i < kTogether; ++i) {
          sums[start + i] += Sums(dot_halves(pairs_at(fine[i] + row), x));
        }
      } while ((row += 2 * kBlock) < width);
    }
    return Ints(totals<uint32_t>(sums));
  }

  void reserve() {
    capacity_ = size_ + kSpare;
    const Index needed = round_up(capacity_, kBlock) + 2 * kBlock;
    if (needed > reserved_) {
      reserved_ = round_up(needed + needed / 2, kBlock);
      if (kShort) blocks_ = Buffer<int32_t>(reserved_ * kPairs + kBlock * kBlock);
      heights_ = Buffer<float>(reserved_);
      slopes_ = Buffer<float>(reserved_);
      limits_ = Buffer<float>(reserved_);
      rates_ = Buffer<int32_t>(reserved_);
    }
    for (slot_bits_ = 255; slot_bits_ < needed;) slot_bits_ = 2 * slot_bits_ + 1;
  }

  const Rows<kWidth>& rows_;
  const Design& design_;
  const double error_;  // of the inner product of two rounded unit vectors
  Index size_ = 0, capacity_ = 0, reserved_ = 0;
  double speed_ = 0, travel_ = 0;
  double doubt_ = 0;  // bounds the error of the heights
  int32_t slot_bits_ = 0, top_ = 0;
  Ints rivals_{};
  Buffer<int32_t> columns_, blocks_, rates_;
  // With x a column at unit length over all rows: x'theta, x'e and the most that |x'theta| may be.
  Buffer<float> heights_, slopes_, limits_;
  Buffer<int16_t> rounded_;
};

}  // namespace factorkit::homotopy
