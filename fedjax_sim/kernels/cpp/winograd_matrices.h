// Winograd's minimal filtering F(m x m, r x r), after Lavin and Gray (2016): y = At [(G w Gt) * (Bt x B)] A / kDivisor
// gives an m x m tile of outputs with (m + r - 1)^2 multiplications in place of (m r)^2. G is scaled so that no entry
// is rounded, which keeps small integers exact.
#pragma once

#include "simd.h"

struct F2 {
  static constexpr int kSide = 2, kTaps = 3, kTile = 4, kDivisor = 1;
  static constexpr float Bt[4][4] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
  static constexpr float G[4][3] = {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}};
  static constexpr float At[2][4] = {{1, 1, 1, 0}, {0, 1, -1, -1}};
};

struct F3 {
  static constexpr int kSide = 3, kTaps = 3, kTile = 5, kDivisor = 36;
  static constexpr float Bt[5][5] = {
      {2, -1, -2, 1, 0}, {0, -2, -1, 1, 0}, {0, 2, -3, 1, 0}, {0, -1, 0, 1, 0}, {0, 2, -1, -2, 1}};
  static constexpr float G[5][3] = {{3, 0, 0}, {-3, -3, -3}, {-1, 1, -1}, {1, 2, 4}, {0, 0, 6}};
  static constexpr float At[3][5] = {{1, 1, 1, 1, 0}, {0, 1, -1, 2, 0}, {0, 1, 1, 4, 1}};
};

// The matrix outer * inner, which takes fewer operations so.
struct Factored {
  float outer[6][6], inner[6][6];
};

// Bt for the points 0, 1, -1, 2, -2 and infinity. Differences come first, so equal pixels give exact zeros.
constexpr Factored kSixPoints = {{{4, 1, 0, 0, 0, 0},
                                  {0, 0, 1, 1, 0, 0},
                                  {0, 0, 1, -1, 0, 0},
                                  {0, 1, 0, 0, 2, 0},
                                  {0, 1, 0, 0, -2, 0},
                                  {0, 0, 0, 0, -4, 1}},
                                 {{1, 0, -1, 0, 0, 0},
                                  {0, 0, -1, 0, 1, 0},
                                  {0, 0, -4, 0, 1, 0},
                                  {0, -4, 0, 1, 0, 0},
                                  {0, -1, 0, 1, 0, 0},
                                  {0, 0, 0, -1, 0, 1}}};

struct F4 {
  static constexpr int kSide = 4, kTaps = 3, kTile = 6, kDivisor = 576;
  static constexpr Factored Bt = kSixPoints;
  static constexpr float G[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 24}};
  static constexpr float At[4][6] = {
      {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
};

struct F2For5x5 {
  static constexpr int kSide = 2, kTaps = 5, kTile = 6, kDivisor = 576;
  static constexpr Factored Bt = kSixPoints;
  static constexpr float G[6][5] = {{6, 0, 0, 0, 0},  {-4, -4, -4, -4, -4}, {-4, 4, -4, 4, -4},
                                    {1, 2, 4, 8, 16}, {1, -2, 4, -8, 16},   {0, 0, 0, 0, 24}};
  static constexpr float At[2][6] = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 1}};
};

// out = M in, where M is `matrix` or its transpose. Unrolled, its entries are constants, and zeros and ones are free.
template <bool kTranspose, int kRows, int kCols, int kIn, int kOut>
INLINE void Apply(const float (&matrix)[kRows][kCols], const Vec (&in)[kIn], Vec (&out)[kOut]) {
  static_assert(kIn == (kTranspose ? kRows : kCols) && kOut == (kTranspose ? kCols : kRows));
  UNROLL for (int i = 0; i < kOut; i++) {
    out[i] = -Vec{};  // adding to minus zero changes nothing, so the compiler drops it
    UNROLL for (int k = 0; k < kIn; k++) {
      if (const float entry = kTranspose ? matrix[k][i] : matrix[i][k]; entry != 0) out[i] += entry * in[k];
    }
  }
}

template <bool kTranspose>
INLINE void Apply(const Factored& matrix, const Vec (&in)[6], Vec (&out)[6]) {
  Vec half[6];
  Apply<kTranspose>(kTranspose ? matrix.outer : matrix.inner, in, half);
  Apply<kTranspose>(kTranspose ? matrix.inner : matrix.outer, half, out);
}

// Hands put(i, j, value) each entry of the kOut x kOut square M X Mt, where X is the kIn x kIn square get(i, j).
template <int kIn, int kOut, bool kTranspose = false, class Matrix, class Get, class Put>
INLINE void Transform(const Matrix& matrix, Get get, Put put) {
  Vec half[kOut][kIn], line[kOut];
  UNROLL for (int j = 0; j < kIn; j++) {
    Vec column[kIn];
    UNROLL for (int i = 0; i < kIn; i++) column[i] = get(i, j);
    Apply<kTranspose>(matrix, column, line);
    UNROLL for (int i = 0; i < kOut; i++) half[i][j] = line[i];
  }
  UNROLL for (int i = 0; i < kOut; i++) {
    Apply<kTranspose>(matrix, half[i], line);
    UNROLL for (int j = 0; j < kOut; j++) put(i, j, line[j]);
  }
}
