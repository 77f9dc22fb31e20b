// Which kernel serves a layer. The choice depends on shapes alone, so that a run repeats bit for bit.
#pragma once

#include "direct.h"
#include "patches.h"
#include "routed.h"
#include "thin.h"
#include "winograd.h"

// Winograd's time as a fraction of the definition's; 1 if it does not apply. Tiles may stick out of the image, their
// transforms must be shared among enough channels, and the weights' among enough tiles.
template <class F>
double Fraction(const Layer& s) {
  if (s.taps_y != F::kTaps || s.taps_x != F::kTaps || s.stride_y != 1 || s.stride_x != 1 || s.in < 16) return 1;
  constexpr double kTransform = 6;  // multiply-adds that take as long as one transformed value
  const double tiles = Winograd<F>::TilesOf(s), weights = s.in * s.out;
  return F::kTile * F::kTile * (tiles * weights + kTransform * (tiles * (s.in + s.out) + weights)) / s.cost();
}

// Calls fn with the quickest kind of tile, if it takes less than this fraction of the definition's time.
template <class Fn>
bool WithWinograd(const Layer& s, double limit, bool large_tiles, Fn fn) {
  const double fractions[] = {limit, Fraction<F2>(s), Fraction<F2For5x5>(s), large_tiles ? Fraction<F3>(s) : 1,
                              large_tiles ? Fraction<F4>(s) : 1};
  switch (std::min_element(std::begin(fractions), std::end(fractions)) - fractions) {
    case 1: return fn(F2{}), true;
    case 2: return fn(F2For5x5{}), true;
    case 3: return fn(F3{}), true;
    case 4: return fn(F4{}), true;
  }
  return false;
}

// The same for a gradient. Following the routes skips more than Winograd does behind a pool, and half behind a ReLU.
template <class Fn>
bool WithWinogradGradient(const Layer& s, Fn fn) {
  return !s.pool && WithWinograd(s, s.relu ? 0.85 : 1, true, fn);
}

// Calls fn(the layer on some of the images, where their inputs start, where their outputs start).
template <class Fn>
void ShareImages(const Layer& s, Fn fn) {
  Share(s.batch, 1, s.cost(), [&](Range images) {
    const Layer before = s.WithBatch(images.first);
    fn(s.WithBatch(images.count), before.inputs(), before.outputs());
  });
}

// The bias may be null.
inline void LayerForward(const Layer& whole, const float* x, const float* w, const float* b, Output output) {
  // A tile larger than 2x2 mixes each output with pixels outside its own patch, so a blank patch gives rounding noise.
  // That would break a pool's ties, and where a bias is exactly zero, as at the start of training, switch a ReLU on.
  const bool noise_is_harmless =
      !whole.pool && (whole.normalised || (b && std::find(b, b + whole.out, 0.f) == b + whole.out));
  ShareImages(whole, [&](const Layer& s, Index from, Index to) {
    const auto by_tiles = [&](auto f) { Winograd<decltype(f)>(s, whole).Forward(x + from, w, b, output.From(to)); };
    if (!WithWinograd(whole, 1, noise_is_harmless, by_tiles)) DirectForward(s, x + from, w, b, output.From(to));
  });
}

inline void LayerInputGradient(const Layer& whole, const float* w, const Gradient& g, float* dx) {
  const auto by_tiles = [&](auto f) {
    ShareImages(whole, [&](const Layer& s, Index from, Index to) {
      Winograd<decltype(f)>(s, whole).InputGradient(w, g.From(to), dx + from);
    });
  };
  if (WithWinogradGradient(whole, by_tiles)) return;
  if (!g.routes) return Patches(whole).InputGradient(w, g.dy, dx);
  ShareImages(whole, [&](const Layer& s, Index from, Index to) { routed::InputGradient(s, w, g.From(to), dx + from); });
}

// The bias's gradient may be null.
inline void LayerWeightGradient(const Layer& s, const float* x, const Gradient& g, float* dw, float* db) {
  const auto by_channels = [&](auto fn) { Share(s.out, kLanes, s.cost(), fn); };
  if (s.in < 8) return by_channels([&](Range channels) { thin::WeightGradient(s, x, g, channels, dw, db); });
  if (db) BiasGradient(s, g, db);
  const auto by_tiles = [&](auto f) {
    by_channels([&](Range channels) { Winograd<decltype(f)>(s, s).WeightGradient(x, g, channels, dw); });
  };
  if (WithWinogradGradient(s, by_tiles)) return;
  if (!g.routes) return Patches(s).WeightGradient(x, g.dy, dw);
  by_channels([&](Range channels) { routed::WeightGradient(s, x, g, channels, dw); });
}
