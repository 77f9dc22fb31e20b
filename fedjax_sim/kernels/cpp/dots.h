// a times the transpose of b, with vectors along the depth. Neither is copied, so this suits a few rows of either.
#pragma once

#include "gemm.h"
#include "pack.h"

template <int kRows, int kCols>
INLINE void DotsTile(Index depth, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  Vec sum[kRows][kCols] = {};
  const auto add = [&](Index k, Index count) ALWAYS {
    Vec left[kRows];
    UNROLL for (int r = 0; r < kRows; r++) left[r] = Load(a.data + r * a.row + k, count);
    UNROLL for (int o = 0; o < kCols; o++) {
      const Vec right = Load(b.data + o * b.row + k, count);
      UNROLL for (int r = 0; r < kRows; r++) sum[r][o] += left[r] * right;
    }
  };
  const Index whole = depth / kLanes * kLanes;
  if (whole < depth) add(whole, depth - whole);
  for (Index k = 0; k < whole; k += kLanes) add(k, kLanes);
  UNROLL for (int r = 0; r < kRows; r++) {
    UNROLL for (int o = 0; o < kCols; o++) c.data[r * c.row + o] = SumOfLanes(sum[r][o]);
  }
}

inline void Dots(Index rows, Index cols, Index depth, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  constexpr Index kRowsInCache = 20;
  ForGroups(rows, kRowsInCache, [&](Index first, Index count) {
    ForPieces<5>(cols, [&](Index o, auto tile_cols) {
      ForPieces<kLanes == 16 ? 5 : 2>(count, [&](Index r, auto tile_rows) {
        DotsTile<tile_rows, decltype(tile_cols)::value>(depth, a.From(first + r, 0), b.From(o, 0),
                                                        c.From(first + r, o));
      });
    });
  });
}
