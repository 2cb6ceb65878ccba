#include "kernels/panel.hpp"

#include "bindings/bind.hpp"
#include "kernels/numbers.hpp"
#include "kernels/transforms.hpp"

namespace factorkit {

void bind_panel(Module& module) {
  bind(module, "read_numbers", read_numbers);
  bind(module, "factorize", factorize);
  bind(module, "recode", recode);
  bind(module, "sort_rows", sort_rows);
  bind(module, "match_rows", match_rows);
  bind(module, "count_own_days", count_own_days);
  bind(module, "match_ordinals", match_ordinals);
  bind(module, "unsort_rows", unsort_rows);
  bind(module, "take_rows", take_rows);
  bind(module, "take_single_rows", take_single_rows);
  bind(module, "put_rows", put_rows);
  bind(module, "put_single_rows", put_single_rows);
  bind(module, "fold_groups", fold_groups);
  bind(module, "order_rows", order_rows);
  bind(module, "order_tails", order_tails);
  bind(module, "clip_rows", clip_rows);
  bind(module, "standardize_rows", standardize_rows);
  bind(module, "centre_ranks", centre_ranks);
}

}  // namespace factorkit
