// The M-scale, the refinement of candidates to an S-estimate, and the M step.
#include <numeric>

#include "kernels/robust/problem.hpp"

namespace factorkit::robust {
namespace {

using V = Vector<double>;

constexpr int kStockSteps = 10, kQuickScreenSteps = 2, kQuickSteps = 6, kMostSteps = 5000;
constexpr std::size_t kQuickShortlist = 11;
constexpr Index kMostRoughCells = 1 << 26;  // beyond this, a second copy costs too much memory
constexpr double kScreenMargin = 3e-6;  // about thirty times the error of a single-precision scale

// The largest change in a residual clipped to the cut-off, in units of the scale.
double step_size(const Loss& loss, const double* before, const double* after, Index padded,
                 double scale) {
  const V high = splat(loss.cutoff * scale), low = -high;
  const auto clipped = [=](const double* r) { return simd::min(simd::max(load(r), low), high); };
  V largest{};
  for (Index i = 0; i < padded; i += kLanes<double>) {
    largest = simd::max(largest, simd::abs(clipped(after + i) - clipped(before + i)));
  }
  double lanes[kLanes<double>];
  store(lanes, largest);
  return *std::max_element(lanes, lanes + kLanes<double>) / scale;
}

// One S step. Returns the change in fitted values over the scale, or NaN if it is singular.
template <class T>
double s_step(Problem<T>& problem, const Loss& loss, Candidate& fit, Coefficients& change) {
  const double mean =
      problem.set_residuals(fit.beta, problem.residuals(), loss, loss.scale_narrowing * fit.scale);
  fit.scale *= std::sqrt(mean / problem.target);
  if (!(fit.scale > 0)) return kMissing;
  problem.reweigh(loss, loss.weight_narrowing * fit.scale);
  if (!(sizeof(T) == 4 ? problem.equations.factor(2e-3) : problem.equations.factor())) {
    return kMissing;
  }
  problem.equations.solve(change.data());
  double squares = 0;
  for (Index j = 0; j < problem.terms; ++j) {
    fit.beta[j] += change[j];
    squares += change[j] * change[j];
  }
  return std::sqrt(squares) / fit.scale;
}

Candidate take_steps(Problem<double>& problem, const Loss& loss, const Candidate& start,
                     int steps) {
  Candidate fit = start;
  Coefficients change(problem.terms);
  for (int step = 0; step < steps; ++step) {
    const double size = s_step(problem, loss, fit, change);
    if (std::isnan(size)) return start;
    if (size < 1e-7) break;
  }
  return fit;
}

// Single precision is twice as fast, and enough to tell which candidates cannot win.
// NaN marks those that it cannot judge: nearly singular ones, and those that may stop early.
std::vector<double> rough_scales(Problem<double>& problem, const Loss& loss,
                                 const std::vector<Candidate>& starts, int steps, StopFlag stop) {
  std::vector<double> scales(starts.size(), kMissing);
  if (problem.rows * problem.columns > kMostRoughCells) return scales;
  const double unit = starts[0].scale;
  const auto is_huge = [&](const double* column) {
    return count_rows(problem.x.padded, [=](Index i) { return simd::abs(load(column + i)) > 1e6; });
  };
  if (problem.groups.count > 0 && is_huge(problem.groups.values())) return scales;
  Problem<float> rough(problem.rows, problem.terms, Groups<float>(problem.groups, problem.rows));
  for (Index j = 0; j < problem.columns; ++j) {
    if (is_huge(problem.x[j])) return scales;
    std::copy_n(problem.x[j], problem.rows, rough.x[j]);
  }
  std::transform(problem.response(), problem.response() + problem.rows, rough.response(),
                 [=](double y) { return float(std::min(std::max(y / unit, -1e15), 1e15)); });
  const Coefficients origin(problem.terms);
  Coefficients change(problem.terms);
  for (std::size_t k = 0; k < starts.size() && !*stop; ++k) {
    Candidate fit = starts[k];
    for (double& value : fit.beta) value /= unit;
    fit.scale /= unit;
    const auto is_in_range = [&] { return distance(fit.beta, origin) < 1e3 && fit.scale < 1e3; };
    int step = 0;
    while (step < steps && is_in_range() && s_step(rough, loss, fit, change) > 2e-6) ++step;
    if (step == steps) scales[k] = fit.scale * unit;
  }
  return scales;
}

std::vector<std::size_t> ascending(const std::vector<double>& values) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return values[a] < values[b] || (values[a] == values[b] && a < b);
  });
  return order;
}

// Follows each candidate to its fixed point, or until it nears one that was already found.
Candidate refine_to_limit(Problem<double>& problem, const Loss& loss,
                          const std::vector<Candidate>& starts, StopFlag stop) {
  std::vector<Candidate> fits;
  std::vector<double> scales;
  for (const Candidate& start : starts) {
    fits.push_back(take_steps(problem, loss, start, *stop ? 0 : kStockSteps));
    scales.push_back(fits.back().scale);
  }
  const Index padded = problem.x.padded;
  double* r = problem.residuals();
  std::vector<std::vector<double>> limits;
  Coefficients change(problem.terms);
  Candidate best{starts[0].beta, kInfinity};
  for (const std::size_t k : ascending(scales)) {
    Candidate& fit = fits[k];
    const auto is_near = [&](const std::vector<double>& limit) {
      return step_size(loss, limit.data(), r, padded, loss.weight_narrowing * fit.scale) < 0.05;
    };
    bool is_known = false, is_singular = false;
    fit.converged = false;
    for (int step = 0; step < kMostSteps && !fit.converged && !is_known && !*stop; ++step) {
      const double before = fit.scale, size = s_step(problem, loss, fit, change);
      if ((is_singular = std::isnan(size))) fit = starts[k];
      fit.converged = is_singular || fit.scale <= problem.tolerance ||
                      (size < 1e-10 && std::abs(fit.scale / before - 1) < 1e-11);
      is_known = !is_singular && std::any_of(limits.begin(), limits.end(), is_near);
    }
    if (is_known) continue;
    if (!is_singular) limits.emplace_back(r, r + padded);
    if (fit.scale < best.scale) best = fit;
  }
  return best;
}

// The Newton step, if the curvature is positive definite. `reweigh` must have just run.
bool newton_change(const Problem<double>& problem, const double* bends, NormalEquations& curvature,
                   Coefficients& change) {
  problem.accumulate(curvature, bends);
  for (Index j = 0; j < problem.terms; ++j) {
    curvature.with_response(j) = problem.equations(j, problem.terms);
  }
  if (!curvature.factor()) return false;
  curvature.solve(change.data());
  return true;
}

}  // namespace

bool fits_exactly(const Problem<double>& problem, const double* residuals) {
  const Index missed = count_rows(problem.x.padded, [=, tolerance = problem.tolerance](Index i) {
    return simd::abs(load(residuals + i)) > tolerance;
  });
  return 2 * missed < problem.rows;
}

// Newton's method on the logarithm of the scale, inside a bracket.
double m_scale(const Problem<double>& problem, const Loss& loss, const double* residuals,
               double scale) {
  if (fits_exactly(problem, residuals)) return 0;
  double low = 0, high = kInfinity;
  for (int step = 0; step < 1000 && scale > problem.tolerance; ++step) {
    V slopes{};
    const double total = with_rho<double>(loss, loss.scale_narrowing * scale, [&](auto rho) {
      return sum_rows<double>(problem.x.padded, [&](Index i) {
        const auto terms = rho(load(residuals + i));
        slopes += terms.slope;
        return terms.rho;
      });
    });
    const double excess = total - problem.target * problem.rows;
    const double move = excess / std::max(simd::sum<double>(slopes), 1e-300);
    (excess > 0 ? low : high) = scale;
    scale *= std::exp(std::clamp(move, -1.0, 1.0));
    if (std::abs(move) < 1e-6 || high < low * (1 + 1e-13)) return scale;
    if (!(scale > low && scale < high)) scale = std::sqrt(low * high);
  }
  return scale > problem.tolerance ? scale : 0;
}

Candidate refine(Problem<double>& problem, const Loss& loss, const std::vector<Candidate>& starts,
                 Refinement refinement, StopFlag stop) {
  if (refinement == kConverged) return refine_to_limit(problem, loss, starts, stop);
  const bool is_quick = refinement == kQuick;
  const int screen_steps = is_quick ? kQuickScreenSteps : kStockSteps;
  std::vector<double> scales = rough_scales(problem, loss, starts, screen_steps, stop);
  std::vector<Candidate> finished(starts.size());
  for (std::size_t k = 0; k < starts.size(); ++k) {
    if (*stop) return starts[0];
    if (!std::isnan(scales[k])) continue;
    finished[k] = take_steps(problem, loss, starts[k], screen_steps);
    scales[k] = finished[k].scale;
  }
  const std::vector<std::size_t> order = ascending(scales);
  Candidate best{starts[0].beta, kInfinity};
  for (std::size_t place = 0; place < order.size() && !*stop; ++place) {
    const std::size_t k = order[place];
    if (is_quick ? place == kQuickShortlist : scales[k] > scales[order[0]] * (1 + kScreenMargin)) {
      break;
    }
    if (is_quick || finished[k].beta.empty()) {
      finished[k] = take_steps(problem, loss, starts[k], is_quick ? kQuickSteps : kStockSteps);
    }
    if (finished[k].scale < best.scale) best = finished[k];
  }
  return best;
}

// Reweighted least squares, with Newton steps where they are too small to leave the basin.
bool m_step(Problem<double>& problem, const Loss& loss, double scale, Coefficients& beta,
            StopFlag stop) {
  const Index padded = problem.x.padded;
  double* r = problem.residuals();
  simd::Buffer<double> moved(padded), bends(padded);
  NormalEquations curvature = problem.blank_equations();
  Coefficients change(problem.terms), trial(problem.terms);
  const auto try_change = [&] {
    for (Index j = 0; j < problem.terms; ++j) trial[j] = beta[j] + change[j];
    problem.set_residuals(trial, moved.data());
    return step_size(loss, r, moved.data(), padded, scale);
  };
  problem.set_residuals(beta, r);
  for (int step = 0, plain_steps = 0; step < kMostSteps && !*stop; ++step) {
    problem.reweigh(loss, scale, bends.data());
    double size = kInfinity, enough = 1e-8;
    bool is_newton = false;
    if (plain_steps == 0) {
      if (newton_change(problem, bends.data(), curvature, change)) size = try_change();
      is_newton = size < 0.05 || (size <= 0.25 && problem.mean_loss(loss, moved.data(), scale) <
                                                      problem.mean_loss(loss, r, scale));
      if (!is_newton) plain_steps = 3;
    }
    if (!is_newton) {
      --plain_steps;
      const bool is_regular = problem.equations.factor();
      if (!is_regular) problem.equations.factor_anchored(nullptr);
      enough = is_regular ? 1e-10 : 1e-6;  // the ridge magnifies rounding
      problem.equations.solve(change.data());
      size = try_change();
    }
    beta = trial;
    std::copy(moved.begin(), moved.end(), r);
    if (size < enough) return true;
  }
  return false;
}

}  // namespace factorkit::robust
