// A convolution of each channel by itself. The output and both gradients are sums of products of whole pixels.
#pragma once

#include "layer.h"
#include "scratch.h"

namespace depthwise {

struct Pair {
  const float *left, *right;
};

// to[c] = sum of left[c] * right[c] over the pairs, added to what is there if `add`.
inline void SumProducts(const Pair* first, const Pair* end, Range channels, float* to, bool add) {
  const auto sum_vectors = [&](Index c, auto vecs, Index lanes) ALWAYS {
    constexpr int kVecs = decltype(vecs)::value;
    Vec sum[kVecs] = {};
    for (const Pair* pair = first; pair != end; pair++) {
      UNROLL for (int v = 0; v < kVecs; v++) sum[v] +=
          Load(pair->left + c + v * kLanes, lanes) * Load(pair->right + c + v * kLanes, lanes);
    }
    UNROLL for (int v = 0; v < kVecs; v++) {
      float* place = to + c + v * kLanes;
      Store(place, add ? Load(place, lanes) + sum[v] : sum[v], lanes);
    }
  };
  constexpr int kMostVecs = 6;
  Index c = channels.first;
  for (Index vecs; (vecs = std::min<Index>((channels.end() - c) / kLanes, kMostVecs)); c += vecs * kLanes)
    WithConstant<kMostVecs>(vecs, [&](auto n) ALWAYS { sum_vectors(c, n, kLanes); });
  if (c < channels.end()) sum_vectors(c, std::integral_constant<int, 1>{}, channels.end() - c);
}

// Along one axis, the taps that join each place of the result to a place of the source.
class Links {
 public:
  struct Link {
    Index tap, source;
  };

  // From inputs to outputs, or back.
  Links(Scratch& scratch, Index inputs, Index outputs, Index taps, Index stride, Index padding, bool back)
      : taps_(taps),
        counts_(scratch.Zeros<Index>(back ? inputs : outputs)),
        links_(scratch.Take<Link>((back ? inputs : outputs) * taps)) {
    for (Index output = 0; output < outputs; output++)
      for (Index tap = 0, input = output * stride - padding; tap < taps; tap++, input++)
        if (const Index place = back ? input : output; input >= 0 && input < inputs)
          links_[place * taps + counts_[place]++] = {tap, back ? output : input};
  }
  const Link* begin(Index place) const { return links_ + place * taps_; }
  const Link* end(Index place) const { return begin(place) + counts_[place]; }

 private:
  Index taps_;
  Index* counts_;
  Link* links_;
};

// The output from the input, or with `back` the input's gradient from the output's.
inline void Convolve(const Layer s, const float* source, const float* w, float* result, bool back) {
  const Index rows = back ? s.height : s.rows, cols = back ? s.width : s.cols, channels = s.in;
  const Index source_rows = back ? s.rows : s.height, source_cols = back ? s.cols : s.width;
  Share(s.batch, 1, s.outputs() * s.taps_y * s.taps_x, [&](Range images) {
    Scratch scratch;
    const Links down(scratch, s.height, s.rows, s.taps_y, s.stride_y, s.pad_top, back);
    const Links across(scratch, s.width, s.cols, s.taps_x, s.stride_x, s.pad_left, back);
    Pair* pairs = scratch.Take<Pair>(s.taps_y * s.taps_x);
    for (Index n = images.first; n < images.end(); n++)
      for (Index r = 0; r < rows; r++)
        for (Index c = 0; c < cols; c++) {
          Pair* end = pairs;
          for (auto y = down.begin(r); y != down.end(r); y++) {
            const float* line = source + (n * source_rows + y->source) * source_cols * channels;
            const float* weights = w + y->tap * s.taps_x * channels;
            for (auto x = across.begin(c); x != across.end(c); x++)
              *end++ = {line + x->source * channels, weights + x->tap * channels};
          }
          float* to = result + ((n * rows + r) * cols + c) * channels;
          if (end != pairs) Prefetch(end[-1].left, source_cols * channels, channels);
          Prefetch(to, 4 * channels, channels);
          SumProducts(pairs, end, {0, channels}, to, false);
        }
  });
}

inline void WeightGradient(const Layer s, const float* x, const float* dy, float* dw) {
  std::fill_n(dw, s.taps_y * s.taps_x * s.in, 0.f);
  Share(s.in, kLanes, s.outputs() * s.taps_y * s.taps_x, [&](Range channels) {
    Scratch scratch;
    const Links down(scratch, s.height, s.rows, s.taps_y, s.stride_y, s.pad_top, false);
    Pair* pairs = scratch.Take<Pair>(s.cols);
    for (Index n = 0; n < s.batch; n++)
      for (Index r = 0; r < s.rows; r++)
        for (auto y = down.begin(r); y != down.end(r); y++)
          for (Index tap = 0; tap < s.taps_x; tap++) {
            const float *inputs = x + (n * s.height + y->source) * s.width * s.in,
                        *outputs = dy + (n * s.rows + r) * s.cols * s.in;
            Pair* end = pairs;
            for (Index c = 0, input = tap - s.pad_left; c < s.cols && input < s.width; c++, input += s.stride_x)
              if (input >= 0) *end++ = {inputs + input * s.in, outputs + c * s.in};
            // Each tap asks for its share of the next row.
            const Index turn = y->tap * s.taps_x + tap, taps = s.taps_y * s.taps_x;
            const Index of_inputs = CeilDiv(s.stride_y * s.width * s.in, taps),
                        of_outputs = CeilDiv(s.cols * s.in, taps);
            Prefetch(inputs, (s.taps_y - y->tap) * s.width * s.in + turn * of_inputs, of_inputs);
            Prefetch(outputs, s.cols * s.in + turn * of_outputs, of_outputs);
            SumProducts(pairs, end, channels, dw + (y->tap * s.taps_x + tap) * s.in, true);
          }
  });
}

}  // namespace depthwise
