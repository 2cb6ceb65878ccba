#include "kernels/robust/normal_equations.hpp"

#include <cmath>

namespace factorkit::robust {
namespace {

// A tile of sums this large, and the vectors that feed it, just fill the registers.
constexpr int kHeight = simd::kRegisters == 32 ? 6 : 4;
constexpr int kWidth = simd::kRegisters == 32 ? 4 : 3;
constexpr int kBorder = 8;

// The products among `Size` columns. With `Keep`, their weighted values are saved for `rectangle`.
template <int Size, bool Keep, class T>
FACTORKIT_HOT void triangle(const T* x, Index stride, const T* weights, Index rows, T* weighted,
                            double* out, Index out_stride) {
  Vector<T> sums[Size][Size] = {};
  for (Index i = 0; i < rows; i += kLanes<T>) {
    Vector<T> values[Size];
    const Vector<T> weight = load(weights + i);
    FACTORKIT_UNROLL
    for (int b = 0; b < Size; ++b) {
      values[b] = load(x + b * stride + i);
      const Vector<T> product = weight * values[b];
      if (Keep) store(weighted + i * Size + b * kLanes<T>, product);
      FACTORKIT_UNROLL
      for (int a = 0; a <= b; ++a) sums[a][b] += values[a] * product;
    }
  }
  FACTORKIT_UNROLL
  for (int b = 0; b < Size; ++b) {
    FACTORKIT_UNROLL
    for (int a = 0; a <= b; ++a) out[a * out_stride + b] += simd::sum<T>(sums[a][b]);
  }
}

template <int Width, class T>
FACTORKIT_HOT void rectangle(const T* x, Index stride, const T* weighted, Index rows, double* out,
                             Index out_stride) {
  Vector<T> sums[Width][kHeight] = {};
  for (Index i = 0; i < rows; i += kLanes<T>) {
    Vector<T> values[Width];
    FACTORKIT_UNROLL
    for (int a = 0; a < Width; ++a) values[a] = load(x + a * stride + i);
    FACTORKIT_UNROLL
    for (int b = 0; b < kHeight; ++b) {
      const Vector<T> product = load(weighted + i * kHeight + b * kLanes<T>);
      FACTORKIT_UNROLL
      for (int a = 0; a < Width; ++a) sums[a][b] += values[a] * product;
    }
  }
  FACTORKIT_UNROLL
  for (int a = 0; a < Width; ++a) {
    FACTORKIT_UNROLL
    for (int b = 0; b < kHeight; ++b) out[a * out_stride + b] += simd::sum<T>(sums[a][b]);
  }
}

// Each group's products with `Size` columns, and with `Squares` also with itself.
template <int Size, bool Squares, class T>
FACTORKIT_HOT void border(const Groups<T>& groups, const T* x, Index stride, const T* weights,
                          double* out, Index out_stride, double* squares) {
  const T* values = groups.values();
  for (const Run& run : groups.runs) {
    Vector<T> sums[Size] = {}, square{};
    const Index first = run.start & -kLanes<T>;
    const T length = T(run.stop - run.start);
    Vector<T> places = simd::lane_numbers<T>() - T(run.start - first);
    for (Index i = first; i < run.stop; i += kLanes<T>, places += T(kLanes<T>)) {
      const Vector<T> value = load(values + i), weighted = value * load(weights + i);
      const Vector<T> product = (places >= T(0)) & (places < length) ? weighted : Vector<T>{};
      if (Squares) square += product * value;
      FACTORKIT_UNROLL
      for (int b = 0; b < Size; ++b) sums[b] += product * load(x + b * stride + i);
    }
    if (Squares) squares[run.group] += simd::sum<T>(square);
    FACTORKIT_UNROLL
    for (int b = 0; b < Size; ++b) out[run.group * out_stride + b] += simd::sum<T>(sums[b]);
  }
}

}  // namespace

NormalEquations::NormalEquations(Index terms, Index groups, Index rows)
    : terms_(terms),
      groups_(groups),
      stride_(round_up(terms - groups + 1, kLanes<double>)),
      typical_(static_cast<double>(rows)),
      products_((terms + 1) * stride_),
      upper_(products_.size()),
      group_squares_(groups),
      inverse_pivots_(terms) {}

template <class T>
void NormalEquations::accumulate(const Groups<T>& groups, const Columns<T>& x, const T* weights) {
  std::fill(products_.begin(), products_.end(), 0.0);
  alignas(64) T weighted[kHeight * kChunk<T>];
  const Index count = terms_ - groups_ + 1, leading = (count - 1) % kHeight + 1;
  double* const corner = &products_[groups_ * stride_];
  const Index chunk = count == leading ? 8 * kChunk<T> : kChunk<T>;
  for (Index start = 0; start < x.padded; start += chunk) {
    const Index rows = std::min(chunk, x.padded - start);
    simd::with_constant<kHeight>(leading, [&](auto size) {
      triangle<decltype(size)::value, false>(x[0] + start, x.stride, weights + start, rows,
                                             weighted, corner, stride_);
    });
    for (Index b = leading; b < count; b += kHeight) {
      triangle<kHeight, true>(x[b] + start, x.stride, weights + start, rows, weighted,
                              corner + b * stride_ + b, stride_);
      for (Index a = 0; a < b; a += kWidth) {
        simd::with_constant<kWidth>(b - a, [&](auto width) {
          rectangle<decltype(width)::value>(x[a] + start, x.stride, weighted, rows,
                                            corner + a * stride_ + b, stride_);
        });
      }
    }
  }
  std::fill(group_squares_.begin(), group_squares_.end(), 0.0);
  for (Index b = 0; groups_ > 0 && b < count; b += kBorder) {
    simd::with_constant<kBorder>(count - b, [&](auto size) {
      constexpr int kSize = decltype(size)::value;
      const auto add = b == 0 ? border<kSize, true, T> : border<kSize, false, T>;
      add(groups, x[b], x.stride, weights, &products_[b], stride_, group_squares_.data());
    });
  }
}

template void NormalEquations::accumulate(const Groups<float>&, const Columns<float>&,
                                          const float*);
template void NormalEquations::accumulate(const Groups<double>&, const Columns<double>&,
                                          const double*);

bool NormalEquations::take_remainder(const NormalEquations& whole, const NormalEquations& first,
                                     const NormalEquations& second) {
  for (std::size_t i = 0; i < products_.size(); ++i) {
    products_[i] = whole.products_[i] - first.products_[i] - second.products_[i];
  }
  for (Index j = 0; j <= terms_; ++j) {
    if (!((*this)(j, j) >= 1e-3 * whole(j, j))) return false;
  }
  return true;
}

// Gaussian elimination in whole vectors; what that leaves below the diagonal is never read.
bool NormalEquations::eliminate(double tolerance, double ridge, const double* anchor) {
  std::copy(products_.begin(), products_.end(), upper_.begin());
  const Index terms = terms_, groups = groups_, stride = stride_, others = terms - groups;
  double *upper = upper_.data(), *corner = upper + groups * stride;
  const auto size = [&](Index j) { return std::max((*this)(j, j), typical_); };
  for (Index j = 0; ridge > 0 && j < terms; ++j) {
    const double pull = ridge * size(j);
    if (j >= groups) upper[at(j, j)] += pull;
    if (anchor) upper[at(j, terms)] += pull * anchor[j];
  }
  for (Index j = 0; j < terms; ++j) {
    const double* pivot_row = upper + j * stride;
    const double pivot = j < groups ? group_squares_[j] + ridge * size(j) : pivot_row[j - groups];
    if (ridge == 0 && !(pivot > tolerance * size(j))) return false;
    const double inverse = inverse_pivots_[j] = 1 / pivot;
    for (Index i = std::max<Index>(j + 1 - groups, 0); i < others; ++i) {
      double* row = corner + i * stride;
      const double multiple = pivot_row[i] * inverse;
      for (Index k = i & -kLanes<double>; k < stride; k += kLanes<double>) {
        store(row + k, load(row + k) - multiple * load(pivot_row + k));
      }
    }
  }
  return true;
}

void NormalEquations::solve(double* coefficients) const {
  for (Index j = 0; j < terms_; ++j) coefficients[j] = upper_[at(j, terms_)];
  for (Index j = terms_ - 1; j >= 0; --j) {
    const double value = coefficients[j] *= inverse_pivots_[j];
    for (Index i = 0; j >= groups_ && i < j; ++i) coefficients[i] -= upper_[at(i, j)] * value;
  }
}

std::vector<double> NormalEquations::inverse_root() const {
  std::vector<double> root(terms_ * terms_);
  for (Index j = 0; j < terms_; ++j) {
    double* vector = root.data() + j * terms_;
    vector[j] = std::sqrt(inverse_pivots_[j]);
    for (Index i = j - 1; i >= 0; --i) {
      double total = 0;
      for (Index k = std::max(i + 1, groups_); k <= j; ++k) total += upper_[at(i, k)] * vector[k];
      vector[i] = -total * inverse_pivots_[i];
    }
  }
  return root;
}

}  // namespace factorkit::robust
