// The entry points that XLA calls. Each checks its shapes, since a kernel trusts them.
#pragma once

#include <initializer_list>

#include "convolution.h"
#include "narrow.h"
#include "product.h"
#include "rescale.h"
#include "rows.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace {

template <size_t kRank>
using Floats = ffi::Buffer<ffi::F32, kRank>;
using Routes = ffi::Buffer<ffi::U8, 4>;
using Shape = ffi::Span<const int64_t>;

bool Positive(Shape shape) {
  return std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size > 0; });
}

ffi::Error GradientMisfit() {
  return ffi::Error::InvalidArgument("the shapes of an input and its gradient do not agree");
}

template <class Fn>
ffi::Error Guarded(Fn fn) {
  try {
    fn();
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "a kernel has no memory to work in");
  }
  return ffi::Error::Success();
}

// `options` is (stride y, stride x, padding at the top, bottom, left and right, ReLU, pool).
template <class Fn>
ffi::Error WithLayer(Shape x, Shape w, Shape y, Shape routes, int64_t biases, Shape options, Fn fn) {
  constexpr int64_t kLimit = 1 << 30;  // offsets within an image are 32-bit
  const auto in_range = [](int64_t option) { return option >= 0 && option < kLimit / 4; };
  if (options.size() != 8 || !std::all_of(options.begin(), options.end(), in_range) || !options[0] || !options[1])
    return ffi::Error::InvalidArgument("a convolution takes two positive strides, four paddings and two flags");
  const Layer s = {x[0],           x[1], x[2],       x[3],       y[1],       y[2],       y[3],
                   w[0],           w[1], options[0], options[1], options[2], options[4], options[6] != 0,
                   options[7] != 0};
  const Index height = s.height + options[2] + options[3], width = s.width + options[4] + options[5],
              side = s.pool ? 2 : 1;
  if (!Positive(x) || !Positive(w) || !Positive(y) || !(routes == y) || y[0] != s.batch || w[2] != s.in ||
      w[3] != s.out || biases != s.out || height < s.taps_y ||
      s.rows != ((height - s.taps_y) / s.stride_y + 1) / side || width < s.taps_x ||
      s.cols != ((width - s.taps_x) / s.stride_x + 1) / side)
    return ffi::Error::InvalidArgument("the shapes of a convolution's input, weights, bias and output do not agree");
  if (double(height + s.stride_y) * double(width + s.stride_x) * double(s.in) > kLimit / 64)
    return ffi::Error::InvalidArgument("an image is too large for the convolution kernel");
  return Guarded([&] { fn(s); });
}

ffi::Error Forward(Floats<4> x, Floats<4> w, Floats<1> b, ffi::Result<Floats<4>> y, ffi::Result<Routes> routes,
                   Shape options) {
  return WithLayer(
      x.dimensions(), w.dimensions(), y->dimensions(), routes->dimensions(), b.element_count(), options,
      [&](const Layer& s) {
        LayerForward(s, x.typed_data(), w.typed_data(), b.typed_data(), {y->typed_data(), routes->typed_data()});
      });
}

ffi::Error InputGradient(Floats<4> w, Floats<4> dy, Routes routes, ffi::Result<Floats<4>> dx, Shape options) {
  return WithLayer(
      dx->dimensions(), w.dimensions(), dy.dimensions(), routes.dimensions(), w.dimensions()[3], options,
      [&](const Layer& s) {
        LayerInputGradient(s, w.typed_data(), {dy.typed_data(), routes.typed_data(), s.outputs()}, dx->typed_data());
      });
}

ffi::Error WeightGradient(Floats<4> x, Floats<4> dy, Routes routes, ffi::Result<Floats<4>> dw,
                          ffi::Result<Floats<1>> db, Shape options) {
  return WithLayer(x.dimensions(), dw->dimensions(), dy.dimensions(), routes.dimensions(), db->element_count(), options,
                   [&](const Layer& s) {
                     LayerWeightGradient(s, x.typed_data(), {dy.typed_data(), routes.typed_data(), s.outputs()},
                                         dw->typed_data(), db->typed_data());
                   });
}

template <class Fn>
ffi::Error WithRescale(Shape x, Shape y, Shape routes, std::initializer_list<Shape> coefficients, bool relu, bool pool,
                       Fn fn) {
  const Rescale s = {x[0], x[1], x[2], x[3], relu, pool};
  const auto fits = [&](Shape shape) { return shape[0] == s.batch && shape[1] == s.channels; };
  if (!Positive(y) || !(routes == y) || y[0] != s.batch || y[1] != s.rows() || y[2] != s.cols() || y[3] != s.channels ||
      !std::all_of(coefficients.begin(), coefficients.end(), fits))
    return ffi::Error::InvalidArgument("the shapes of a rescaling's input, coefficients and output do not agree");
  return Guarded([&] { fn(s); });
}

ffi::Error Rescaled(Floats<4> x, Floats<2> centres, Floats<2> scales, Floats<2> shifts, ffi::Result<Floats<4>> y,
                    ffi::Result<Routes> routes, bool relu, bool pool) {
  return WithRescale(x.dimensions(), y->dimensions(), routes->dimensions(),
                     {centres.dimensions(), scales.dimensions(), shifts.dimensions()}, relu, pool,
                     [&](const Rescale& s) {
                       RescaleForward(s, x.typed_data(), centres.typed_data(), scales.typed_data(), shifts.typed_data(),
                                      {y->typed_data(), routes->typed_data()});
                     });
}

ffi::Error RescaledGradient(Floats<4> x, Floats<2> centres, Floats<2> scales, Floats<4> dy, Routes routes,
                            ffi::Result<Floats<4>> dx, ffi::Result<Floats<2>> d_scales, ffi::Result<Floats<2>> d_shifts,
                            bool relu, bool pool) {
  if (!(dx->dimensions() == x.dimensions())) return GradientMisfit();
  return WithRescale(x.dimensions(), dy.dimensions(), routes.dimensions(),
                     {centres.dimensions(), scales.dimensions(), d_scales->dimensions(), d_shifts->dimensions()}, relu,
                     pool, [&](const Rescale& s) {
                       RescaleGradient(s, x.typed_data(), centres.typed_data(), scales.typed_data(),
                                       {dy.typed_data(), routes.typed_data(), s.outputs()}, dx->typed_data(),
                                       d_scales->typed_data(), d_shifts->typed_data());
                     });
}

template <class Fn>
ffi::Error WithDense(Shape x, Shape w, Shape y, Fn fn) {
  if (!Positive(x) || !Positive(w) || x[1] != w[0] || y[0] != x[0] || y[1] != w[1])
    return ffi::Error::InvalidArgument("the shapes of a dense layer's input, weights and output do not agree");
  return Guarded([&] { fn(x[0], w[0], w[1]); });
}

ffi::Error Dense(Floats<2> x, Floats<2> w, ffi::Result<Floats<2>> y) {
  return WithDense(x.dimensions(), w.dimensions(), y->dimensions(), [&](Index batch, Index in, Index out) {
    SparseProduct({batch, out, in, false, false}, x.typed_data(), w.typed_data(), y->typed_data());
  });
}

ffi::Error DenseGradient(Floats<2> x, Floats<2> w, Floats<2> dy, ffi::Result<Floats<2>> dx, ffi::Result<Floats<2>> dw) {
  if (!(dx->dimensions() == x.dimensions() && dw->dimensions() == w.dimensions())) return GradientMisfit();
  return WithDense(x.dimensions(), w.dimensions(), dy.dimensions(), [&](Index batch, Index in, Index out) {
    SparseProduct({batch, in, out, false, true}, dy.typed_data(), w.typed_data(), dx->typed_data());
    SparseProduct({in, out, batch, true, false}, x.typed_data(), dy.typed_data(), dw->typed_data());
  });
}

// A stack of layers. XLA gives the weights' shape as (in, out), and is asked to lay them out transposed.
template <class Fn>
ffi::Error WithNarrow(Shape x, Shape w, Shape y, Fn fn) {
  if (!Positive(x) || !Positive(w) || x[2] < kPanel || w[0] != x[0] || w[1] != x[2] || y[0] != x[0] || y[1] != x[1] ||
      y[2] != w[2])
    return ffi::Error::InvalidArgument("the shapes of a narrow layer's input, weights and output do not agree");
  const NarrowLayer s = {x[1], x[2], w[2]};
  for (Index n = 0; n < x[0]; n++) fn(s, n * s.batch * s.in, n * s.in * s.out, n * s.batch * s.out);
  return ffi::Error::Success();
}

ffi::Error NarrowOutput(Floats<3> x, Floats<3> w, ffi::Result<Floats<3>> y) {
  return WithNarrow(x.dimensions(), w.dimensions(), y->dimensions(), [&](NarrowLayer s, Index i, Index j, Index k) {
    NarrowForward(s, x.typed_data() + i, w.typed_data() + j, y->typed_data() + k);
  });
}

ffi::Error NarrowGradient(Floats<3> x, Floats<3> dy, ffi::Result<Floats<3>> dw) {
  return WithNarrow(x.dimensions(), dw->dimensions(), dy.dimensions(), [&](NarrowLayer s, Index i, Index j, Index k) {
    NarrowWeightGradient(s, x.typed_data() + i, dy.typed_data() + k, dw->typed_data() + j);
  });
}

ffi::Error Take(ffi::Buffer<ffi::U8> x, ffi::Buffer<ffi::S32> indices, ffi::Result<ffi::Buffer<ffi::F32>> y,
                int64_t width, float factor) {
  const Index bytes = x.element_count(), wanted = indices.element_count();
  if (width < 1 || bytes < width || Index(y->element_count()) != wanted * width)
    return ffi::Error::InvalidArgument("the shapes of the stored rows, the indices and the batch do not agree");
  TakeRows({bytes / width, width, wanted}, x.typed_data(), indices.typed_data(), factor, y->typed_data());
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    layer_forward, Forward,
    ffi::Ffi::Bind().Arg<Floats<4>>().Arg<Floats<4>>().Arg<Floats<1>>().Ret<Floats<4>>().Ret<Routes>().Attr<Shape>(
        "options"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    layer_input_gradient, InputGradient,
    ffi::Ffi::Bind().Arg<Floats<4>>().Arg<Floats<4>>().Arg<Routes>().Ret<Floats<4>>().Attr<Shape>("options"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    layer_weight_gradient, WeightGradient,
    ffi::Ffi::Bind().Arg<Floats<4>>().Arg<Floats<4>>().Arg<Routes>().Ret<Floats<4>>().Ret<Floats<1>>().Attr<Shape>(
        "options"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(rescale_forward, Rescaled,
                              ffi::Ffi::Bind()
                                  .Arg<Floats<4>>()
                                  .Arg<Floats<2>>()
                                  .Arg<Floats<2>>()
                                  .Arg<Floats<2>>()
                                  .Ret<Floats<4>>()
                                  .Ret<Routes>()
                                  .Attr<bool>("relu")
                                  .Attr<bool>("pool"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(rescale_gradient, RescaledGradient,
                              ffi::Ffi::Bind()
                                  .Arg<Floats<4>>()
                                  .Arg<Floats<2>>()
                                  .Arg<Floats<2>>()
                                  .Arg<Floats<4>>()
                                  .Arg<Routes>()
                                  .Ret<Floats<4>>()
                                  .Ret<Floats<2>>()
                                  .Ret<Floats<2>>()
                                  .Attr<bool>("relu")
                                  .Attr<bool>("pool"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(dense_forward, Dense,
                              ffi::Ffi::Bind().Arg<Floats<2>>().Arg<Floats<2>>().Ret<Floats<2>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    dense_gradient, DenseGradient,
    ffi::Ffi::Bind().Arg<Floats<2>>().Arg<Floats<2>>().Arg<Floats<2>>().Ret<Floats<2>>().Ret<Floats<2>>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(narrow_forward, NarrowOutput,
                              ffi::Ffi::Bind().Arg<Floats<3>>().Arg<Floats<3>>().Ret<Floats<3>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(narrow_weight_gradient, NarrowGradient,
                              ffi::Ffi::Bind().Arg<Floats<3>>().Arg<Floats<3>>().Ret<Floats<3>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(take_rows, Take,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::U8>>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Attr<int64_t>("width")
                                  .Attr<float>("factor"));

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
