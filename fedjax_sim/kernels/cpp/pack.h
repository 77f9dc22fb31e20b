// Copies of a block of a matrix, as it is or transposed.
#pragma once

#include "simd.h"

// to[r][c] = from[r][c], with each row of `to` filled up with zeros to its `width`, a multiple of kLanes.
inline void Pack(const float* from, Index from_row, Index rows, Index cols, float* to, Index width) {
  for (Index r = 0; r < rows; r++, from += from_row, to += width) {
    Index c = 0;
    for (; c + kLanes <= cols; c += kLanes) Store(to + c, Load(from + c));
    for (; c < width; c += kLanes) Store(to + c, c < cols ? Load(from + c, cols - c) : Vec{});
  }
}

// Swaps the lanes of `a` whose index has bit kBit set with the lanes of `b` whose index has not.
template <int kBit, int... kLane>
INLINE void SwapLanes(Vec& a, Vec& b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
#define SHUFFLE(indices) __builtin_shufflevector(a, b, (indices)...)
#else
#define SHUFFLE(indices) __builtin_shuffle(a, b, IntVec{(indices)...})
#endif
  const Vec low = SHUFFLE(kLane & kBit ? LANES + kLane - kBit : kLane);
  b = SHUFFLE(kLane & kBit ? LANES + kLane : kLane + kBit);
  a = low;
#undef SHUFFLE
}

template <int kBit = LANES / 2>
INLINE float SumOfLanes(Vec v) {
  Vec others = v;
  SwapLanes<kBit>(v, others, std::make_integer_sequence<int, LANES>{});
  if constexpr (kBit > 1) return SumOfLanes<kBit / 2>(v + others);
  else return v[0] + others[0];
}

template <int kBit = LANES / 2>
INLINE void TransposeSquare(Vec (&square)[kLanes]) {
  UNROLL for (int r = 0; r < kLanes; r++) if (!(r & kBit))
      SwapLanes<kBit>(square[r], square[r + kBit], std::make_integer_sequence<int, LANES>{});
  if constexpr (kBit > 1) TransposeSquare<kBit / 2>(square);
}

// to[c][r] = from[r][c], with each row of `to` filled up with zeros to `width`.
inline void Transpose(const float* from, Index from_row, Index rows, Index cols, float* to, Index to_row, Index width) {
  for (Index r = 0; r < width; r += kLanes)
    for (Index c = 0; c < cols; c += kLanes) {
      Vec square[kLanes];
      if (r + kLanes <= rows && c + kLanes <= cols) {
        UNROLL for (int i = 0; i < kLanes; i++) square[i] = Load(from + (r + i) * from_row + c);
        TransposeSquare(square);
        UNROLL for (int i = 0; i < kLanes; i++) Store(to + (c + i) * to_row + r, square[i]);
        continue;
      }
      for (int i = 0; i < kLanes; i++) square[i] = r + i < rows ? Load(from + (r + i) * from_row + c, cols - c) : Vec{};
      TransposeSquare(square);
      for (int i = 0; i < std::min(kLanes, cols - c); i++) Store(to + (c + i) * to_row + r, square[i], width - r);
    }
}
