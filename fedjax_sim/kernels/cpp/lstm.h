// An LSTM over a whole sequence, given its inputs' products. Gates are in the order input, forget, candidate, output.
#pragma once

#include "product.h"

namespace lstm {

struct Shape {
  Index steps, batch, width;

  Index state() const { return batch * width; }
  Index gates() const { return 4 * state(); }
};

// e^x = power * (1 + rest), where power is one of 2. NaN passes.
struct Exponential {
  INLINE explicit Exponential(Vec x) {
    constexpr float kLimit = 87, kRounder = 12582912;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
    x = x > kLimit ? Vec{} + kLimit : x, x = x < -kLimit ? Vec{} - kLimit : x;
    const Vec shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
    const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, the first short enough to be exact
    power = (Vec)((((IntVec)shifted + 127) & 255) << 23);
    rest =
        r + r * r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f))))));
  }
  Vec power, rest;
};

INLINE Vec Sigmoid(Vec x) {
  const Exponential e(-x);
  return 1 / (1 + e.power + e.power * e.rest);
}

INLINE Vec Tanh(Vec x) {
  const Exponential e(2 * x);
  const Vec less_one = e.power - 1 + e.power * e.rest;
  return less_one / (less_one + 2);
}

// The recurrent weights or their transpose, copied into panels once for all steps.
class Weights {
 public:
  Weights(Scratch& scratch, const float* w, Index depth, Index cols, bool transposed)
      : depth_(depth), cols_(cols), panels_(scratch.Take(depth * RoundUp(cols, kPanel))) {
    for (Index col = 0; col < cols; col += kPanel) {
      const Index count = std::min(kPanel, cols - col);
      if (transposed) Transpose(w + col * depth, depth, count, depth, panels_ + col * depth, kPanel, kPanel);
      else Pack(w + col, cols, depth, count, panels_ + col * depth, kPanel);
    }
  }

  // c = a times the weights. Odd steps take the panels backwards, and so start with those still in the cache.
  void Multiply(Index step, Index rows, const float* a, float* c) const {
    const Index panels = CeilDiv(cols_, kPanel);
    for (Index p = 0; p < panels; p++) {
      const Index col = (step % 2 ? panels - 1 - p : p) * kPanel;
      Gemm(rows, std::min(kPanel, cols_ - col), depth_, {a, depth_, 1}, {panels_ + col * depth_, kPanel},
           {c + col, cols_}, false);
    }
  }

 private:
  Index depth_, cols_;
  float* panels_;
};

// Calls fn(place in a state, place of the input gate among the gates, unit, lanes).
template <class Fn>
INLINE void ForUnits(const Shape s, Fn fn) {
  for (Index n = 0; n < s.batch; n++)
    ForVectors(s.width, [&](Index k, Index lanes) ALWAYS { fn(n * s.width + k, 4 * n * s.width + k, k, lanes); });
}

// z is (steps, batch, 4 width) and w is (width, 4 width). `gates` keeps their values for the gradient.
inline void Forward(const Shape s, const float* z, const float* w, const float* bias, const float* c, const float* h,
                    float* cs, float* hs, float* gates) {
  Scratch scratch;
  const Weights weights(scratch, w, s.width, 4 * s.width, false);
  float* recurrent = scratch.Take(s.gates());
  for (Index t = 0; t < s.steps;
       t++, c = cs, h = hs, cs += s.state(), hs += s.state(), z += s.gates(), gates += s.gates()) {
    weights.Multiply(t, s.batch, h, recurrent);
    ForUnits(s, [&](Index at, Index first, Index unit, Index lanes) ALWAYS {
      Vec gate[4];
      UNROLL for (int k = 0; k < 4; k++) {
        const Index place = first + k * s.width;
        const Vec sum =
            Load(recurrent + place, lanes) + Load(bias + k * s.width + unit, lanes) + Load(z + place, lanes);
        Store(gates + place, gate[k] = k == 2 ? Tanh(sum) : Sigmoid(sum), lanes);
      }
      const Vec cell = gate[1] * Load(c + at, lanes) + gate[0] * gate[2];
      Store(cs + at, cell, lanes), Store(hs + at, gate[3] * Tanh(cell), lanes);
    });
  }
}

struct States {
  const float *c, *h, *cs, *hs;  // at the start, and after each step
};

// dc and dh are the gradients of the starting states. dw may be null.
inline void Gradient(const Shape s, const float* w, const States states, const float* gates, const float* d_cs,
                     const float* d_hs, float* dz, float* dw, float* d_bias, float* dc, float* dh) {
  Scratch scratch;
  const Weights weights(scratch, w, 4 * s.width, s.width, true);
  std::fill_n(dc, s.state(), 0.f), std::fill_n(dh, s.state(), 0.f), std::fill_n(d_bias, 4 * s.width, 0.f);
  for (Index t = s.steps; t--;) {
    const Index now = t * s.state();
    const float* before = t ? states.cs + now - s.state() : states.c;
    ForUnits(s, [&](Index at, Index first, Index unit, Index lanes) ALWAYS {
      const auto gate = [&](int k) ALWAYS { return Load(gates + 4 * now + first + k * s.width, lanes); };
      const Vec i = gate(0), f = gate(1), g = gate(2), o = gate(3), squashed = Tanh(Load(states.cs + now + at, lanes));
      const Vec by_h = Load(dh + at, lanes) + Load(d_hs + now + at, lanes);
      const Vec by_c = Load(dc + at, lanes) + Load(d_cs + now + at, lanes) + by_h * o * (1 - squashed * squashed);
      const Vec by_sum[4] = {by_c * g * i * (1 - i), by_c * Load(before + at, lanes) * f * (1 - f),
                             by_c * i * (1 - g * g), by_h * squashed * o * (1 - o)};
      Store(dc + at, by_c * f, lanes);
      UNROLL for (int k = 0; k < 4; k++) {
        Store(dz + 4 * now + first + k * s.width, by_sum[k], lanes);
        Store(d_bias + k * s.width + unit, Load(d_bias + k * s.width + unit, lanes) + by_sum[k], lanes);
      }
    });
    weights.Multiply(t, s.batch, dz + 4 * now, dh);
  }
  if (!dw) return;
  DenseProduct({s.width, 4 * s.width, s.batch, true, false}, states.h, dz, dw);
  if (s.steps > 1)
    DenseProduct({s.width, 4 * s.width, (s.steps - 1) * s.batch, true, false}, states.hs, dz + s.gates(), dw, true);
}

}  // namespace lstm
