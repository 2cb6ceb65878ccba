// The rows of one period, and the dummies among its regressors that sort them into groups.
#pragma once

#include <functional>

#include "kernels/robust/columns.hpp"

namespace factorkit::robust {

// All at hand, or loaded one at a time, so that a large design is not held twice.
struct Regressors {
  Array2<const double> values;
  const std::function<void(Index)>& load;
  Index count;

  // Valid until the next is asked for.
  const double* operator[](Index j) const {
    if (load) load(j);
    return values.row(load ? 0 : j);
  }
};

struct CrossSection {
  Regressors x;
  const double *y, *prior;  // the prior may be null
  Rows rows;                // the complete ones
  bool intercept;
};

// A term that is `centre` on most rows and `centre + unit` on the others, its members.
struct Dummy {
  Index term;
  double centre, unit;
};

struct Partition {
  std::vector<Dummy> dummies;  // no two share a member; in the order of the terms
  Rows rows;                   // the members of one dummy after another, then the other rows
  Rows edges;                  // where each dummy's members start, and where the other rows do
};

// As many dummies as a greedy search finds; none if they are too few to save time.
Partition find_partition(const CrossSection& data);

}  // namespace factorkit::robust
