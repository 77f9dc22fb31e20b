// A layer's gradients from the outputs that have a route, and no others. Behind a pool that is at most a quarter of the
// dense work, and ReLUs that are off take away more. Vectors run along one row of a patch.
#pragma once

#include "pack.h"
#include "sparse.h"
#include "stage.h"

namespace routed {

// Cuts a patch into pieces of at most kRowVecs vectors. Each piece has a block of transposed weights, (out, piece).
// Calls fn(patch row, start in that row, where its block starts, constant number of vectors).
template <class Fn>
INLINE void ForPatchPieces(const Layer& s, Fn fn) {
  const Index vecs = CeilDiv(s.span(), kLanes);
  for (Index i = 0; i < s.taps_y; i++)
    ForPieces<kRowVecs>(vecs, [&](Index v, auto n) { fn(i, v * kLanes, (i * vecs + v) * kLanes * s.out, n); });
}

inline void InputGradient(const Layer& s, const float* w, const Gradient& g, float* dx) {
  Scratch scratch;
  float* weights = scratch.Take(s.taps_y * RoundUp(s.span(), kLanes) * s.out);
  ForPatchPieces(s, [&](Index i, Index start, Index block, auto n) {
    const Index width = n * kLanes, count = std::min(width, s.span() - start);
    Transpose(w + (i * s.span() + start) * s.out, s.out, count, s.out, weights + block, width, width);
  });
  const Index positions = s.pool ? 4 : 1, out = s.out;
  const Stage stage(scratch, s, s.pool ? 2 : 1, 256 / positions);
  struct Patch {
    Mask channels;
    const float* dy;
    float* dx;
  };
  Patch* patches = scratch.Take<Patch>(stage.images * stage.cells * positions);
  stage.Write(dx, 1, [&](Index first, Index cells) {
    for (Index o = 0; o < out; o += kMaskBits) {
      Patch* end = patches;
      for (Index cell = 0, at = first * out + o; cell < cells; cell++, at += out)
        for (int p = 0; p < positions; p++) {
          *end = {MaskOf(g.routes + at, out - o, kFirstRouteBit + p), g.dy + at,
                  stage.data + stage.corners[cell] + stage.shift[p]};
          end += end->channels != 0;
        }
      ForPatchPieces(s, [&](Index i, Index start, Index block, auto n) {
        constexpr Index kWidth = n * kLanes;
        const float* rows = weights + block + o * kWidth;
        const Index offset = i * stage.line + start;
        for (const Patch* patch = patches; patch < end; patch++)
          AddRows<n>(patch->channels, patch->dx + offset,
                     [&](Index k) { return Term{patch->dy[k], rows + k * kWidth}; });
      });
    }
  });
}

// For one vector of channels and up to 64 cells: which cells have a route, their gradients, and their patches.
struct Winners {
  Mask masks[kLanes];
  struct {
    Vec dy;
    IntVec patch;
  } cells[kMaskBits];

  void Find(const Stage& stage, const Gradient g, Index at, Index out, Index first_cell, Index count) {
    const Index* corners = stage.corners + first_cell;
    const int32_t right = stage.shift[1], below = stage.shift[2];
    IntVec low = {}, high = {};
    for (Index k = 0; k < count; k++) {
      const IntVec route = g.RoutesAt(at + k * out);
      cells[k].dy = Load(g.dy + at + k * out, g.size - at - k * out);
      cells[k].patch = int32_t(corners[k]) + (-(route & 1) & right) + (-(route >> 1 & 1) & below);
      const IntVec live = (route > 0) & int32_t(1u << k % 32);
      if (k < 32) low |= live;
      else high |= live;
    }
    for (Index i = 0; i < kLanes; i++) masks[i] = Mask(uint32_t(high[i])) << 32 | uint32_t(low[i]);
  }
};

inline void WeightGradient(const Layer& s, const float* x, const Gradient& g, const Range channels, float* dw) {
  Scratch scratch;
  const Index out = s.out, group = s.pool ? 32 : kMaskBits;  // a group's pixels fit the L1 cache
  float* sums = scratch.Zeros(s.taps_y * RoundUp(s.span(), kLanes) * out);
  const Stage stage(scratch, s, s.pool ? 2 : 1, group);
  Winners& winners = *scratch.Take<Winners>(1);
  stage.Read(x, [&](Index first, Index cells) {
    ForGroups(cells, group, [&](Index cell, Index count) {
      for (Index o = channels.first; o < channels.end(); o += kLanes) {
        winners.Find(stage, g, (first + cell) * out + o, out, cell, count);
        ForPatchPieces(s, [&](Index i, Index start, Index block, auto n) {
          const float* pixels = stage.data + i * stage.line + start;
          for (Index lane = 0; lane < std::min(kLanes, out - o); lane++)
            AddRows<n>(winners.masks[lane], sums + block + (o + lane) * n * kLanes,
                       [&](Index k) { return Term{winners.cells[k].dy[lane], pixels + winners.cells[k].patch[lane]}; });
        });
      }
    });
  });
  ForPatchPieces(s, [&](Index i, Index start, Index block, auto n) {
    const Index width = n * kLanes, count = std::min(width, s.span() - start);
    float* to = dw + (i * s.span() + start) * out + channels.first;
    Transpose(sums + block + channels.first * width, width, channels.count, count, to, out, channels.count);
  });
}

}  // namespace routed
