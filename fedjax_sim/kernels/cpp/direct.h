// The forward pass by its definition, vectorised over output channels. Several patches are summed at once, in
// registers. With a pool they are whole windows, so the unpooled activation is never stored.
#pragma once

#include "pack.h"
#include "stage.h"

// Output channels o..o + kVecs * kLanes of the staged cells. `taps` has the offset of each value within a patch.
template <int kVecs, bool kPool>
void DirectCells(const Layer s, const Stage& stage, Index first, Index cells, Index o, const Index* taps,
                 const float* weights, const float* bias, const Output output) {
  // At least eight sums, to hide a multiply-add's latency.
  constexpr int kPatches = kVecs == 1 || kLanes == 16 ? 8 : 4, kPerCell = kPool ? 4 : 1;
  // If these are all the channels, a vector may run over into the next cell, which is written later.
  const bool overrun = s.out <= kVecs * kLanes;
  for (Index cell = 0; cell < cells; cell += kPatches / kPerCell) {
    const float* patch[kPatches];
    Vec sum[kPatches][kVecs];
    UNROLL for (int p = 0; p < kPatches; p++) {
      patch[p] =
          stage.data + stage.corners[std::min(cell + p / kPerCell, cells - 1)] + (kPool ? stage.shift[p % 4] : 0);
      UNROLL for (int v = 0; v < kVecs; v++) sum[p][v] = Load(bias + o + v * kLanes);
    }
    const float* w = weights;
    const Index *tap = taps, *end = taps + s.patch();
    do {
      UNROLL for (int p = 0; p < kPatches; p++) {
        UNROLL for (int v = 0; v < kVecs; v++) sum[p][v] += patch[p][*tap] * Load(w + v * kLanes);
      }
      w += kVecs * kLanes;
    } while (++tap != end);
    UNROLL for (int p = 0; p < kPatches; p += kPerCell) {
      if (cell + p / kPerCell >= cells) break;
      UNROLL for (int v = 0; v < kVecs; v++) {
        const Index at = (first + cell + p / kPerCell) * s.out + o + v * kLanes;
        const Index count = overrun ? s.outputs() - at : s.out - o - v * kLanes;
        if constexpr (kPool)
          output.WritePooled(at, count, s.relu, sum[p][v], sum[p + 1][v], sum[p + 2][v], sum[p + 3][v]);
        else output.Write(at, count, s.relu, sum[p][v]);
      }
    }
  }
}

inline void DirectForward(const Layer& s, const float* x, const float* w, const float* b, Output output) {
  constexpr int kMostVecs = 2;
  Scratch scratch;
  const Index vecs = CeilDiv(s.out, kLanes);
  float *weights = scratch.Take(s.patch() * vecs * kLanes), *bias = scratch.Take(vecs * kLanes);
  Pack(b, 0, 1, b ? s.out : 0, bias, vecs * kLanes);
  ForPieces<kMostVecs>(vecs, [&](Index v, auto n) {
    const Index o = v * kLanes;
    Pack(w + o, s.out, s.patch(), std::min(n * kLanes, s.out - o), weights + o * s.patch(), n * kLanes);
  });
  const Stage stage(scratch, s, s.pool ? 2 : 1, 128);
  const Index* taps = stage.Taps(scratch);
  stage.Read(x, [&](Index first, Index cells) {
    ForPieces<kMostVecs>(vecs, [&](Index v, auto n) {
      const auto kernel = s.pool ? DirectCells<n, true> : DirectCells<n, false>;
      kernel(s, stage, first, cells, v * kLanes, taps, weights + v * kLanes * s.patch(), bias, output);
    });
  });
}
