// (x - centre) * scale + shift -> optional residual -> optional ReLU or ReLU6 -> optional 2x2 max-pool, in one pass:
// the end of any normalisation layer, and what follows it. A pool goes with neither a residual nor ReLU6.
#pragma once

#include <numeric>

#include "layer.h"
#include "scratch.h"

struct Rescale {
  Index batch, height, width, channels;
  bool relu, relu6, pool;

  Index rows() const { return pool ? height / 2 : height; }
  Index cols() const { return pool ? width / 2 : width; }
  Index image() const { return height * width * channels; }
  Index result() const { return rows() * cols() * channels; }
};

// The passes over one image. Values by channel are held in strips, repeated over enough pixels to be whole vectors, so
// that no lane is spare whatever the number of channels. Write a strip's first `channels` values, and Repeat it.
class Rescaler {
 public:
  Rescaler(Scratch& scratch, const Rescale& shape) : s(shape), length(Length(shape)) {
    for (float** strip : {&centre, &scale, &shift, &slope, &sums, &products}) *strip = scratch.Zeros(length + kLanes);
  }

  void Repeat(float* strip) const {
    for (Index k = s.channels; k < length; k += s.channels) std::copy_n(strip, s.channels, strip + k);
  }

  void Forward(Index n, const float* x, const float* residual, Output output) const {
    const Rescale s = this->s;  // copies, which the compiler knows that no byte written below can change
    const float *centre = this->centre, *scale = this->scale, *shift = this->shift;
    const auto z = [&](Index at, Index k, Index lanes)
                       ALWAYS { return (Load(x + at, lanes) - Load(centre + k)) * Load(scale + k) + Load(shift + k); };
    if (!s.pool)
      return ForStrips(n, [&](Index at, Index k, Index lanes) ALWAYS {
        const Vec value = residual ? z(at, k, lanes) + Load(residual + at, lanes) : z(at, k, lanes);
        if (s.relu6) output.Write(at, lanes, true, value > 6 ? Vec{} + 6 : value, (value < 6) & Route(0));
        else output.Write(at, lanes, s.relu, value);
      });
    const Index right = s.channels, below = s.width * s.channels;
    ForWindows(n, [&](Index at, Index to, Index k, Index lanes) ALWAYS {
      // A pixel's only vector may run over into the next pixel, which is written later.
      const Index room = s.channels < kLanes ? (n + 1) * s.result() - to : lanes;
      output.WritePooled(to, room, s.relu, z(at, k, lanes), z(at + right, k, lanes), z(at + below, k, lanes),
                         z(at + below + right, k, lanes));
    });
  }

  // Sets `sums` to those of x - centre by channel, and `products` to those of its square.
  void SumInputs(Index n, const float* x) const {
    Sum(n, x, [](Index, Index, Vec centred) ALWAYS { return centred; });
  }

  // Sets `sums` to those of dz, the gradient before the ReLU and the pool, and `products` to those of dz (x - centre).
  // dz is also the residual's gradient, and is stored in `kept` unless that is null. Behind a pool it must be stored.
  void SumGradients(Index n, const float* x, const Gradient g, float* kept) const {
    if (s.pool) Unpool(n, g, kept);
    const Gradient source = s.pool ? Gradient{kept, nullptr, s.batch * s.image()} : g;
    Sum(n, x, [&](Index at, Index lanes, Vec) ALWAYS {
      const Vec dz = source.At(at);
      if (kept) Store(kept + at, dz, lanes);
      return dz;
    });
  }

  // dx = dz * scale, and where the image counts in the statistics, + (x - centre) * slope + shift.
  void InputGradient(Index n, const float* x, const Gradient dz, bool counts, float* dx) const {
    const float *centre = this->centre, *scale = this->scale, *shift = this->shift, *slope = this->slope;
    ForStrips(n, [&](Index at, Index k, Index lanes) ALWAYS {
      const Vec indirect =
          counts ? (Load(x + at, lanes) - Load(centre + k)) * Load(slope + k) + Load(shift + k) : Vec{};
      Store(dx + at, dz.At(at) * Load(scale + k) + indirect, lanes);
    });
  }

  float *centre, *scale, *shift, *slope, *sums, *products;

 private:
  static Index Length(const Rescale& s) {
    constexpr Index kLeast = 8 * kLanes;  // so many sums hide the latency of adding to one
    return s.channels >= kLeast ? s.channels : std::min(s.image(), RoundUp(kLeast, std::lcm(s.channels, kLanes)));
  }

  // Calls fn(place in the batch, place in a strip, lanes) for each vector of image n.
  template <class Fn>
  INLINE void ForStrips(Index n, Fn fn) const {
    const Index end = (n + 1) * s.image(), length = this->length;
    for (Index first = n * s.image(); first < end; first += length)
      ForVectors(std::min(length, end - first), [&](Index k, Index lanes) ALWAYS { fn(first + k, k, lanes); });
  }

  // Calls fn(place of a pool window's first pixel, place of its output, channel, lanes).
  template <class Fn>
  INLINE void ForWindows(Index n, Fn fn) const {
    const Rescale s = this->s;
    for (Index r = 0, to = n * s.result(); r < s.rows(); r++)
      for (Index c = 0; c < s.cols(); c++, to += s.channels) {
        const Index at = n * s.image() + 2 * (r * s.width + c) * s.channels;
        ForVectors(s.channels, [&](Index k, Index lanes) ALWAYS { fn(at + k, to + k, k, lanes); });
      }
  }

  void Unpool(Index n, const Gradient g, float* dz) const {
    const Index right = s.channels, below = s.width * s.channels;
    if (s.height % 2 || s.width % 2) std::fill_n(dz + n * s.image(), s.image(), 0.f);  // an odd edge is in no window
    ForWindows(n, [&](Index at, Index from, Index, Index lanes) ALWAYS {
      const IntVec routes = g.RoutesAt(from);
      const Vec dy = Load(g.dy + from, lanes);
      UNROLL for (int p = 0; p < 4; p++)
          Store(dz + at + p / 2 * below + p % 2 * right, routes == Route(p) ? dy : Vec{}, lanes);
    });
  }

  template <class Fn>
  INLINE void Sum(Index n, const float* x, Fn term) const {
    float *sums = this->sums, *products = this->products;
    const float* centre = this->centre;
    ForVectors(length, [&](Index k, Index) ALWAYS { Store(sums + k, Vec{}), Store(products + k, Vec{}); });
    ForStrips(n, [&](Index at, Index k, Index lanes) ALWAYS {
      const Vec centred = Load(x + at, lanes) - Load(centre + k), value = term(at, lanes, centred);
      Store(sums + k, Load(sums + k) + value, lanes);
      Store(products + k, Load(products + k) + value * centred, lanes);
    });
    for (float* strip : {sums, products})
      for (Index first = s.channels; first < length; first += s.channels) AddTo(strip, strip + first, s.channels);
  }

  const Rescale s;
  const Index length;
};

// With the three coefficients given for each image and channel.
inline void RescaleForward(const Rescale s, const float* x, const float* residual, const float* centres,
                           const float* scales, const float* shifts, const Output output) {
  Scratch scratch;
  const Rescaler r(scratch, s);
  for (Index n = 0; n < s.batch; n++) {
    for (auto [given, strip] : {std::pair{centres, r.centre}, {scales, r.scale}, {shifts, r.shift}})
      std::copy_n(given + n * s.channels, s.channels, strip), r.Repeat(strip);
    r.Forward(n, x, residual, output);
  }
}

// The centres' gradient is -scales * d_shifts.
inline void RescaleGradient(const Rescale s, const float* x, const float* centres, const float* scales,
                            const Gradient g, float* dx, float* d_residual, float* d_scales, float* d_shifts) {
  Scratch scratch;
  const Rescaler r(scratch, s);
  float* kept = s.pool ? dx : d_residual;
  for (Index n = 0; n < s.batch; n++) {
    for (auto [given, strip] : {std::pair{centres, r.centre}, {scales, r.scale}})
      std::copy_n(given + n * s.channels, s.channels, strip), r.Repeat(strip);
    r.SumGradients(n, x, g, kept);
    std::copy_n(r.sums, s.channels, d_shifts + n * s.channels);
    std::copy_n(r.products, s.channels, d_scales + n * s.channels);
    r.InputGradient(n, x, kept ? Gradient{kept, nullptr, s.batch * s.image()} : g, false, dx);
  }
}
