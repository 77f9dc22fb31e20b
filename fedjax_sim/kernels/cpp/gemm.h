// A dense matrix product over blocks that are already in the cache.
#pragma once

#include "simd.h"

// A tile's sums fill the registers: AVX-512 has 32, and the others 16.
constexpr int kPanelVecs = kLanes == 16 ? 4 : 2, kTileSums = kLanes == 16 ? 24 : 12;
constexpr Index kPanel = kPanelVecs * kLanes;  // columns that are summed at once

// Element (r, c) is data[r * row + c * col].
struct Scalars {
  const float* data;
  Index row, col;

  Scalars From(Index r, Index c) const { return {data + r * row + c * col, row, col}; }
};

// Element (r, c) is data[r * row + c].
template <class T>
struct Matrix {
  T* data;
  Index row;

  Matrix From(Index r, Index c) const { return {data + r * row + c, row}; }
};

template <int kRows, int kVecs>
INLINE void GemmTile(Index cols, Index depth, Scalars a, Matrix<const float> b, Matrix<float> c, bool add) {
  Vec sum[kRows][kVecs] = {};
  do {
    Vec right[kVecs];
    UNROLL for (int v = 0; v < kVecs; v++) right[v] = Load(b.data + v * kLanes);
    UNROLL for (int r = 0; r < kRows; r++) {
      UNROLL for (int v = 0; v < kVecs; v++) sum[r][v] += a.data[r * a.row] * right[v];
    }
    a.data += a.col, b.data += b.row;
  } while (--depth);
  const auto write = [&](Index last_lanes, bool added) ALWAYS {
    UNROLL for (int r = 0; r < kRows; r++) {
      UNROLL for (int v = 0; v < kVecs; v++) {
        float* to = c.data + r * c.row + v * kLanes;
        const Index lanes = v == kVecs - 1 ? last_lanes : kLanes;
        Store(to, added ? Load(to, lanes) + sum[r][v] : sum[r][v], lanes);
      }
    }
  };
  if (cols < kVecs * kLanes) write(cols - (kVecs - 1) * kLanes, add);
  else if (add) write(kLanes, true);
  else write(kLanes, false);
}

template <int kVecs>
NOINLINE void GemmPanel(Index rows, Index cols, Index depth, Scalars a, Matrix<const float> b, Matrix<float> c,
                        bool add) {
  constexpr int kMost = std::min(kTileSums / kVecs, 8), kLeast = kMost / 2;
  Index r = 0;
  for (; rows - r >= kMost + kLeast || rows - r == kMost; r += kMost)
    GemmTile<kMost, kVecs>(cols, depth, a.From(r, 0), b, c.From(r, 0), add);
  // A tile of very few rows would wait for its own sums, so the last two share what is left.
  for (Index count; r < rows; r += count) {
    count = rows - r > kMost ? (rows - r + 1) / 2 : rows - r;
    WithConstant<kMost - 1>(
        count, [&](auto n) ALWAYS { GemmTile<n, kVecs>(cols, depth, a.From(r, 0), b, c.From(r, 0), add); });
  }
}

// c = a b, or c += a b, for at most kPanel columns. The rows of b are read in whole vectors.
inline void Gemm(Index rows, Index cols, Index depth, Scalars a, Matrix<const float> b, Matrix<float> c, bool add) {
  WithConstant<kPanelVecs>(CeilDiv(cols, kLanes), [&](auto n) { GemmPanel<n>(rows, cols, depth, a, b, c, add); });
}

// Cuts columns into near-equal panels of whole vectors, and calls fn(first column, columns) on each.
template <class Fn>
INLINE void ForPanels(Index cols, Fn fn) {
  ForGroups(CeilDiv(cols, kLanes), kPanelVecs,
            [&](Index v, Index vecs) { fn(v * kLanes, std::min(vecs * kLanes, cols - v * kLanes)); });
}
