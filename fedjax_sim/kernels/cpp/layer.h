// A layer is convolution -> bias -> optional ReLU -> optional 2x2 max-pool, on NHWC images with HWIO weights.
#pragma once

#include "sharing.h"
#include "simd.h"

struct Layer {
  Index batch, height, width, in;  // of the input
  Index rows, cols, out;           // of the output, after pooling
  Index taps_y, taps_x, stride_y, stride_x, pad_top, pad_left;
  bool relu, pool;
  bool normalised;  // its output goes into a normalisation

  Index outputs() const { return batch * rows * cols * out; }
  Index span() const { return taps_x * in; }  // one row of a patch, which is contiguous in the input
  Index patch() const { return taps_y * span(); }
  Index inputs() const { return batch * height * width * in; }
  Index cost() const { return outputs() * patch() * (pool ? 4 : 1); }

  Layer WithBatch(Index images) const {
    Layer part = *this;
    part.batch = images;
    return part;
  }
};

// Beside each output the forward pass leaves one byte, its route: where its gradient goes. The route is 0 if the ReLU
// is off. Otherwise it names the winning position p of the pool window (0 without a pool) twice: as a number in the
// low bits, for table look-ups, and as bit 4 + p, for building masks. A layer with neither a ReLU nor a
// pool passes every gradient on, and its `routes` are null.
constexpr int kFirstRouteBit = 4;
constexpr int Route(int position) { return 1 << (kFirstRouteBit + position) | position; }

struct Output {
  float* y;
  uint8_t* routes;

  Output From(Index at) const { return {y + at, routes ? routes + at : nullptr}; }

  // Applies the ReLU and writes the first `count` lanes. Comparisons are so ordered that NaN passes.
  INLINE void Write(Index at, Index count, bool relu, Vec value, IntVec route = IntVec{} + Route(0)) const {
    if (relu) route &= value > 0, value = 0 > value ? Vec{} : value;
    Store(y + at, value, count);
    if (routes) Store(routes + at, Narrow(route), count);
  }

  // The same for the largest of a window. The first of equals wins, as in XLA.
  INLINE void WritePooled(Index at, Index count, bool relu, Vec a, Vec b, Vec c, Vec d) const {
    const Vec top = b > a ? b : a, bottom = d > c ? d : c;
    const IntVec top_route = Route(0) ^ ((b > a) & (Route(0) ^ Route(1)));
    const IntVec bottom_route = Route(2) ^ ((d > c) & (Route(2) ^ Route(3)));
    const IntVec nan = (b != b) | (bottom != bottom) | (d != d);  // all ones is a NaN; `top` keeps one in `a`
    const Vec best = (Vec)((IntVec)(bottom > top ? bottom : top) | nan);
    Write(at, count, relu, best, bottom > top ? bottom_route : top_route);
  }
};

// The gradient of a layer's output, which counts only where it has a route.
struct Gradient {
  const float* dy;
  const uint8_t* routes;
  Index size;

  Gradient From(Index at) const { return {dy + at, routes ? routes + at : nullptr, size - at}; }
  INLINE IntVec RoutesAt(Index at) const { return Widen(Load(routes + at, size - at)); }
  INLINE Vec At(Index at) const {
    const Vec all = Load(dy + at, size - at);
    if (!routes) return all;
    return RoutesAt(at) > 0 ? all : Vec{};
  }
};

inline void BiasGradient(const Layer s, const Gradient g, float* db) {
  constexpr Index kCells = 32;  // summing in groups keeps the rounding error small and the group in the cache
  const Index cells = s.batch * s.rows * s.cols;
  std::fill_n(db, s.out, 0.f);
  for (Index first = 0; first < cells; first += kCells)
    for (Index o = 0; o < s.out; o += kLanes) {
      Vec sum = {};
      for (Index cell = first; cell < std::min(cells, first + kCells); cell++) sum += g.At(cell * s.out + o);
      Store(db + o, sum + Load(db + o, s.out - o), s.out - o);
    }
}
