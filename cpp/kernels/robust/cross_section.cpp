#include "kernels/robust/cross_section.hpp"

#include <cmath>
#include <numeric>
#include <optional>

namespace factorkit::robust {
namespace {

constexpr Index kFewestDummies = 5;
constexpr Index kMostOthersPerDummy = 4, kFewestRowsPerDummy = 10;

using Bits = std::vector<std::uint64_t>;  // one for each complete row

struct Found {
  Dummy dummy;
  Bits members;
  Index overlaps = 0;
};

bool overlap(const Bits& a, const Bits& b) {
  std::uint64_t shared = 0;
  for (std::size_t word = 0; word < a.size(); ++word) shared |= a[word] & b[word];
  return shared != 0;
}

// The rows at which `values` is not `centre`, if it has one other value on all of them.
std::optional<Found> as_dummy(const double* values, const Rows& rows, Index term, double centre) {
  const Index count = rows.size();
  Index first = 0;
  while (first < count && values[rows[first]] == centre) ++first;
  if (first == count) return {};
  const double other = values[rows[first]], unit = other - centre;
  if (!(std::abs(unit) > 1e-6 * std::abs(centre) + 1e-300 && std::abs(unit) < 1e300)) return {};
  Found found{{term, centre, unit}, Bits((count + 63) / 64)};
  for (Index start = first & -64; start < count; start += 64) {
    std::uint64_t members = 0, strays = 0;
    for (Index k = 0, width = std::min<Index>(64, count - start); k < width; ++k) {
      const double value = values[rows[start + k]];
      members |= std::uint64_t{value == other} << k;
      strays |= (value != other) & (value != centre);
    }
    if (strays) return {};
    found.members[start / 64] = members;
  }
  return found;
}

std::vector<Found> find_dummies(const CrossSection& data) {
  std::vector<Found> all;
  for (Index j = 0; j < data.x.count; ++j) {
    const double* values = data.x[j];
    const Index term = j + data.intercept;
    auto found = as_dummy(values, data.rows, term, data.intercept ? values[data.rows[0]] : 0);
    if (!found) continue;
    std::size_t members = 0;
    for (const std::uint64_t word : found->members) members += simd::count_bits(word);
    if (data.intercept && 2 * members > data.rows.size()) {
      const auto is_other = [&](Index row) { return values[row] != found->dummy.centre; };
      const Index row = *std::find_if(data.rows.begin(), data.rows.end(), is_other);
      found = as_dummy(values, data.rows, term, values[row]);
    }
    if (found) all.push_back(std::move(*found));
  }
  return all;
}

// Those that overlap the fewest go first, so a dummy for fills does not displace the industries.
std::vector<Found> keep_disjoint(std::vector<Found> all, Index words) {
  for (std::size_t a = 0; a < all.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      if (overlap(all[a].members, all[b].members)) ++all[a].overlaps, ++all[b].overlaps;
    }
  }
  Rows order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](Index a, Index b) { return all[a].overlaps < all[b].overlaps; });
  Bits taken(words);
  for (const Index k : order) {
    Bits& members = all[k].members;
    if (overlap(taken, members)) members.clear();
    for (std::size_t word = 0; word < members.size(); ++word) taken[word] |= members[word];
  }
  const auto is_left_out = [](const Found& found) { return found.members.empty(); };
  all.erase(std::remove_if(all.begin(), all.end(), is_left_out), all.end());
  return all;
}

}  // namespace

Partition find_partition(const CrossSection& data) {
  if (data.x.count < kFewestDummies) return {};
  const Index rows = data.rows.size(), words = (rows + 63) / 64;
  const std::vector<Found> chosen = keep_disjoint(find_dummies(data), words);
  const Index count = chosen.size();
  if (count < kFewestDummies || data.x.count - count > kMostOthersPerDummy * count) return {};
  if (rows < kFewestRowsPerDummy * count) return {};

  Partition partition{{}, {}, {0}};
  std::vector<bool> is_member(rows);
  for (const Found& found : chosen) {
    for (Index word = 0; word < words; ++word) {
      for (std::uint64_t bits = found.members[word]; bits; bits &= bits - 1) {
        const Index i = 64 * word + simd::lowest_bit(bits);
        partition.rows.push_back(data.rows[i]);
        is_member[i] = true;
      }
    }
    partition.dummies.push_back(found.dummy);
    partition.edges.push_back(partition.rows.size());
  }
  for (Index i = 0; i < rows; ++i) {
    if (!is_member[i]) partition.rows.push_back(data.rows[i]);
  }
  return partition;
}

}  // namespace factorkit::robust
