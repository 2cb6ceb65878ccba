// What each stock did in one month of a daily panel.
#pragma once

#include "kernels/array.hpp"

namespace factorkit {

// The month is the sorted rows from offsets[0] on, a range for each of its days (at most 31).
//   order, entities, earlier   by sorted row: its input row, its stock, and the sorted row of the
//                              stock's previous trading day or -1; -2 leaves the row out
//   places    by stock: its row of `out`
//   debuts    by stock: its first sorted row; needed only with `returns`
//   price ... low   columns in input order, empty where not given; a price of 0 is missing
//   market    by day; if empty, the stocks' mean return
//   factors   factors by days; if there are none, the market
// The columns of `out` are named in signals/months.py. Each has a count beside it, and is right
// only where that count is large enough.
template <class T>
void summarize_month(Array1<const std::int64_t> offsets, Array1<const std::int32_t> order,
                     Array1<const std::int32_t> entities, Array1<const std::int32_t> earlier,
                     Array1<const std::int32_t> places, Array1<const std::int32_t> debuts,
                     Array1<const T> price, Array1<const T> returns, Array1<const T> volume,
                     Array1<const T> open, Array1<const T> high, Array1<const T> low,
                     Array1<const double> market, Array2<const double> factors, Array2<double> out);

}  // namespace factorkit
