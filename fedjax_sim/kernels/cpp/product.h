// A matrix product of any size, cut into blocks that fit the cache. Either operand may be stored transposed.
#pragma once

#include "dots.h"
#include "scratch.h"
#include "sharing.h"

struct Product {
  Index rows, cols, depth;  // c is (rows, cols)
  bool transpose_a, transpose_b;

  Scalars left(const float* a) const { return transpose_a ? Scalars{a, 1, rows} : Scalars{a, depth, 1}; }
};

// Calls fn(rows, columns) on parts of c. Each thread copies the operand that is not cut, so the larger one is.
template <class Fn>
void ShareProduct(const Product& s, Fn fn) {
  const bool by_rows = s.rows >= s.cols;
  Share(by_rows ? s.rows : s.cols, kLanes, s.rows * s.cols * s.depth,
        [&](Range own) { fn(by_rows ? own : Range{0, s.rows}, by_rows ? Range{0, s.cols} : own); });
}

// With few rows, a copy of b would cost as much as its use. It is read where it lies, a few rows at a time.
inline void StreamedProduct(const Product& s, Range rows, Range cols, const float* a, const float* b, float* c,
                            bool add) {
  constexpr Index kDepth = 32;
  ForGroups(s.depth, kDepth, [&](Index k, Index depth) {
    ForPanels(cols.count, [&](Index col, Index count) {
      col += cols.first;
      Matrix<const float> right = {b + k * s.cols + col, s.cols};
      alignas(Vec) float copy[kDepth * kPanel];
      if ((k + depth - 1) * s.cols + col + RoundUp(count, kLanes) > s.depth * s.cols) {  // a vector would overrun b
        Pack(right.data, s.cols, depth, count, copy, RoundUp(count, kLanes));
        right = {copy, RoundUp(count, kLanes)};
      }
      Gemm(rows.count, count, depth, s.left(a).From(rows.first, k), right, {c + rows.first * s.cols + col, s.cols},
           add || k);
    });
  });
}

// A block of b is copied into panels that stay in the L2 cache, and the rows of a go past it.
inline void BlockedProduct(const Product& s, Range rows, Range cols, const float* a, const float* b, float* c,
                           bool add) {
  constexpr Index kBlock = 64 << 10, kRows = 48;
  const Index most_depth = std::min<Index>(s.depth, s.transpose_a ? 128 : 256),
              most_vecs = kBlock / most_depth / kLanes;
  Scratch scratch;
  float *panels = scratch.Take(kBlock), *turned = scratch.Take(most_depth * kRows);
  ForGroups(CeilDiv(cols.count, kLanes), most_vecs, [&](Index first_vec, Index vecs) {
    const Index first = cols.first + first_vec * kLanes, width = std::min(vecs * kLanes, cols.end() - first);
    ForGroups(s.depth, most_depth, [&](Index k, Index depth) {
      ForPanels(width, [&](Index col, Index count) {
        const Index row = RoundUp(count, kLanes);
        float* panel = panels + col * depth;
        if (s.transpose_b) Transpose(b + (first + col) * s.depth + k, s.depth, count, depth, panel, row, row);
        else Pack(b + k * s.cols + first + col, s.cols, depth, count, panel, row);
      });
      for (Index r = rows.first; r < rows.end(); r += kRows) {
        const Index height = std::min(kRows, rows.end() - r);
        Scalars left = s.left(a).From(r, k);
        if (s.transpose_a) {  // its values lie a whole row apart, and would crowd into a few sets of the cache
          Pack(left.data, s.rows, depth, height, turned, RoundUp(height, kLanes));
          left = {turned, 1, RoundUp(height, kLanes)};
        }
        ForPanels(width, [&](Index col, Index count) {
          Gemm(height, count, depth, left, {panels + col * depth, RoundUp(count, kLanes)},
               {c + r * s.cols + first + col, s.cols}, add || k);
        });
      }
    });
  });
}

// c = a b, or c += a b.
inline void DenseProduct(const Product& s, const float* a, const float* b, float* c, bool add = false) {
  constexpr Index kFew = 24;
  const bool dots = s.transpose_b && !s.transpose_a && !add && std::min(s.rows, s.cols) <= 16 && s.depth >= 128;
  ShareProduct(s, [&](Range rows, Range cols) {
    if (dots)
      Dots(rows.count, cols.count, s.depth, {a + rows.first * s.depth, s.depth}, {b + cols.first * s.depth, s.depth},
           {c + rows.first * s.cols + cols.first, s.cols});
    else if (s.rows <= kFew && !s.transpose_b) StreamedProduct(s, rows, cols, a, b, c, add);
    else BlockedProduct(s, rows, cols, a, b, c, add);
  });
}
