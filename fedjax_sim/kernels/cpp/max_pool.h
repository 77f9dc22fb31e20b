// A max-pool with any window, stride and padding. Each output's route is its winner's place in the window, plus 1.
#pragma once

#include <cmath>

#include "layer.h"

namespace max_pool {

// Calls fn(place of an output vector, its lanes, a function that visits the inputs in its window).
template <class Fn>
INLINE void ForOutputs(const Layer s, Index n, Fn fn) {
  for (Index r = 0; r < s.rows; r++)
    for (Index c = 0; c < s.cols; c++) {
      const Index top = r * s.stride_y - s.pad_top, left = c * s.stride_x - s.pad_left;
      ForVectors(s.in, [&](Index k, Index lanes) ALWAYS {
        fn(((n * s.rows + r) * s.cols + c) * s.in + k, lanes, [&](auto visit) ALWAYS {
          for (Index i = std::max<Index>(0, -top); i < std::min(s.taps_y, s.height - top); i++)
            for (Index j = std::max<Index>(0, -left); j < std::min(s.taps_x, s.width - left); j++)
              visit(((n * s.height + top + i) * s.width + left + j) * s.in + k, int32_t(i * s.taps_x + j + 1));
        });
      });
    }
}

// The first of equals wins, as in XLA, and NaN passes.
inline void Forward(const Layer s, const float* x, const Output output) {
  for (Index n = 0; n < s.batch; n++)
    ForOutputs(s, n, [&](Index to, Index lanes, auto for_inputs) ALWAYS {
      Vec best = Vec{} - INFINITY;
      IntVec route = {};
      for_inputs([&](Index from, int32_t place) ALWAYS {
        const Vec value = Load(x + from, lanes);
        const IntVec wins = (value > best) | (value != value);
        best = wins ? value : best, route = wins ? IntVec{} + place : route;
      });
      output.Write(to, lanes, false, best, route);
    });
}

inline void InputGradient(const Layer s, const Gradient g, float* dx) {
  const Index image = s.height * s.width * s.in;
  for (Index n = 0; n < s.batch; n++) {
    std::fill_n(dx + n * image, image, 0.f);
    ForOutputs(s, n, [&](Index from, Index lanes, auto for_inputs) ALWAYS {
      const Vec dy = Load(g.dy + from, lanes);
      const IntVec route = g.RoutesAt(from);
      for_inputs([&](Index to, int32_t place)
                     ALWAYS { Store(dx + to, Load(dx + to, lanes) + (route == place ? dy : Vec{}), lanes); });
    });
  }
}

}  // namespace max_pool
