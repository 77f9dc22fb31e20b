// A dense layer with few outputs, such as a classifier's last. Its weights are stored transposed, (out, in), so that
// vectors run along the inputs and no lane is spare.
#pragma once

#include "gemm.h"
#include "pack.h"

struct NarrowLayer {
  Index batch, in, out;  // `in` is at least kPanel
};

template <int kBit = LANES / 2>
INLINE float SumOfLanes(Vec v) {
  Vec others = v;
  SwapLanes<kBit>(v, others, std::make_integer_sequence<int, LANES>{});
  if constexpr (kBit > 1) return SumOfLanes<kBit / 2>(v + others);
  else return v[0] + others[0];
}

template <int kRows, int kOut>
INLINE void Dots(const NarrowLayer s, const float* x, const float* w, float* y) {
  Vec sum[kRows][kOut] = {};
  const auto add = [&](Index k, Index count) ALWAYS {
    UNROLL for (int o = 0; o < kOut; o++) {
      const Vec weights = Load(w + o * s.in + k, count);
      UNROLL for (int r = 0; r < kRows; r++) sum[r][o] += Load(x + r * s.in + k, count) * weights;
    }
  };
  const Index whole = s.in / kLanes * kLanes;
  if (whole < s.in) add(whole, s.in - whole);
  for (Index k = 0; k < whole; k += kLanes) add(k, kLanes);
  UNROLL for (int r = 0; r < kRows; r++) {
    UNROLL for (int o = 0; o < kOut; o++) y[r * s.out + o] = SumOfLanes(sum[r][o]);
  }
}

inline void NarrowForward(const NarrowLayer s, const float* x, const float* w, float* y) {
  ForPieces<kLanes == 16 ? 4 : 2>(s.batch, [&](Index r, auto rows) {
    ForPieces<5>(s.out, [&](Index o, auto out) {
      Dots<decltype(rows)::value, out>(s, x + r * s.in, w + o * s.in, y + r * s.out + o);
    });
  });
}

inline void NarrowWeightGradient(const NarrowLayer s, const float* x, const float* dy, float* dw) {
  const auto columns = [&](Index first, Index count) {
    Gemm<false>(s.out, count, s.batch, {dy, 1, s.out}, {const_cast<float*>(x) + first, s.in, kPanel},
                {dw + first, s.in, kPanel});
  };
  columns(0, s.in / kPanel * kPanel);
  if (s.in % kPanel) columns(s.in - kPanel, kPanel);  // a whole panel, which overlaps the one before
}
