#include "kernels/robust/mm_fit.hpp"

#include "kernels/robust/coordinates.hpp"
#include "kernels/robust/problem.hpp"

namespace factorkit {
namespace robust {
namespace {

using V = Vector<double>;

enum Status : std::int8_t { kFitted, kTooFewRows, kExactFit, kUnconverged };
enum Figure { kRows, kRank, kStartScale, kScale, kExplained, kTiedShare, kRescued, kFigures };

struct Outputs {
  double* params;
  std::int8_t* roles;
  double *roots, *weights, *figures;
};

// The share of the loss about the best constant that the regressors remove.
double explained_loss(Problem<double>& problem, const Coordinates& coordinates, bool intercept,
                      const Loss& loss, double scale, StopFlag stop) {
  const double left = problem.mean_loss(loss, problem.residuals(), scale);
  Problem<double> location(problem.rows, 1);
  std::copy_n(coordinates.vectors[0], problem.rows, location.response());
  std::copy_n(coordinates.vectors[1], problem.rows, location.x[0]);
  Coefficients mean{coordinates.median};
  if (intercept) m_step(location, loss, scale, mean, stop);
  const double total =
      location.mean_loss(loss, intercept ? location.residuals() : location.response(), scale);
  return (total - left) / (total * (1 - left));
}

// The factor by which the inverse of the weighted cross products becomes the covariance.
// It leaves the final weights and their cross products in `problem`.
double variance_factor(Problem<double>& problem, const Loss& loss, double scale) {
  double *r = problem.residuals(), *w = problem.weights();
  const Index padded = problem.x.padded;
  const double n = static_cast<double>(problem.rows), p = static_cast<double>(problem.terms);
  simd::Buffer<double> buffer(padded);
  double* bends = buffer.data();
  problem.reweigh(loss, scale, bends);
  std::fill(w + problem.rows, w + padded, 0.0);
  std::fill(bends + problem.rows, bends + padded, 0.0);
  const auto mean = [=](auto term) { return sum_rows<double>(padded, term) / n; };
  const double bend = mean([=](Index i) { return load(bends + i); });
  const double unevenness =
      mean([=](Index i) { return load(bends + i) * load(bends + i); }) / (bend * bend) - 1;
  const double squares = mean([=](Index i) {
    const V psi = load(w + i) * load(r + i);
    return psi * psi;
  });
  const double correction = 1 + p / n * unevenness;
  return squares / (bend * bend) * correction * correction * n / (n - p) *
         mean([=](Index i) { return load(w + i); });
}

// Also withdraws each coefficient that only rejected rows determine, such as that of an industry
// whose two firms are both outliers.
void report_covariance(Problem<double>& problem, const Coordinates& coordinates, double factor,
                       const Outputs& out) {
  const bool is_singular = !problem.equations.factor();
  if (is_singular) problem.equations.factor_anchored(nullptr);
  const Index rank = problem.terms, terms = coordinates.terms;
  const std::vector<double> root = problem.equations.inverse_root();
  std::vector<double> loading(terms);
  for (Index a = 0; a < terms; ++a) {
    double variance = 0, usual = 0;
    for (Index j = 0; j < rank; ++j) {
      loading[j] = 0;
      for (Index k = 0; k <= j; ++k)
        loading[j] += coordinates.to_terms[k * terms + a] * root[j * rank + k];
      variance += loading[j] * loading[j];
      usual += coordinates.to_terms[j * terms + a] * coordinates.to_terms[j * terms + a];
    }
    if (is_singular && variance * problem.rows > 1e4 * usual) out.params[a] = kMissing;
    if (std::isnan(out.params[a])) continue;
    const double unit = std::sqrt(factor) * (coordinates.unit / coordinates.units[a]);
    for (Index j = 0; j < terms; ++j) out.roots[a * terms + j] = loading[j] * unit;
  }
}

Status fit_cross_section(const CrossSection& data, const Loss& loss, Refinement refinement,
                         StopFlag stop, const Outputs& out) {
  const Index rows = data.rows.size();
  out.figures[kRows] = static_cast<double>(rows);
  if (rows < 3) return kTooFewRows;
  Coordinates coordinates = Coordinates::of(data);
  const Index rank = coordinates.rank, terms = coordinates.terms;
  out.figures[kRank] = static_cast<double>(rank);
  if (rank == 0 || rows < 2 * rank) return kTooFewRows;

  Problem<double> problem(std::move(coordinates.basis), rank, std::move(coordinates.groups));
  const Index padded = problem.x.padded;
  std::copy_n(coordinates.vectors[0], rows, problem.response());
  problem.tolerance = 1e-12 * (1 + std::abs(coordinates.centre / coordinates.unit));
  double *r = problem.residuals(), *w = problem.weights();

  Starts search{{{Coefficients(rank), 0}}, false};
  if (!fits_exactly(problem, problem.response())) {
    search = starting_candidates(problem, coordinates.dummies, stop);
  }
  std::vector<Candidate>& starts = search.candidates;
  out.figures[kRescued] = search.is_rescued;
  // From here on coefficients count from the best start, so that a close fit loses no digits.
  const Coefficients origin = starts[0].beta;
  problem.set_residuals(origin, problem.response());
  for (Candidate& start : starts) {
    for (Index j = 0; j < rank; ++j) start.beta[j] -= origin[j];
  }
  Candidate fit = starts[0].scale > 0 ? refine(problem, loss, starts, refinement, stop) : starts[0];
  if (*stop) return kUnconverged;
  problem.set_residuals(fit.beta, r);
  double scale = 0;
  if (fit.scale > problem.tolerance && !fits_exactly(problem, r)) {
    fit.converged &= m_step(problem, loss, fit.scale, fit.beta, stop);
    scale = m_scale(problem, loss, r, fit.scale);
  }

  for (Index a = 0; a < terms; ++a) {
    out.roles[a] = coordinates.roles[a];
    if (coordinates.roles[a] == kAliased) continue;
    double total = 0;
    for (Index j = 0; j < rank; ++j)
      total += coordinates.to_terms[j * terms + a] * (origin[j] + fit.beta[j]);
    out.params[a] =
        total * coordinates.unit / coordinates.units[a] + (a == 0 ? coordinates.centre : 0);
  }
  if (scale > 0) {
    report_covariance(problem, coordinates, variance_factor(problem, loss, fit.scale), out);
    out.figures[kExplained] =
        explained_loss(problem, coordinates, data.intercept, loss, scale, stop);
  } else {
    for (Index i = 0; i < rows; ++i) w[i] = std::abs(r[i]) <= problem.tolerance;
  }
  // Opt gives no weight to residuals near 0 either. Those rows are not rejected, and get -0.
  fill_rows(w, padded, [=, centre = scale > 0 ? fit.scale : 0](Index i) {
    const V none = simd::abs(load(r + i)) < centre ? -V{} : V{};
    return load(w + i) > 0.0 ? load(w + i) : none;
  });
  for (Index i = 0; i < rows; ++i) out.weights[coordinates.rows[i]] = w[i];
  const double unit = coordinates.unit * coordinates.prior_unit;
  out.figures[kStartScale] = scale > 0 ? fit.scale * unit : 0;
  out.figures[kScale] = scale * unit;
  out.figures[kTiedShare] = coordinates.tied_share;
  return scale == 0 ? kExactFit : fit.converged ? kFitted : kUnconverged;
}

void find_complete_rows(CrossSection& data, Index start, Index stop) {
  // 0 times a value is 0 unless the value is NaN or infinite.
  std::vector<double> flaws(stop - start);
  const auto inspect = [&](const double* values) {
    for (Index i = start; i < stop; ++i) flaws[i - start] += 0 * values[i];
  };
  inspect(data.y);
  if (data.prior) inspect(data.prior);
  for (Index j = 0; j < data.x.count; ++j) inspect(data.x[j]);
  data.rows.resize(stop - start);
  Index *rows = data.rows.data(), count = 0;
  const double* prior = data.prior;
  for (Index i = start; i < stop; ++i) {
    rows[count] = i;
    count += !std::isnan(flaws[i - start]) && (!prior || prior[i] > 0);
  }
  data.rows.resize(count);
}

}  // namespace
}  // namespace robust

void mm_fit(Array2<const double> x, const std::function<void(Index)>& load, Array1<const double> y,
            Array1<const double> prior, Array1<const std::int64_t> offsets, bool intercept,
            Array1<const double> loss, Index refinement, Array1<const std::uint8_t> stop,
            Array2<double> params, Array2<std::int8_t> roles, Array3<double> roots,
            Array1<double> weights, Array2<double> figures, Array1<std::int8_t> status) {
  using namespace robust;
  const Index periods = status.size(), rows = y.size(), terms = params.cols();
  require(x.cols() == rows && weights.size() == rows && (prior.size() == 0 || prior.size() == rows),
          "x, y, prior and weights must have the same rows");
  require(offsets.size() == periods + 1 && offsets[0] >= 0 && offsets[periods] <= rows &&
              std::is_sorted(offsets.data, offsets.data + periods + 1),
          "offsets must rise within the rows");
  require(terms > 0 && params.rows() == periods && x.rows() == (load ? 1 : terms - intercept) &&
              roles.shape == params.shape && figures.rows() == periods &&
              figures.cols() == kFigures && roots.size() == periods * terms * terms,
          "the outputs must match the periods and the terms");
  require(loss.size() >= Loss::kFixedEntries && stop.size() == 1 && refinement >= kStock &&
              refinement <= kQuick,
          "the loss, the refinement or the stop flag is malformed");

  std::fill_n(params.data, params.size(), kMissing);
  std::fill_n(roles.data, roles.size(), kAliased);
  std::fill_n(roots.data, roots.size(), kMissing);
  std::fill_n(weights.data, rows, kMissing);
  std::fill_n(figures.data, figures.size(), kMissing);
  const StopFlag stopped = stop.data;
  CrossSection data{
      {x, load, terms - intercept}, y.data, prior.size() ? prior.data : nullptr, {}, intercept};
  for (Index t = 0; t < periods && !*stopped; ++t) {
    find_complete_rows(data, offsets[t], offsets[t + 1]);
    const Outputs out{params.row(t), roles.row(t), roots.row(t), weights.data, figures.row(t)};
    status[t] =
        fit_cross_section(data, Loss(loss), static_cast<Refinement>(refinement), stopped, out);
  }
}

}  // namespace factorkit
