// 3x3 layers by Winograd's method: transform tiles, multiply a matrix for each place in a tile, transform back.
// The gradients are the same chain, transposed.
#pragma once

#include "gemm.h"
#include "pack.h"
#include "stage.h"
#include "winograd_matrices.h"

template <class F>
class Winograd {
 public:
  explicit Winograd(const Layer& layer)
      : s(layer),
        // Few tiles at a time while everything fits the L2 cache, and many once the weights come from further away.
        group(s.in * s.out <= 64 * 64     ? 36
              : s.in * s.out <= 256 * 256 ? 72
                                          : 144),
        stage(scratch, s, F::kSide, group),
        inputs(scratch, group, s.in),
        outputs(scratch, group, s.out) {}

  // Behind a pool the tiles must be 2x2, each a pool window.
  void Forward(const float* x, const float* w, const float* b, Output output) {
    const Weights u = TransformWeights(w, false);
    float* bias = scratch.Take(RoundUp(s.out, kLanes));
    Pack(b, 0, 1, s.out, bias, RoundUp(s.out, kLanes));
    stage.Read(x, [&](Index first, Index tiles) {
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformInputs(start, count);
        for (int e = 0; e < kPlaces; e++)
          Gemm<false>(count, s.out, s.in, inputs.scalars(e), u.panels(e), outputs.panels(e));
        WriteOutputs(bias, first + start, count, output);
      });
    });
  }

  // The two gradients are for layers without a pool.
  void InputGradient(const float* w, const Gradient& g, float* dx) {
    const Weights u = TransformWeights(w, true);
    stage.Write(dx, [&](Index first, Index tiles) {
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformGradients(g, {0, s.out}, first + start, count);
        for (int e = 0; e < kPlaces; e++)
          Gemm<false>(count, s.in, s.out, outputs.scalars(e), u.panels(e), inputs.panels(e));
        AddInputGradients(start, count);
      });
    });
  }

  void WeightGradient(const float* x, const Gradient& g, const Range channels, float* dw) {
    const Weights du(scratch, s.in, channels.count);
    stage.Read(x, [&](Index first, Index tiles) {
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformInputs(start, count);
        TransformGradients(g, channels, first + start, count);
        const auto gemm = first + start == 0 ? Gemm<false> : Gemm<true>;
        for (int e = 0; e < kPlaces; e++)
          gemm(s.in, channels.count, count, inputs.transposed(e), outputs.panels(e), du.panels(e));
      });
    });
    const Index in = s.in, out = s.out, width = channels.count;
    dw += channels.first;
    ForGroups(in, 16, [&](Index first, Index count) {  // between reading panels in order and writing rows in order
      for (Index o = 0; o < width; o += kLanes)
        for (Index c = first; c < first + count; c++)
          Transform<true>(
              F::G, [&](int i, int j) ALWAYS { return Load(du.at(i, j, o / kPanel, c * kPanel + o % kPanel)); },
              [&](int i, int j, Vec v)
                  ALWAYS { Store(dw + ((3 * i + j) * in + c) * out + o, v / kDivisor, width - o); });
    });
  }

 private:
  static constexpr int kPlaces = F::kTile * F::kTile;
  static constexpr float kDivisor = F::kDivisor;
  static constexpr Index kStagger = 16;  // floats that keep rows and planes from falling on one set of the cache

  // A (tile, channel) matrix for each place.
  struct Tiles {
    Tiles(Scratch& scratch, Index tiles, Index channels)
        : row(RoundUp(channels, kPanel) + (channels >= 128 ? kStagger : 0)),
          plane(RoundUp(tiles * row, 2 * kStagger) + kStagger),
          data(scratch.Take(kPlaces * plane)) {}
    float* at(int i, int j, Index tile, Index c) const { return data + (F::kTile * i + j) * plane + tile * row + c; }
    Scalars scalars(int e) const { return {data + e * plane, row, 1}; }
    Scalars transposed(int e) const { return {data + e * plane, 1, row}; }
    Panels panels(int e) const { return {data + e * plane, row, kPanel}; }
    Index row, plane;
    float* data;
  };

  // A matrix of weights for each place, stored panel after panel.
  struct Weights {
    Weights(Scratch& scratch, Index rows, Index cols)
        : panel(rows * kPanel), plane(CeilDiv(cols, kPanel) * panel + kStagger), data(scratch.Take(kPlaces * plane)) {}
    float* at(int i, int j, Index p, Index offset) const {
      return data + (F::kTile * i + j) * plane + p * panel + offset;
    }
    Panels panels(int e) const { return {data + e * plane, kPanel, panel}; }
    Index panel, plane;
    float* data;
  };

  // Where the outputs of an unpooled tile lie; -1 for those that stick out of the image.
  struct Spots {
    Spots(const Layer& s, const Stage& stage, Index tile) {
      const Index n = tile / stage.cells, r = tile % stage.cells / stage.cells_x * F::kSide,
                  c = tile % stage.cells_x * F::kSide;
      for (int i = 0; i < F::kSide; i++)
        for (int j = 0; j < F::kSide; j++)
          at[i][j] = r + i < s.rows && c + j < s.cols ? ((n * s.rows + r + i) * s.cols + c + j) * s.out : -1;
    }
    Index at[F::kSide][F::kSide];
  };

  // G w Gt as (in, out) matrices, or as (out, in).
  Weights TransformWeights(const float* w, bool transposed) {
    const Index rows = transposed ? s.out : s.in, cols = transposed ? s.in : s.out;
    const Weights u(scratch, rows, cols);
    float* strip = scratch.Take(9 * u.panel);
    for (Index p = 0; p * kPanel < cols; p++) {
      const Index count = std::min(kPanel, cols - p * kPanel);
      if (!transposed) Pack(w + p * kPanel, s.out, 9 * s.in, count, strip, kPanel);
      for (Index tap = 0; transposed && tap < 9; tap++)
        Transpose(w + (tap * s.in + p * kPanel) * s.out, s.out, count, s.out, strip + tap * u.panel, kPanel, kPanel);
      for (Index k = 0; k < u.panel; k += kLanes)
        Transform(
            F::G, [&](int i, int j) ALWAYS { return Load(strip + (3 * i + j) * u.panel + k); },
            [&](int i, int j, Vec v) ALWAYS { Store(u.at(i, j, p, k), v); });
    }
    return u;
  }

  void TransformInputs(Index start, Index count) const {
    for (Index t = 0; t < count; t++) {
      const float* x = stage.data + stage.corners[start + t];
      for (Index c = 0; c < s.in; c += kLanes)
        Transform(
            F::Bt, [&](int i, int j) ALWAYS { return Load(x + i * stage.line + j * s.in + c); },
            [&](int i, int j, Vec v) ALWAYS { Store(inputs.at(i, j, t, c), v); });
    }
  }

  // Lanes past the last channel add zero.
  void AddInputGradients(Index start, Index count) const {
    for (Index t = 0; t < count; t++) {
      float* dx = stage.data + stage.corners[start + t];
      for (Index c = 0; c < s.in; c += kLanes)
        Transform<true>(
            F::Bt, [&](int i, int j) ALWAYS { return Load(inputs.at(i, j, t, c)); },
            [&](int i, int j, Vec v) ALWAYS {
              float* to = dx + i * stage.line + j * s.in + c;
              Store(to, Load(to) + v / kDivisor);
            });
    }
  }

  void TransformGradients(const Gradient g, const Range channels, Index first, Index count) const {
    for (Index t = 0; t < count; t++) {
      const Spots spots(s, stage, first + t);
      for (Index o = channels.first; o < channels.end(); o += kLanes)
        Transform<true>(
            F::At, [&](int i, int j) ALWAYS { return spots.at[i][j] < 0 ? Vec{} : g.At(spots.at[i][j] + o); },
            [&](int i, int j, Vec v) ALWAYS { Store(outputs.at(i, j, t, o - channels.first), v); });
    }
  }

  void WriteOutputs(const float* bias, Index first, Index count, const Output output) const {
    const Layer s = this->s;  // copies, which the compiler knows that no byte written below can change
    const Tiles m = outputs;
    for (Index t = 0; t < count; t++) {
      const Spots spots(s, stage, first + t);
      for (Index o = 0; o < s.out; o += kLanes) {
        const Vec b = Load(bias + o);
        constexpr int kSide = F::kSide;
        Vec y[kSide][kSide];
        Transform(  // place (1, 1) is added to every output
            F::At,
            [&](int i, int j) ALWAYS { return Load(m.at(i, j, t, o)) + (i == 1 && j == 1 ? kDivisor * b : -Vec{}); },
            [&](int i, int j, Vec v) ALWAYS { y[i][j] = v / kDivisor; });
        if (s.pool) output.WritePooled((first + t) * s.out + o, s.out - o, s.relu, y[0][0], y[0][1], y[1][0], y[1][1]);
        UNROLL for (int p = 0; p < kSide * kSide; p++) if (const Index at = spots.at[p / kSide][p % kSide];
                                                           !s.pool && at >= 0)
            output.Write(at + o, s.out - o, s.relu, y[p / kSide][p % kSide]);
      }
    }
  }

  Scratch scratch;
  const Layer s;
  const Index group;
  const Stage stage;
  const Tiles inputs, outputs;
};
