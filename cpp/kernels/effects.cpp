#include "kernels/effects.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/simd.hpp"

namespace factorkit {
namespace {

using simd::Doubles;
constexpr Index kLanes = simd::kLanes<double>;
constexpr Index kChunk = 64;  // rows, which stay in the first cache as they are worked on

// A width that the compiler knows for the usual model of up to six regressors.
template <class Body>
void with_width(Index width, Body body) {
  require(width > 0 && width % kEffectLanes == 0, "effects: a table is not padded");
  if (width == kEffectLanes) return body(std::integral_constant<Index, kEffectLanes>{});
  body(width);
}

void check_codes(GroupCodes codes, Index rows, Index levels) {
  require(codes.size() == rows, "effects: shapes differ");
  std::uint32_t largest = 0;
  for (Index i = 0; i < rows; ++i) largest = std::max(largest, std::uint32_t(codes[i]));
  require(rows == 0 || Index{largest} < levels, "effects: code out of range");
}

FACTORKIT_INLINE double weight_of(Array1<const double> weights, Index row) {
  return weights.size() ? weights[row] : 1.0;
}

// Turns the columns, less their origins, into rows, a chunk at a time. A 1 follows the last column.
class RowChunks {
 public:
  template <class Table>
  RowChunks(const ColumnList& columns, Array1<const double> origins, Array1<const double> weights,
            GroupCodes first, GroupCodes second, Table first_table, Table second_table)
      : columns_(columns),
        origins_(origins),
        first_(first),
        count_(Index(columns.size())),
        width_(first_table.cols()),
        buffer_(kChunk * width_, 0.0) {
    const Index rows = first.size();
    require(count_ < width_ && origins.size() == count_ && second_table.cols() == width_ &&
                (weights.size() == 0 || weights.size() == rows),
            "effects: shapes differ");
    for (const auto& column : columns) require(column.size() == rows, "effects: shapes differ");
    check_codes(first, rows, first_table.rows());
    if (second.size()) check_codes(second, rows, second_table.rows());
  }

  // Calls visit(start, size, rows) on each chunk.
  template <class Width, class Visit>
  FACTORKIT_INLINE void each(Width width, Visit visit) {
    double* rows = buffer_.data();
    for (Index start = 0; start < first_.size(); start += kChunk) {
      const Index size = std::min(kChunk, first_.size() - start);
      const Index whole = size - size % kLanes;
      for (Index j = 0; j < width; j += kLanes) {
        for (Index i = 0; i < whole; i += kLanes) {
          Doubles square[kLanes];
          FACTORKIT_UNROLL
          for (Index k = 0; k < kLanes; ++k) {
            if (j + k < count_) {
              const double* values = columns_[j + k].data + start + i;
              simd::prefetch(values + std::min(2 * kChunk, first_.size() - start - i));
              square[k] = simd::load(values) - origins_[j + k];
            } else {
              square[k] = simd::splat(double(j + k == count_));
            }
          }
          simd::transpose<double>(square);
          FACTORKIT_UNROLL
          for (Index k = 0; k < kLanes; ++k) simd::store(rows + (i + k) * width + j, square[k]);
        }
      }
      for (Index i = whole; i < size; ++i) {
        for (Index j = 0; j < width; ++j) {
          rows[i * width + j] = j < count_ ? columns_[j][start + i] - origins_[j] : j == count_;
        }
      }
      visit(start, size, rows);
    }
  }

 private:
  const ColumnList& columns_;
  Array1<const double> origins_;
  GroupCodes first_;
  Index count_, width_;
  simd::Buffer<double> buffer_;
};

// Adds each row times its scale to its level. A run of one level is summed in a register.
template <class Width, class Row, class Scale>
FACTORKIT_INLINE void add_to_levels(double* sums, const std::int32_t* codes, Index size,
                                    Width width, Row row, Scale scale) {
  for (Index j = 0; j < width; j += kLanes) {
    for (Index i = 0; i < size;) {
      const std::int32_t code = codes[i];
      Doubles total = simd::load(sums + code * width + j);
      do {
        total += scale(i) * simd::load(row(i) + j);
      } while (++i < size && codes[i] == code);
      simd::store(sums + code * width + j, total);
    }
  }
}

template <class Width, class Weight>
FACTORKIT_INLINE void add_products(double* products, const double* rows, Index size, Width width,
                                   Weight weight) {
  for (Index top = 0; top < width; top += kEffectLanes) {
    for (Index j = 0; j < top + kEffectLanes; j += kLanes) {
      Doubles totals[kEffectLanes] = {};
      for (Index i = 0; i < size; ++i) {
        const double* row = rows + i * width;
        const Doubles weighted = weight(i) * simd::load(row + j);
        FACTORKIT_UNROLL
        for (Index k = 0; k < kEffectLanes; ++k) totals[k] += row[top + k] * weighted;
      }
      for (Index k = 0; k < kEffectLanes; ++k) {
        double* target = products + (top + k) * width + j;
        simd::store(target, simd::load(target) + totals[k]);
      }
    }
  }
}

}  // namespace

void spread_codes(GroupCodes codes, GroupCodes order, Array1<std::int32_t> out) {
  check_codes(order, codes.size(), out.size());
  for (Index i = 0, count = codes.size(); i < count; ++i) out[order[i]] = codes[i];
}

void sum_by_level(const ColumnList& columns, Array1<const double> origins,
                  Array1<const double> weights, GroupCodes first, GroupCodes second,
                  Array2<double> first_sums, Array2<double> second_sums, Array1<double> reach,
                  Array2<double> products) {
  RowChunks chunks(columns, origins, weights, first, second, first_sums, second_sums);
  require(reach.size() == first_sums.cols() && products.cols() == reach.size() &&
              (products.rows() == 0 || products.rows() == reach.size()),
          "effects: shapes differ");
  with_width(first_sums.cols(), [&](auto width) {
    chunks.each(width, [&](Index start, Index size, const double* rows) {
      const auto row = [=](Index i) { return rows + i * width; };
      const auto weight = [=](Index i) { return weight_of(weights, start + i); };
      add_to_levels(first_sums.data, first.data + start, size, width, row, weight);
      if (second.size())
        add_to_levels(second_sums.data, second.data + start, size, width, row, weight);
      if (products.rows()) add_products(products.data, rows, size, width, weight);
      for (Index j = 0; j < width; j += kLanes) {
        Doubles largest = simd::load(reach.data + j);
        Doubles lowest{};
        for (Index i = 0; i < size; ++i) {
          largest = simd::max(largest, simd::load(row(i) + j));
          lowest = simd::min(lowest, simd::load(row(i) + j));
        }
        simd::store(reach.data + j, simd::max(largest, -lowest));
      }
    });
  });
}

void carry_levels(Array2<const double> values, Array1<const double> weights, GroupCodes from,
                  GroupCodes to, Array2<double> sums) {
  const Index rows = from.size();
  require(values.cols() == sums.cols() && (weights.size() == 0 || weights.size() == rows),
          "effects: shapes differ");
  check_codes(from, rows, values.rows());
  check_codes(to, rows, sums.rows());
  with_width(sums.cols(), [&](auto width) {
    add_to_levels(
        sums.data, to.data, rows, width, [=](Index i) { return values.data + from[i] * width; },
        [=](Index i) { return weight_of(weights, i); });
  });
}

void link_levels(GroupCodes first, GroupCodes second, Index first_count, Index used,
                 Array1<std::int32_t> labels) {
  check_codes(first, first.size(), first_count);
  check_codes(second, first.size(), labels.size());
  std::iota(labels.data, labels.data + labels.size(), 0);
  const auto lowest = [&](std::int32_t level) {
    while (labels[level] != level) level = labels[level] = labels[labels[level]];
    return level;
  };
  std::vector<std::int32_t> partners(first_count, -1);
  for (Index row = 0; row < first.size() && used > 1; ++row) {
    std::int32_t& partner = partners[first[row]];
    const std::int32_t own = lowest(second[row]), other = partner < 0 ? own : lowest(partner);
    used -= own != other;
    partner = labels[std::max(own, other)] = std::min(own, other);
  }
  for (Index level = 0; level < labels.size(); ++level) labels[level] = labels[labels[level]];
}

void within_scores(const ColumnList& columns, Array1<const double> origins,
                   Array1<const double> weights, GroupCodes first, GroupCodes second,
                   Array2<const double> first_effects, Array2<const double> second_effects,
                   Array1<const double> mix, GroupCodes clusters, Array1<double> residuals,
                   Array2<double> sums) {
  RowChunks chunks(columns, origins, weights, first, second, first_effects, second_effects);
  require(mix.size() == first_effects.cols() && sums.cols() == mix.size() &&
              residuals.size() == first.size(),
          "effects: shapes differ");
  check_codes(clusters, first.size(), sums.rows());
  with_width(sums.cols(), [&](auto width) {
    chunks.each(width, [&](Index start, Index size, double* rows) {
      for (Index i = 0; i < size; ++i) {
        double* row = rows + i * width;
        const double* own = first_effects.data + first[start + i] * width;
        const double* other =
            second.size() ? second_effects.data + second[start + i] * width : nullptr;
        Doubles total{};
        for (Index j = 0; j < width; j += kLanes) {
          Doubles left = simd::load(row + j) - simd::load(own + j);
          if (other) left -= simd::load(other + j);
          simd::store(row + j, left);
          total += simd::load(mix.data + j) * left;
        }
        residuals[start + i] = simd::sum<double>(total);
      }
      add_to_levels(
          sums.data, clusters.data + start, size, width, [=](Index i) { return rows + i * width; },
          [=](Index i) { return weight_of(weights, start + i) * residuals[start + i]; });
    });
  });
}

}  // namespace factorkit
