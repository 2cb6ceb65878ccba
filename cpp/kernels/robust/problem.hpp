// One cross-section in well-conditioned coordinates, and the stages of its MM fit.
#pragma once

#include <cmath>

#include "kernels/robust/loss.hpp"
#include "kernels/robust/normal_equations.hpp"

namespace factorkit::robust {

// The terms are the groups and then the first columns of `x`. Three more columns follow: the
// residuals, the response and the weights.
template <class T>
class Problem {
 public:
  Problem(Index rows, Index terms, Groups<T> given = {})
      : Problem(Columns<T>(rows, terms - given.count + kWorkColumns), terms, std::move(given)) {}

  // Takes over `regressors`, which must have room for the further columns.
  Problem(Columns<T>&& regressors, Index terms, Groups<T>&& given)
      : rows(regressors.rows),
        terms(terms),
        columns(terms - given.count),
        target(0.5 * (1 - static_cast<double>(terms) / rows)),
        groups(std::move(given)),
        x(std::move(regressors)),
        equations(blank_equations()),
        rounded_(terms) {
    std::fill_n(residuals(), kWorkColumns * x.stride, T{});
  }

  T* residuals() { return x[columns]; }
  T* response() { return x[columns + 1]; }
  T* weights() { return x[columns + 2]; }

  NormalEquations blank_equations() const { return {terms, groups.count, rows}; }
  void accumulate(NormalEquations& sums, const T* weights) const {
    sums.accumulate(groups, x, weights);
  }

  // out = base - the fitted values. Returns the sum of term(out).
  template <class Term>
  double subtract(const double* beta, const T* base, T* out, Term term) {
    std::copy_n(beta, terms, rounded_.data());
    base = groups.subtract_fit(rounded_.data(), base);
    return subtract_fit(x, columns, rounded_.data() + groups.count, base, out, term);
  }

  void subtract(const double* beta, const T* base, T* out) {
    subtract(beta, base, out, [](Vector<T>) { return Vector<T>{}; });
  }

  void set_residuals(const Coefficients& beta, T* out) { subtract(beta.data(), response(), out); }

  // Also returns their mean loss.
  double set_residuals(const Coefficients& beta, T* out, const Loss& loss, double scale) {
    return with_rho<T>(loss, scale, [&](auto rho) {
      const auto term = [=](Vector<T> residual) { return rho(residual).rho; };
      return subtract(beta.data(), response(), out, term) / rows;
    });
  }

  double mean_loss(const Loss& loss, const T* r, double scale) const {
    return with_rho<T>(loss, scale, [&](auto rho) {
      return sum_rows<T>(x.padded, [=](Index i) { return rho(load(r + i)).rho; }) / rows;
    });
  }

  // Weighs the residuals and forms the equations of the change in the coefficients.
  void reweigh(const Loss& loss, double scale) {
    with_weight<T>(loss, scale, [&, r = residuals()](auto terms_of) {
      fill_rows(weights(), x.padded, [=](Index i) { return terms_of(load(r + i)).weight; });
    });
    accumulate(equations, weights());
  }

  // Also keeps psi', which shares the costly part of the weights.
  void reweigh(const Loss& loss, double scale, T* curvatures) {
    with_weight<T>(loss, scale, [&, r = residuals()](auto terms_of) {
      fill_rows(weights(), x.padded, [=](Index i) {
        const auto both = terms_of(load(r + i));
        store(curvatures + i, both.curvature);
        return both.weight;
      });
    });
    accumulate(equations, weights());
  }

  Index rows, terms, columns;
  double target;         // the mean loss that defines the scale
  double tolerance = 0;  // a residual this small is zero
  Groups<T> groups;
  Columns<T> x;
  NormalEquations equations;

 private:
  std::vector<T> rounded_;
};

struct Candidate {
  Coefficients beta;
  double scale;  // 0 for an exact fit
  bool converged = true;
};

// Set from another thread to end a long fit, whose result is then meaningless.
using StopFlag = const volatile std::uint8_t*;

enum Refinement { kStock, kConverged, kQuick };

inline double distance(const Coefficients& a, const Coefficients& b) {
  double squares = 0;
  for (std::size_t j = 0; j < a.size(); ++j) squares += (a[j] - b[j]) * (a[j] - b[j]);
  return std::sqrt(squares);
}

bool fits_exactly(const Problem<double>& problem, const double* residuals);

// The M-scale, searched from `scale`; 0 if more than half of the residuals are.
double m_scale(const Problem<double>& problem, const Loss& loss, const double* residuals,
               double scale);

struct Starts {
  std::vector<Candidate> candidates;  // the best one first
  bool is_rescued;                    // by a subset that lacks a category
};

// The Peña-Yohai candidates. `dummies` is that of `Coordinates`, and only saves time.
Starts starting_candidates(Problem<double>& problem, const std::vector<Rows>& dummies,
                           StopFlag stop);

// The S-estimate: the candidate with the lowest scale after refinement.
Candidate refine(Problem<double>& problem, const Loss& loss, const std::vector<Candidate>& starts,
                 Refinement refinement, StopFlag stop);

// Moves `beta` to the M-estimate at this scale, leaving its residuals; false if unconverged.
bool m_step(Problem<double>& problem, const Loss& loss, double scale, Coefficients& beta,
            StopFlag stop);

}  // namespace factorkit::robust
