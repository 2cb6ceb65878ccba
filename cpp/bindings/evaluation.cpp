#include "kernels/evaluation.hpp"

#include "bindings/bind.hpp"

namespace factorkit {

void bind_evaluation(Module& module) {
  bind(module, "sum_decayed_squares", sum_decayed_squares);
  bind(module, "trailing_std", trailing_std);
  bind(module, "sum_trades", sum_trades);
}

}  // namespace factorkit
