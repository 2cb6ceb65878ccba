#include "bindings/bind.hpp"
#include "kernels/portfolios.hpp"
#include "kernels/quantiles.hpp"
#include "kernels/series.hpp"
#include "kernels/windows.hpp"

namespace factorkit {

void bind_pricing(Module& module) {
  bind(module, "assign_bins", assign_bins);
  bind(module, "copy_series", copy_series);
  bind(module, "fit_windows", fit_windows);
  bind(module, "hold_portfolios", hold_portfolios);
  bind(module, "place_quantiles", place_quantiles);
  bind(module, "sum_observed", sum_observed);
}

}  // namespace factorkit
