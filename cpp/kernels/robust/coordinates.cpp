#include "kernels/robust/coordinates.hpp"

#include <cmath>
#include <numeric>

#include "kernels/robust/order.hpp"

namespace factorkit::robust {
namespace {

using simd::dot;
using V = Vector<double>;

constexpr double kLargest = 1e30;  // spreads from the centre; beyond this, outliers are all alike
constexpr double kBulkEdge = 4;    // rows further out than this many spreads are damped
constexpr double kClearlyApart = 1e-8;  // the share of a column's squares that others leave

struct Location {
  double centre, unit;
};

// Subtracts the lower median and divides by the median of the deviations that are not zero.
// Rows past the end hold NaN. A column that varies only by rounding becomes zero.
Location standardize(double* values, Index rows, Index padded, bool centred, double* sizes,
                     OrderStatistics& order) {
  const double centre = centred ? order.at(values, rows, (rows - 1) / 2) : 0;
  const auto half_deviation = [=](Index i) { return 0.5 * load(values + i) - 0.5 * centre; };
  fill_rows(sizes, padded, [=](Index i) { return simd::abs(half_deviation(i)); });
  const auto count_above = [=](double size) {
    return count_rows(padded, [=](Index i) { return load(sizes + i) > size; });
  };
  const double noise = 1e-15 * std::abs(centre);
  const Index varying = count_above(noise);
  if (varying == 0) {
    std::fill_n(values, rows, 0.0);
    return {centre, centre == 0 ? 1 : std::abs(centre)};
  }
  const double spread = std::min(order.at(sizes, rows, rows - varying + (varying - 1) / 2), 8e307);
  fill_rows(values, padded, [=](Index i) {
    return simd::min(splat(kLargest), simd::max(splat(-kLargest), half_deviation(i) / spread));
  });
  return {centre, 2 * spread};
}

// Those that are not 0, unless they are over a quarter.
Rows rare_rows(const double* values, Index rows, Index padded) {
  Rows found;
  if (4 * count_rows(padded, [=](Index i) { return load(values + i) != 0.0; }) > rows) return found;
  for (Index i = 0; i < rows; ++i) {
    if (values[i] != 0) found.push_back(i);
  }
  return found;
}

}  // namespace

Coordinates Coordinates::of(const CrossSection& data) {
  Coordinates grouped(data, find_partition(data));
  if (!grouped.is_doubtful_) return grouped;
  grouped.basis = {0, 0};
  return {data, {}};
}

Coordinates::Coordinates(const CrossSection& data, Partition partition)
    : terms(data.x.count + data.intercept),
      rows(partition.dummies.empty() ? data.rows : partition.rows),
      basis(rows.size(), terms - partition.dummies.size() + kWorkColumns),
      vectors(rows.size(), 3),
      to_terms(terms * terms),
      units(terms, 1.0),
      roles(terms, kIdentified),
      shifts_(terms) {
  const bool has_groups = !partition.dummies.empty();
  std::vector<bool> is_grouped(terms);
  is_grouped[0] = has_groups && data.intercept;
  for (const Dummy& dummy : partition.dummies) {
    is_grouped[dummy.term] = true;
    units[dummy.term] = dummy.unit, shifts_[dummy.term] = dummy.centre / dummy.unit;
  }
  for (Index j = 0; j < terms; ++j) {
    if (!is_grouped[j]) column_terms_.push_back(j);
  }
  standardize_all(data);
  measure_reach();
  if (has_groups) form_groups(std::move(partition), data.intercept);
  orthonormalize();
}

void Coordinates::standardize_all(const CrossSection& data) {
  const Index count = basis.rows, padded = basis.padded;
  double *y = vectors[0], *roots = vectors[1], *scratch = vectors[2];
  OrderStatistics order(padded);
  const auto gather = [&](const double* source, double* out) {
    for (Index i = 0; i < count; ++i) out[i] = source[rows[i]];
    std::fill(out + count, out + padded, kMissing);
  };
  const auto finish = [&](double* values) {
    if (data.prior)
      fill_rows(values, padded, [=](Index i) { return load(values + i) * load(roots + i); });
    std::fill(values + count, values + padded, 0.0);
  };

  std::fill_n(roots, count, 1.0);
  if (data.prior) {
    gather(data.prior, roots);
    prior_unit = std::sqrt(order.at(roots, count, (count - 1) / 2));
    for (Index i = 0; i < count; ++i)
      roots[i] = std::min(std::sqrt(roots[i]) / prior_unit, kLargest);
    std::fill(roots + count, roots + padded, 0.0);
  }

  gather(data.y, y);
  const Location response = standardize(y, count, padded, data.intercept, scratch, order);
  centre = response.centre, unit = response.unit;
  const auto middle = order.pair(y, count, (count - 1) / 2, count / 2);
  median = (middle.first + middle.second) / 2;
  for (double value :
       {order.at(y, count, count / 4), middle.second, order.at(y, count, 3 * count / 4)}) {
    const Index ties = count_rows(padded, [=](Index i) { return load(y + i) == value; });
    tied_share = std::max(tied_share, static_cast<double>(ties) / count);
  }
  finish(y);

  for (std::size_t k = 0; k < column_terms_.size(); ++k) {
    const Index j = column_terms_[k];
    if (j < data.intercept) {
      std::copy_n(roots, count, basis[k]);
      continue;
    }
    gather(data.x[j - data.intercept], basis[k]);
    const Location column = standardize(basis[k], count, padded, data.intercept, scratch, order);
    units[j] = column.unit, shifts_[j] = column.centre / column.unit;
    finish(basis[k]);
    if (Rows few = rare_rows(basis[k], count, padded); !few.empty())
      dummies.push_back(std::move(few));
  }
}

// Each row is damped by its reach, which is 1 in the bulk.
void Coordinates::measure_reach() {
  double* reach = vectors[2];
  std::fill_n(reach, basis.padded, 1.0);
  for (std::size_t k = 0; k < column_terms_.size(); ++k) {
    fill_rows(reach, basis.padded, [reach, column = basis[k]](Index i) {
      return simd::max(load(reach + i), simd::abs(load(column + i)) / kBulkEdge);
    });
  }
}

// With an intercept, the rows that have no dummy are a group too.
void Coordinates::form_groups(Partition partition, bool intercept) {
  std::vector<Dummy>& own = partition.dummies;
  Rows& edges = partition.edges;
  if (intercept && edges.back() == basis.rows) {
    std::vector<double> mix(terms);
    mix[0] = -1;
    for (const Dummy& dummy : own) mix[dummy.term] = 1;
    drop(own.back().term, mix.data());
    own.pop_back();
  } else if (intercept) {
    edges.push_back(basis.rows);
  }
  groups = Groups<double>(edges, basis.rows);
  double *roots = vectors[1], *reach = vectors[2];
  for (rank = 0; rank < groups.count; ++rank) {
    Rows members(edges[rank + 1] - edges[rank]);
    std::iota(members.begin(), members.end(), edges[rank]);
    double squares = 0;
    for (const Index i : members) {
      reach[i] = std::max(reach[i], roots[i] / kBulkEdge);
      squares += (roots[i] / reach[i]) * (roots[i] / reach[i]);
    }
    // Where a group's rows hardly count, only the terms' own order tells what can be estimated.
    is_doubtful_ |= !(squares > kClearlyApart * basis.rows);
    const double stretch = std::sqrt(basis.rows / squares);
    for (const Index i : members) groups.values()[i] = stretch * roots[i];
    double* mix = &to_terms[rank * terms];
    if (rank < Index(own.size())) {
      mix[own[rank].term] = stretch;
    } else {
      mix[0] = stretch;
      for (const Dummy& dummy : own) mix[dummy.term] = -stretch;
    }
    dummies.push_back(std::move(members));
  }
}

// Takes from a damped column the part that the groups explain.
void Coordinates::remove_groups(double* column, double* mix) const {
  const double *values = groups.values(), *reach = vectors[2];
  std::vector<double> shares(groups.count);
  for (const Run& run : groups.runs) {
    double total = 0;
    for (Index i = run.start; i < run.stop; ++i) total += values[i] / reach[i] * column[i];
    shares[run.group] += total / basis.rows;
  }
  for (const Run& run : groups.runs) {
    const double share = shares[run.group];
    for (Index i = run.start; i < run.stop; ++i) column[i] -= share * values[i] / reach[i];
  }
  for (Index g = 0; g < groups.count; ++g) {
    for (Index m = 0; m < terms; ++m) mix[m] -= shares[g] * to_terms[g * terms + m];
  }
}

// Modified Gram-Schmidt on the damped rows, which drops each column that earlier ones explain.
void Coordinates::orthonormalize() {
  const Index padded = basis.padded, first = groups.count;
  const double count = static_cast<double>(basis.rows);
  const double* reach = vectors[2];
  for (std::size_t place = 0; place < column_terms_.size(); ++place) {
    const Index j = column_terms_[place];
    double *column = basis[rank - first], *mix = &to_terms[rank * terms];
    fill_rows(column, padded,
              [reach, given = basis[place]](Index i) { return load(given + i) / load(reach + i); });
    std::fill_n(mix, terms, 0.0);
    mix[j] = 1;
    const double before = dot(column, column, padded);
    remove_groups(column, mix);
    for (Index k = first; k < rank; ++k) {
      const double* earlier = basis[k - first];
      const double share = dot(earlier, column, padded) / count;
      fill_rows(column, padded,
                [=](Index i) { return load(column + i) - share * load(earlier + i); });
      for (Index m = 0; m < terms; ++m) mix[m] -= share * to_terms[k * terms + m];
    }
    const double after = dot(column, column, padded);
    if (first > 0 && !(after > kClearlyApart * before)) {
      const auto takes_part = [](double share) { return std::abs(share) > 1e-9; };
      is_doubtful_ |= after > 1e-24 * before || std::any_of(mix + j + 1, mix + terms, takes_part);
    }
    if (!(after > 1e-14 * before)) {
      drop(j, mix);
      continue;
    }
    const double stretch = std::sqrt(count / after);
    fill_rows(column, padded, [=](Index i) { return load(column + i) * stretch; });
    for (Index m = 0; m < terms; ++m) mix[m] *= stretch;
    ++rank;
  }
  for (Index k = 0; k < rank - first; ++k) {
    double* column = basis[k];
    fill_rows(column, padded, [=](Index i) { return load(column + i) * load(reach + i); });
  }
  for (Index k = 0; k < rank; ++k) {
    double* mix = &to_terms[k * terms];
    for (Index m = 1; m < terms; ++m) mix[0] -= mix[m] * shifts_[m];
  }
}

// `mix` is a combination of terms that vanishes, so none in it has a coefficient of its own.
void Coordinates::drop(Index term, const double* mix) {
  double constant = mix[0], size = 1;
  for (Index m = 1; m <= term; ++m) {
    if (std::abs(mix[m]) < 1e-6) continue;
    roles[m] = std::max(roles[m], kConfounded);
    constant -= mix[m] * shifts_[m], size += std::abs(mix[m] * shifts_[m]);
  }
  if (std::abs(constant) > 1e-6 * size) roles[0] = std::max(roles[0], kConfounded);
  roles[term] = kAliased;
}

}  // namespace factorkit::robust
