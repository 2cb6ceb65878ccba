#include "bindings/bind.hpp"
#include "kernels/random.hpp"

namespace factorkit {
void bind_panel(Module& module);
void bind_least_squares(Module& module);
void bind_robust(Module& module);
void bind_imputation(Module& module);
void bind_elastic_net(Module& module);
void bind_homotopy(Module& module);
void bind_evaluation(Module& module);
void bind_selection(Module& module);
void bind_pricing(Module& module);
void bind_online(Module& module);
void bind_signals(Module& module);
void bind_regression(Module& module);
}  // namespace factorkit

PYBIND11_MODULE(FACTORKIT_MODULE, module) {
  using namespace factorkit;
  bind(module, "fill_uniform", fill_uniform);
  bind_panel(module);
  bind_least_squares(module);
  bind_robust(module);
  bind_imputation(module);
  bind_elastic_net(module);
  bind_homotopy(module);
  bind_evaluation(module);
  bind_selection(module);
  bind_pricing(module);
  bind_regression(module);
  bind_signals(module);
  bind_online(module);
}
