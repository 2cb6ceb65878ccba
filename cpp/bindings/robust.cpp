#include <pybind11/functional.h>

#include "bindings/bind.hpp"
#include "kernels/robust/mm_fit.hpp"

namespace factorkit {

void bind_robust(Module& module) { bind(module, "mm_fit", mm_fit); }

}  // namespace factorkit
