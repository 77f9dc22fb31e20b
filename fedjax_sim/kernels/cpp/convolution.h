// Which kernel serves a layer. The choice depends on shapes alone, so that a run repeats bit for bit.
#pragma once

#include "direct.h"
#include "routed.h"
#include "thin.h"
#include "winograd.h"

// Winograd's multiplications as a fraction of the definition's; 1 if it does not apply. Tiles may stick out of the
// image, and the transforms must be shared among enough channels.
template <class F>
double Fraction(const Layer& s) {
  if (s.taps_y != 3 || s.taps_x != 3 || s.stride_y != 1 || s.stride_x != 1 || s.in < 16) return 1;
  const Index side = s.pool ? 2 : 1, rows = s.rows * side, cols = s.cols * side;
  return double(CeilDiv(rows, F::kSide) * CeilDiv(cols, F::kSide) * F::kTile * F::kTile) / double(9 * rows * cols);
}

// Calls fn with the Winograd kernel for a layer's gradients, unless following the routes is quicker. That skips more
// than Winograd does behind a pool, and about half behind a ReLU.
template <class Fn>
bool WithWinograd(const Layer& s, Fn fn) {
  const double small = Fraction<F2>(s), large = 1.2 * Fraction<F3>(s);  // its transforms cost more
  if (s.pool || std::min(small, large) >= (s.relu ? 0.6 : 0.8)) return false;
  small <= large ? fn(Winograd<F2>(s)) : fn(Winograd<F3>(s));
  return true;
}

// Calls fn(the layer on some of the images, where their inputs start, where their outputs start).
template <class Fn>
void ShareImages(const Layer& s, Fn fn) {
  Share(s.batch, 1, s.cost(), [&](Range images) {
    const Layer before = s.WithBatch(images.first);
    fn(s.WithBatch(images.count), before.inputs(), before.outputs());
  });
}

inline void LayerForward(const Layer& whole, const float* x, const float* w, const float* b, Output output) {
  // A 3x3 tile mixes each output with pixels outside its own patch, so a blank patch gives rounding noise. That would
  // break a pool's ties, and where a bias is exactly zero, as at the start of training, switch a ReLU on.
  const bool noise_is_harmless = !whole.pool && std::find(b, b + whole.out, 0.f) == b + whole.out;
  ShareImages(whole, [&](const Layer& s, Index from, Index to) {
    const double small = Fraction<F2>(s), large = noise_is_harmless ? 1.2 * Fraction<F3>(s) : 1;
    if (large < std::min(small, 0.8)) Winograd<F3>(s).Forward(x + from, w, b, output.From(to));
    else if (small < 0.8) Winograd<F2>(s).Forward(x + from, w, b, output.From(to));
    else DirectForward(s, x + from, w, b, output.From(to));
  });
}

inline void LayerInputGradient(const Layer& whole, const float* w, const Gradient& g, float* dx) {
  ShareImages(whole, [&](const Layer& s, Index from, Index to) {
    if (!WithWinograd(s, [&](auto&& kernel) { kernel.InputGradient(w, g.From(to), dx + from); }))
      routed::InputGradient(s, w, g.From(to), dx + from);
  });
}

inline void LayerWeightGradient(const Layer& s, const float* x, const Gradient& g, float* dw, float* db) {
  Share(s.out, kLanes, s.cost(), [&](Range channels) {
    if (s.in < 8) return thin::WeightGradient(s, x, g, channels, dw, db);
    BiasGradient(s, g, channels, db);
    if (!WithWinograd(s, [&](auto&& kernel) { kernel.WeightGradient(x, g, channels, dw); }))
      routed::WeightGradient(s, x, g, channels, dw);
  });
}
