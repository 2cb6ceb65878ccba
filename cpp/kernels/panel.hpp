// Row bookkeeping for a long panel. Rows are numbered in 32 bits, and -1 stands for no row.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// Numbers the values in order of appearance, and returns how many it wrote to `distinct`.
Index factorize(Array1<const std::int64_t> values, Array1<std::int32_t> codes,
                Array1<std::int64_t> distinct);

// codes[i] = lookup[codes[i]], and -1 stays.
void recode(Array1<const std::int32_t> lookup, Array1<std::int32_t> codes);

// Orders rows by period, then entity, then position; returns how many repeat the key before them.
Index sort_rows(Array1<const std::int32_t> periods, Array1<const std::int32_t> entities,
                Index entity_count, Array1<std::int32_t> order, Array1<std::int64_t> offsets,
                Array1<std::int32_t> sorted_entities);

// For each sorted row of period t, the same entity's sorted row in period partners[t].
void match_rows(Array1<const std::int64_t> offsets, Array1<const std::int32_t> entities,
                Array1<const std::int64_t> partners, Array1<std::int32_t> rows);

// For each sorted row, its market's count of open days plus its entity's rows on closed days so
// far. `closed` and `open_days` are markets by periods.
void count_own_days(Array1<const std::int64_t> offsets, Array1<const std::int32_t> entities,
                    Array1<const std::int32_t> markets, Array2<const bool> closed,
                    Array2<const std::int64_t> open_days, Array1<std::int64_t> own);

// The same entity's sorted row whose ordinal is less by `lag`. Each entity's ordinals rise.
void match_ordinals(Array1<const std::int64_t> ordinals, Array1<const std::int32_t> entities,
                    Index entity_count, Index lag, Array1<std::int32_t> rows);

// A sorted row for each sorted row, as an input row for each input row.
void unsort_rows(Array1<const std::int32_t> order, Array1<const std::int32_t> rows,
                 Array1<std::int32_t> out);

// out[i] = values[rows[i]], or NaN where there is no row.
void take_rows(Array1<const double> values, Array1<const std::int32_t> rows, Array1<double> out);
void take_single_rows(Array1<const float> values, Array1<const std::int32_t> rows,
                      Array1<double> out);

// out[rows[i]] = values[i], where there is a row.
void put_rows(Array1<const double> values, Array1<const std::int32_t> rows, Array1<double> out);
void put_single_rows(Array1<const double> values, Array1<const std::int32_t> rows,
                     Array1<float> out);

// Each group's sum (how = 0), compound return (1), least (2), greatest (3), first (4) or last (5)
// value, and its count. Gaps are skipped, and both outputs start at zero.
void fold_groups(Array1<const double> values, Array1<const std::int32_t> groups, Index how,
                 Array1<double> out, Array1<std::int64_t> counts);

}  // namespace factorkit
