// A matrix product that skips the zeros of its left operand. Between two ReLUs, all three products of a dense layer
// have such an operand: the input, the output's gradient, and the transposed input.
#pragma once

#include "product.h"
#include "sparse.h"

inline Mask NonZeros(const float* values, Index count) {
  uint8_t flags[kMaskBits];
  count = std::min(count, kMaskBits);
  for (Index k = 0; k < count; k += kLanes) Store(flags + k, Narrow((Load(values + k, count - k) != 0) & 1), kLanes);
  return MaskOf(flags, count, 0);
}

template <int kVecs>
INLINE bool AllFinite(const float* block, Index rows) {
  Vec zeros[kVecs] = {};
  for (Index r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < kVecs; v++) zeros[v] += 0.f * Load(block + (r * kVecs + v) * kLanes);
  }
  UNROLL for (int v = 1; v < kVecs; v++) zeros[0] += zeros[v];
  for (Index i = 0; i < kLanes; i++)
    if (zeros[0][i] != 0) return false;
  return true;
}

// Columns col..col + kVecs * kLanes of `rows` rows of c. b passes through the L1 cache in blocks of 64 rows.
template <int kVecs>
void ProductColumns(const Product s, Index rows, Index col, const float* a, const Mask* masks, const float* b,
                    float* block, float* partial, float* c) {
  constexpr Index kWidth = kVecs * kLanes;
  const Index count = std::min(kWidth, s.cols - col);
  for (Index k = 0; k < s.depth; k += kMaskBits, masks += rows) {
    const Index depth = std::min(kMaskBits, s.depth - k);
    if (s.transpose_b) Transpose(b + col * s.depth + k, s.depth, count, depth, block, kWidth, kWidth);
    else Pack(b + k * s.cols + col, s.cols, depth, count, block, kWidth);
    // Zero times infinity is NaN, which must show: if there is one, skip nothing.
    const Mask forced = AllFinite<kVecs>(block, depth) ? 0 : ~Mask{0} >> (kMaskBits - depth);
    for (Index r = 0; r < rows; r++) {
      Vec sum[kVecs];
      UNROLL for (int v = 0; v < kVecs; v++) sum[v] = k ? Load(partial + r * kWidth + v * kLanes) : Vec{};
      const float* scales = a + r * s.depth + k;
      SumRows(masks[r] | forced, sum, [&](Index i) { return Term{scales[i], block + i * kWidth}; });
      const bool last = k + depth == s.depth;
      float* to = last ? c + r * s.cols + col : partial + r * kWidth;
      UNROLL for (int v = 0; v < kVecs - 1; v++) Store(to + v * kLanes, sum[v]);
      Store(to + kWidth - kLanes, sum[kVecs - 1], last ? count - (kWidth - kLanes) : kLanes);
    }
  }
}

inline void SparsePart(const Product& s, Range own_rows, Range own_cols, const float* a, const float* b, float* c) {
  Scratch scratch;
  // A group of rows fits the L2 cache.
  const Index group = CeilDiv(own_rows.count, CeilDiv(own_rows.count, std::max<Index>(128, 32768 / s.depth)));
  float *block = scratch.Take(kMaskBits * kRowVecs * kLanes), *partial = scratch.Take(group * kRowVecs * kLanes);
  float* transposed = scratch.Take(s.transpose_a ? group * s.depth : 0);
  Mask* masks = scratch.Take<Mask>(group * CeilDiv(s.depth, kMaskBits));
  for (Index first = own_rows.first; first < own_rows.end(); first += group) {
    const Index rows = std::min(group, own_rows.end() - first);
    if (s.transpose_a) Transpose(a + first, s.rows, s.depth, rows, transposed, s.depth, s.depth);
    const float* left = s.transpose_a ? transposed : a + first * s.depth;
    for (Index r = 0; r < rows; r++)
      for (Index k = 0; k < s.depth; k += kMaskBits)
        masks[k / kMaskBits * rows + r] = NonZeros(left + r * s.depth + k, s.depth - k);
    ForPieces<kRowVecs>(CeilDiv(own_cols.count, kLanes), [&](Index v, auto n) {
      ProductColumns<n>(s, rows, own_cols.first + v * kLanes, left, masks, b, block, partial, c + first * s.cols);
    });
  }
}

inline void SparseProduct(const Product& s, const float* a, const float* b, float* c) {
  ShareProduct(s, [&](Range rows, Range cols) { SparsePart(s, rows, cols, a, b, c); });
}
