#include "kernels/rolling.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

namespace factorkit {
namespace {

struct Moments {
  double count = 0, value = 0, squares = 0, cubes = 0;
};

Moments merge(const Moments& a, const Moments& b) {
  if (a.count == 0) return b;
  if (b.count == 0) return a;
  const double count = a.count + b.count;
  const double gap = b.value - a.value, step = gap * (1 / count);
  const double between = gap * step * a.count * b.count;
  const double tilt =
      between * (a.count - b.count) + 3 * (a.count * b.squares - b.count * a.squares);
  return {count, a.value + step * b.count, a.squares + b.squares + between,
          a.cubes + b.cubes + step * tilt};
}

struct Sum {
  double count = 0, value = 0;
};
struct Product {
  double count = 0, value = 1;
};
struct Largest {
  double count = 0, value = -kInfinity;
};

Sum merge(Sum a, Sum b) { return {a.count + b.count, a.value + b.value}; }
Product merge(Product a, Product b) { return {a.count + b.count, a.value * b.value}; }
Largest merge(Largest a, Largest b) { return {a.count + b.count, std::max(a.value, b.value)}; }

// A window is an older part, folded backwards once, and a newer part that grows. Nothing is ever
// subtracted, so a huge value leaves no trace once it is out of the window.
template <class Part>
void fold_stock(const double* values, const std::int64_t* ordinals, Index first, Index last,
                std::int64_t window, std::int64_t skip, Array2<double> out) {
  const auto single = [&](Index i) { return std::isnan(values[i]) ? Part{} : Part{1, values[i]}; };
  Index start = first, split = first, stop = first;
  Part newer;
  std::vector<Part> older(1);  // older[k] folds the k rows before `split`
  for (Index i = first; i < last; ++i) {
    const std::int64_t latest = ordinals[i] - skip;
    while (stop <= i && ordinals[stop] <= latest) newer = merge(newer, single(stop++));
    while (start < stop && ordinals[start] <= latest - window) ++start;
    if (start > split) {
      older.resize(stop - start + 1);
      Part folded;
      for (Index k = 1; k <= stop - start; ++k) older[k] = folded = merge(single(stop - k), folded);
      split = stop;
      newer = Part{};
    }
    const Part whole = merge(older[split - start], newer);
    out(0, i) = whole.count;
    out(1, i) = whole.value;
    if constexpr (std::is_same_v<Part, Moments>) {
      out(2, i) = whole.squares;
      out(3, i) = whole.cubes;
    }
  }
}

}  // namespace

void fold_windows(Array1<const double> values, Array1<const std::int64_t> ordinals,
                  Array1<const std::int64_t> offsets, std::int64_t window, std::int64_t skip,
                  int fold, Array2<double> out) {
  const Index rows = values.size(), stocks = offsets.size() - 1;
  require(ordinals.size() == rows && out.rows() == (fold == 0 ? 4 : 2) && out.cols() == rows &&
              stocks >= 0 && offsets[0] == 0 && offsets[stocks] == rows &&
              std::is_sorted(offsets.data, offsets.data + stocks + 1) && fold >= 0 && fold <= 3,
          "fold_windows: shapes differ");
  constexpr std::array kFolds{fold_stock<Moments>, fold_stock<Sum>, fold_stock<Product>,
                              fold_stock<Largest>};
  for (Index stock = 0; stock < stocks; ++stock) {
    kFolds[fold](values.data, ordinals.data, offsets[stock], offsets[stock + 1], window, skip, out);
  }
}

}  // namespace factorkit
