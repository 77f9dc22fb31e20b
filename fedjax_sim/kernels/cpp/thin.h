// The weight gradient of a layer with too few input channels to fill a vector, such as a network's first.
// Vectors run over output channels. Behind a pool each lane looks up its own winner's pixel in a table of four.
#pragma once

#include "stage.h"

namespace thin {

struct Cell {
  Vec dy;
  IntVec routes;
  const float* pixels;
};

template <int kTaps, bool kPool>
void SumTaps(const Cell* cell, const Cell* end, const Index* taps, float* sums) {
  Vec sum[kTaps] = {};
  do {
    const float* pixels = cell->pixels;
    UNROLL for (int t = 0; t < kTaps; t++) sum[t] +=
        kPool ? cell->dy * Lookup(pixels + taps[t], cell->routes) : cell->dy * pixels[taps[t]];
  } while (++cell != end);
  UNROLL for (int t = 0; t < kTaps; t++) Store(sums + t * kLanes, Load(sums + t * kLanes) + sum[t]);
}

// windows[4 k + p] is what position p of a pool window sees where its first position sees value k.
inline void TabulateWindows(const Stage& stage, float* __restrict windows) {
  const float *a = stage.data, *b = a + stage.shift[1], *c = a + stage.shift[2], *d = a + stage.shift[3];
  for (Index k = 0, end = stage.size - stage.shift[3]; k < end; k++)
    windows[4 * k] = a[k], windows[4 * k + 1] = b[k], windows[4 * k + 2] = c[k], windows[4 * k + 3] = d[k];
}

inline void WeightGradient(const Layer s, const float* x, const Gradient g, const Range channels, float* dw,
                           float* db) {
  constexpr Index kGroup = 96;  // cells: with their pixels they fit the L1 cache
  Scratch scratch;
  const Stage stage(scratch, s, s.pool ? 2 : 1, kGroup);
  const Index step = s.pool ? 4 : 1;
  const Index* taps = stage.Taps(scratch, step);
  float* sums = scratch.Zeros(RoundUp(s.out, kLanes) * s.patch());  // (vector of outputs, tap, lane)
  float* pixels = s.pool ? scratch.Zeros(4 * stage.size + kLanes) : stage.data;
  Cell* group = scratch.Take<Cell>(kGroup);
  if (db) std::fill_n(db + channels.first, channels.count, 0.f);
  stage.Read(x, [&](Index first, Index cells) {
    if (s.pool) TabulateWindows(stage, pixels);
    ForGroups(cells, kGroup, [&](Index start, Index count) {
      for (Index o = channels.first; o < channels.end(); o += kLanes) {
        Vec bias = {};
        for (Index k = 0, at = (first + start) * s.out + o; k < count; k++, at += s.out) {
          group[k] = {g.At(at), s.pool ? g.RoutesAt(at) : IntVec{}, pixels + step * stage.corners[start + k]};
          bias += group[k].dy;
        }
        if (db) Store(db + o, bias + Load(db + o, s.out - o), s.out - o);
        ForPieces<10>(s.patch(), [&](Index tap, auto n) {
          const auto kernel = s.pool ? SumTaps<n, true> : SumTaps<n, false>;
          kernel(group, group + count, taps + tap, sums + o * s.patch() + tap * kLanes);
        });
      }
    });
  });
  for (Index tap = 0; tap < s.patch(); tap++)
    for (Index o = channels.first; o < channels.end(); o += kLanes)
      Store(dw + tap * s.out + o, Load(sums + o * s.patch() + tap * kLanes), s.out - o);
}

}  // namespace thin
