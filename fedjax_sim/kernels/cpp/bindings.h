// The entry points that XLA calls. A gradient whose array is empty is not wanted, and is not computed.
#pragma once

#include "call.h"
#include "convolution.h"
#include "depthwise.h"
#include "lstm.h"
#include "max_pool.h"
#include "norm.h"
#include "rows.h"
#include "sparse_product.h"

constexpr bool kOptional = true;

static Layer LayerOf(Call& call) {
  const auto next = [&] { return Size({call.Option()}); };
  const Layer s = {next(), next(), next(), next(),        next(),        next(),      next(),      next(),
                   next(), next(), next(), call.Option(), call.Option(), call.Flag(), call.Flag(), call.Flag()};
  Size({s.batch, s.height, s.width, s.in}), Size({s.batch, s.rows, s.cols, s.out, s.taps_y, s.taps_x, s.in, 4});
  Require(std::max({s.stride_y, s.stride_x, s.pad_top, s.pad_left}) < (1 << 23));
  return s;
}

// Offsets in a staged image are 32-bit.
static Layer StagedLayerOf(Call& call) {
  const Layer s = LayerOf(call);
  Require(Size({2 * s.rows * s.stride_y + s.taps_y, 2 * s.cols * s.stride_x + s.taps_x, s.in}) < (Index{1} << 31));
  return s;
}

// Routes exist exactly where some gradients are not passed on.
template <class T>
static T* RoutesIf(bool routed, T* routes) {
  Require(routed == (routes != nullptr));
  return routes;
}

static Output OutputOf(Call& call, Index size, bool routed) {
  return {call.Out(size), RoutesIf(routed, call.Out<uint8_t>(size, kOptional))};
}

static Gradient GradientOf(Call& call, Index size, bool routed) {
  return {call.In(size), RoutesIf(routed, call.In<uint8_t>(size, kOptional)), size};
}

KERNEL(layer_forward) {
  const Layer s = StagedLayerOf(call);
  const float *x = call.In(s.inputs()), *w = call.In(s.patch() * s.out), *b = call.In(s.out, kOptional);
  LayerForward(s, x, w, b, OutputOf(call, s.outputs(), s.relu || s.pool));
}

KERNEL(layer_gradient) {
  const Layer s = StagedLayerOf(call);
  const float *x = call.In(s.inputs()), *w = call.In(s.patch() * s.out);
  const Gradient g = GradientOf(call, s.outputs(), s.relu || s.pool);
  float *dx = call.Out(s.inputs(), kOptional), *dw = call.Out(s.patch() * s.out, kOptional),
        *db = call.Out(s.out, kOptional);
  if (dw) LayerWeightGradient(s, x, g, dw, db);
  else if (db) BiasGradient(s, g, db);
  if (dx) LayerInputGradient(s, w, g, dx);
}

KERNEL(depthwise_forward) {
  const Layer s = LayerOf(call);
  Require(s.in == s.out);
  const float *x = call.In(s.inputs()), *w = call.In(s.patch());
  depthwise::Convolve(s, x, w, call.Out(s.outputs()), false);
}

KERNEL(depthwise_gradient) {
  const Layer s = LayerOf(call);
  Require(s.in == s.out);
  const float *x = call.In(s.inputs()), *w = call.In(s.patch()), *dy = call.In(s.outputs());
  float *dx = call.Out(s.inputs(), kOptional), *dw = call.Out(s.patch(), kOptional);
  if (dw) depthwise::WeightGradient(s, x, dy, dw);
  if (dx) depthwise::Convolve(s, dy, w, dx, true);
}

KERNEL(pool_forward) {
  const Layer s = LayerOf(call);
  Require(s.in == s.out && s.taps_y * s.taps_x < 256);
  const float* x = call.In(s.inputs());
  max_pool::Forward(s, x, OutputOf(call, s.outputs(), true));
}

KERNEL(pool_gradient) {
  const Layer s = LayerOf(call);
  Require(s.in == s.out);
  const Gradient g = GradientOf(call, s.outputs(), true);
  max_pool::InputGradient(s, g, call.Out(s.inputs()));
}

static Rescale RescaleOf(Call& call) {
  const Rescale s = {call.Option(), call.Option(), call.Option(), call.Option(), call.Flag(), call.Flag(), call.Flag()};
  Size({s.batch, s.height, s.width, s.channels, s.rows(), s.cols()});
  return s;
}

static bool Routed(const Rescale& s) { return s.relu || s.relu6 || s.pool; }

KERNEL(rescale_forward) {
  const Rescale s = RescaleOf(call);
  const Index size = s.batch * s.image(), coefficients = s.batch * s.channels;
  const float *x = call.In(size), *residual = call.In(size, kOptional);
  const float *centres = call.In(coefficients), *scales = call.In(coefficients), *shifts = call.In(coefficients);
  RescaleForward(s, x, residual, centres, scales, shifts, OutputOf(call, s.batch * s.result(), Routed(s)));
}

KERNEL(rescale_gradient) {
  const Rescale s = RescaleOf(call);
  const Index size = s.batch * s.image(), coefficients = s.batch * s.channels;
  const float *x = call.In(size), *centres = call.In(coefficients), *scales = call.In(coefficients);
  const Gradient g = GradientOf(call, s.batch * s.result(), Routed(s));
  float *dx = call.Out(size), *d_residual = call.Out(size, kOptional), *d_scales = call.Out(coefficients),
        *d_shifts = call.Out(coefficients);
  RescaleGradient(s, x, centres, scales, g, dx, d_residual, d_scales, d_shifts);
}

static Norm NormOf(Call& call) {
  Norm s = {RescaleOf(call), Size({call.Option()}), call.Flag(), call.number, nullptr};
  s.counted = call.In<bool>(s.batch, kOptional);
  Require(s.channels % s.groups == 0 && (s.across_batch || !s.counted));
  return s;
}

KERNEL(norm_forward) {
  const Norm s = NormOf(call);
  const Index size = s.batch * s.image(), statistics = s.sets() * s.groups;
  const float *x = call.In(size), *residual = call.In(size, kOptional), *gamma = call.In(s.channels),
              *beta = call.In(s.channels);
  const Output output = OutputOf(call, s.batch * s.result(), Routed(s));
  NormForward(s, x, residual, gamma, beta, output, {call.Out(statistics), call.Out(statistics)});
}

KERNEL(norm_gradient) {
  const Norm s = NormOf(call);
  const Index size = s.batch * s.image(), statistics = s.sets() * s.groups;
  const float *x = call.In(size), *gamma = call.In(s.channels);
  const Statistics<const float> found = {call.In(statistics), call.In(statistics)};
  const Gradient g = GradientOf(call, s.batch * s.result(), Routed(s));
  const Statistics<const float> by_statistics = {call.In(statistics), call.In(statistics)};
  float *dx = call.Out(size), *d_residual = call.Out(size, kOptional), *d_gamma = call.Out(s.channels),
        *d_beta = call.Out(s.channels);
  NormGradient(s, x, gamma, found, g, by_statistics, dx, d_residual, d_gamma, d_beta);
}

// A stack of products, and whether their left operands are mostly zero.
struct Products : Product {
  explicit Products(Call& call)
      : Product{call.Option(), call.Option(), call.Option(), call.Flag(), call.Flag()},
        count(call.Option()),
        sparse(call.Flag()) {
    Size({count, rows, cols, depth});
  }
  void Run(const Product& s, const float* a, const float* b, float* c) const {
    for (Index n = 0; n < count; n++, a += s.rows * s.depth, b += s.depth * s.cols, c += s.rows * s.cols)
      sparse ? SparseProduct(s, a, b, c) : DenseProduct(s, a, b, c);
  }
  Index count;
  bool sparse;
};

KERNEL(product_forward) {
  const Products s(call);
  const float *a = call.In(s.count * s.rows * s.depth), *b = call.In(s.count * s.depth * s.cols);
  s.Run(s, a, b, call.Out(s.count * s.rows * s.cols));
}

KERNEL(product_gradient) {
  const Products s(call);
  const Index lefts = s.count * s.rows * s.depth, rights = s.count * s.depth * s.cols;
  const float *a = call.In(lefts), *b = call.In(rights), *dc = call.In(s.count * s.rows * s.cols);
  float *da = call.Out(lefts, kOptional), *db = call.Out(rights, kOptional);
  if (da && s.transpose_a) s.Run({s.depth, s.rows, s.cols, s.transpose_b, true}, b, dc, da);
  else if (da) s.Run({s.rows, s.depth, s.cols, false, !s.transpose_b}, dc, b, da);
  if (db && s.transpose_b) s.Run({s.cols, s.depth, s.rows, true, s.transpose_a}, dc, a, db);
  else if (db) s.Run({s.depth, s.cols, s.rows, !s.transpose_a, false}, a, dc, db);
}

static lstm::Shape LstmOf(Call& call) {
  const lstm::Shape s = {call.Option(), call.Option(), call.Option()};
  Size({s.steps, s.batch, s.width, 4 * s.width});
  return s;
}

KERNEL(lstm_forward) {
  const lstm::Shape s = LstmOf(call);
  const float *z = call.In(s.steps * s.gates()), *w = call.In(4 * s.width * s.width), *bias = call.In(4 * s.width);
  const float *c = call.In(s.state()), *h = call.In(s.state());
  float *cs = call.Out(s.steps * s.state()), *hs = call.Out(s.steps * s.state()),
        *gates = call.Out(s.steps * s.gates());
  lstm::Forward(s, z, w, bias, c, h, cs, hs, gates);
}

KERNEL(lstm_gradient) {
  const lstm::Shape s = LstmOf(call);
  const Index sequence = s.steps * s.state();
  const float* w = call.In(4 * s.width * s.width);
  const lstm::States states = {call.In(s.state()), call.In(s.state()), call.In(sequence), call.In(sequence)};
  const float *gates = call.In(4 * sequence), *d_cs = call.In(sequence), *d_hs = call.In(sequence);
  float *dz = call.Out(4 * sequence), *dw = call.Out(4 * s.width * s.width, kOptional), *d_bias = call.Out(4 * s.width);
  float *dc = call.Out(s.state()), *dh = call.Out(s.state());
  lstm::Gradient(s, w, states, gates, d_cs, d_hs, dz, dw, d_bias, dc, dh);
}

KERNEL(take_rows) {
  const Index stored = call.Option(), width = call.Option();
  const uint8_t* x = call.In<uint8_t>(Size({stored, width}));
  const Index wanted = call.NextSize();
  const int32_t* indices = call.In<int32_t>(wanted);
  if (wanted) TakeRows({stored, width, wanted}, x, indices, call.number, call.Out(Size({wanted, width})));
}

#pragma GCC visibility push(default)

extern "C" void help_until(const std::atomic<int32_t>* stop) { sharing::Help(*stop); }

// The widest build that this processor and its operating system can run. Ask the portable build.
extern "C" int widest_lanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi"))
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
  return 4;
}

#pragma GCC visibility pop
