// 3x3 and 5x5 layers by Winograd's method: transform tiles, multiply a matrix for each place in a tile, transform back.
// The gradients are the same chain, transposed.
#pragma once

#include "gemm.h"
#include "pack.h"
#include "stage.h"
#include "winograd_matrices.h"

template <class F>
class Winograd {
 public:
  // `layer` is the images of `whole` that this thread works on.
  Winograd(const Layer& layer, const Layer& whole)
      : s(layer),
        one_group(s.in * s.out > 64 * 64 && TilesOf(whole) <= kLargestGroup),
        // Few tiles at a time while everything fits the L2 cache, and many once the weights come from further away.
        group(one_group                   ? TilesOf(s)
              : s.in * s.out <= 64 * 64   ? 32
              : s.in * s.out <= 128 * 128 ? 48
                                          : kLargestGroup),
        stage(scratch, s, F::kSide, group) {}

  static Index TilesOf(const Layer& s) {
    return s.batch * (s.pool ? s.rows * s.cols : CeilDiv(s.rows, F::kSide) * CeilDiv(s.cols, F::kSide));
  }

  // Behind a pool the tiles must be 2x2, each a pool window.
  void Forward(const float* x, const float* w, const float* b, Output output) {
    const Planes inputs(scratch, group, s.in), outputs(scratch, group, std::min(s.out, kPanel));
    const Blocks u(scratch, s.in, s.out, one_group);
    float* bias = scratch.Take(RoundUp(s.out, kLanes));
    Pack(b, 0, 1, b ? s.out : 0, bias, RoundUp(s.out, kLanes));
    stage.Read(x, [&](Index first, Index tiles) {
      Expect(first, x, output.y);
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformInputs(start, count, inputs);
        ForPanels(s.out, [&](Index o, Index width) {
          ForGroups(s.in, u.depth, [&](Index c, Index depth) {
            const Planes block = u.At(o, width);
            if (first + start == 0) TransformWeights({w + c * s.out + o, s.out}, s.in * s.out, depth, width, block);
            Multiply(count, width, depth, inputs.scalars(c), inputs.plane, block, outputs, c > 0);
          });
          WriteOutputs(outputs, bias, first + start, count, {o, width}, output);
        });
      });
    });
  }

  // The two gradients are for layers without a pool.
  void InputGradient(const float* w, const Gradient& g, float* dx) {
    const Planes outputs(scratch, group, s.out), inputs(scratch, group, std::min(s.in, kPanel));
    const Blocks u(scratch, s.out, s.in, one_group);
    float* turned = scratch.Take(kTaps * kTaps * u.depth * kPanel);
    stage.Write(dx, kScale, [&](Index first, Index tiles) {
      Expect(first, dx, g.dy);
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformGradients(g, {0, s.out}, first + start, count, outputs);
        ForPanels(s.in, [&](Index c, Index width) {
          ForGroups(s.out, u.depth, [&](Index o, Index depth) {
            const Planes block = u.At(c, width);
            if (first + start == 0) {
              for (Index tap = 0; tap < kTaps * kTaps; tap++)
                Transpose(w + (tap * s.in + c) * s.out + o, s.out, width, depth, turned + tap * depth * block.row,
                          block.row, block.row);
              TransformWeights({turned, block.row}, depth * block.row, depth, width, block);
            }
            Multiply(count, width, depth, outputs.scalars(o), outputs.plane, block, inputs, o > 0);
          });
          AddInputGradients(inputs, start, count, {c, width});
        });
      });
    });
  }

  void WeightGradient(const float* x, const Gradient& g, const Range channels, float* dw) {
    const Planes inputs(scratch, group, s.in), outputs(scratch, group, std::min(channels.count, kPanel));
    const Blocks du(scratch, s.in, channels.count, one_group);
    stage.Read(x, [&](Index first, Index tiles) {
      Expect(first, x, g.dy);
      ForGroups(tiles, group, [&](Index start, Index count) {
        TransformInputs(start, count, inputs);
        ForPanels(channels.count, [&](Index o, Index width) {
          TransformGradients(g, {channels.first + o, width}, first + start, count, outputs);
          ForGroups(s.in, du.depth, [&](Index c, Index depth) {
            const Planes block = du.At(o, width);
            Multiply(depth, width, count, {inputs.data + c, 1, inputs.row}, inputs.plane, outputs, block,
                     first + start > 0);
            if (first + start + count == TilesOf(s))
              WriteWeights(block, depth, width, dw + c * s.out + channels.first + o);
          });
        });
      });
    });
  }

 private:
  static constexpr int kSide = F::kSide, kTaps = F::kTaps, kTile = F::kTile, kPlaces = kTile * kTile;
  static constexpr float kScale = 1.f / F::kDivisor;  // a ninth is rounded so little that multiples of 9 stay exact
  static constexpr Index kLargestGroup = 96;
  static constexpr Index kStagger = 16;  // floats that keep rows and planes from falling on one set of the cache

  // A matrix for each place.
  struct Planes {
    Planes(float* data, Index row, Index rows)
        : row(row), plane(RoundUp(rows * row, 2 * kStagger) + kStagger), data(data) {}
    Planes(Scratch& scratch, Index rows, Index cols)
        : Planes(nullptr, RoundUp(cols, kLanes) + (cols >= 128 ? kStagger : 0), rows) {
      data = scratch.Take(kPlaces * plane);
    }
    float* at(int i, int j, Index r, Index c) const { return data + (kTile * i + j) * plane + r * row + c; }
    Scalars scalars(Index first_col) const { return {data + first_col, row, 1}; }
    Index row, plane;
    float* data;
  };

  // Transformed weights, in a block for each panel of columns. If only one group of tiles uses them, they are made a
  // few rows at a time in one small block, which never leaves the cache.
  struct Blocks {
    Blocks(Scratch& scratch, Index rows, Index cols, bool reused)
        : depth(reused ? std::min<Index>(rows, 2048 / kPanel) : rows),
          reused(reused),
          per_vector(kPlaces * (depth * kLanes + 3 * kStagger)),
          data(scratch.Take(per_vector * (reused ? kPanelVecs : CeilDiv(cols, kLanes)))) {}
    Planes At(Index col, Index width) const {
      return {data + (reused ? 0 : col / kLanes * per_vector), RoundUp(width, kLanes), depth};
    }
    Index depth;
    bool reused;
    Index per_vector;
    float* data;
  };

  // Where the outputs of an unpooled tile lie, and how many rows and columns of them are inside the image.
  struct Spot {
    Spot(const Layer& s, const Stage& stage, Index tile)
        : s(s), n(tile / stage.cells), r(tile % stage.cells / stage.cells_x * kSide), c(tile % stage.cells_x * kSide) {}
    bool inside(int i, int j) const { return r + i < s.rows && c + j < s.cols; }
    Index at(int i, int j) const { return ((n * s.rows + r + i) * s.cols + c + j) * s.out; }
    void Next() {
      if ((c += kSide) >= s.cols && (c = 0, r += kSide) >= s.rows) r = 0, n++;
    }
    const Layer s;
    Index n, r, c;
  };

  // Values that the next images will read or write. Each matrix product asks for a share of them.
  struct Coming {
    const float* data = nullptr;
    Index at = 0, share = 0;
  };

  // `first` is the first tile of the staged images.
  void Expect(Index first, const float* inputs, const float* outputs) {
    if (s.in * s.out > 64 * 64) return;  // wide layers have arithmetic enough to hide their traffic
    const Layer staged = s.WithBatch(stage.images), done = s.WithBatch(first / stage.cells + stage.images);
    const Index products =
        kPlaces * CeilDiv(stage.images * stage.cells, group) * CeilDiv(std::max(s.in, s.out), kPanel);
    coming[0] = {inputs, done.inputs(), RoundUp(staged.inputs() / products, 16)};
    coming[1] = {outputs, done.outputs(), RoundUp(staged.outputs() / products, 16)};
  }

  void Multiply(Index rows, Index cols, Index depth, Scalars a, Index a_plane, const Planes& b, const Planes& c,
                bool add) {
    for (int e = 0; e < kPlaces; e++, a.data += a_plane) {
      for (Coming& next : coming) Prefetch(next.data, next.at, next.share), next.at += next.share;
      Gemm(rows, RoundUp(cols, kLanes), depth, a, {b.data + e * b.plane, b.row}, {c.data + e * c.plane, c.row}, add);
    }
  }

  // G w Gt, from a matrix for each tap that lie `per_tap` apart.
  static NOINLINE void TransformWeights(Matrix<const float> w, Index per_tap, Index rows, Index cols, const Planes u) {
    for (Index r = 0; r < rows; r++)
      for (Index c = 0; c < cols; c += kLanes)
        Transform<kTaps, kTile>(
            F::G,
            [&](int i, int j) ALWAYS { return Load(w.data + (kTaps * i + j) * per_tap + r * w.row + c, cols - c); },
            [&](int i, int j, Vec v) ALWAYS { Store(u.at(i, j, r, c), v); });
  }

  NOINLINE void WriteWeights(const Planes du, Index rows, Index cols, float* dw) const {
    const Index out = s.out, per_tap = s.in * out;
    for (Index r = 0; r < rows; r++)
      for (Index c = 0; c < cols; c += kLanes)
        Transform<kTile, kTaps, true>(
            F::G, [&](int i, int j) ALWAYS { return Load(du.at(i, j, r, c)); },
            [&](int i, int j, Vec v)
                ALWAYS { Store(dw + (kTaps * i + j) * per_tap + r * out + c, v * kScale, cols - c); });
  }

  NOINLINE void TransformInputs(Index start, Index count, const Planes inputs) const {
    const Index line = stage.line, in = s.in;
    for (Index t = 0; t < count; t++) {
      const float* x = stage.data + stage.corners[start + t];
      for (Index c = 0; c < in; c += kLanes)
        Transform<kTile, kTile>(
            F::Bt, [&](int i, int j) ALWAYS { return Load(x + i * line + j * in + c); },
            [&](int i, int j, Vec v) ALWAYS { Store(inputs.at(i, j, t, c), v); });
    }
  }

  // Lanes past the last channel add zero.
  NOINLINE void AddInputGradients(const Planes inputs, Index start, Index count, const Range channels) const {
    const Index line = stage.line, in = s.in;
    for (Index t = 0; t < count; t++) {
      float* dx = stage.data + stage.corners[start + t] + channels.first;
      for (Index c = 0; c < channels.count; c += kLanes)
        Transform<kTile, kTile, true>(
            F::Bt, [&](int i, int j) ALWAYS { return Load(inputs.at(i, j, t, c)); },
            [&](int i, int j, Vec v) ALWAYS {
              float* to = dx + i * line + j * in + c;
              Store(to, Load(to) + v);
            });
    }
  }

  NOINLINE void TransformGradients(const Gradient g, const Range channels, Index first, Index count,
                                   const Planes outputs) const {
    Spot spot(s, stage, first);
    for (Index t = 0; t < count; t++, spot.Next())
      for (Index o = channels.first; o < channels.end(); o += kLanes) {
        const auto transform = [&](auto get) ALWAYS {
          Transform<kSide, kTile, true>(
              F::At, get, [&](int i, int j, Vec v) ALWAYS { Store(outputs.at(i, j, t, o - channels.first), v); });
        };
        if (!g.routes && spot.inside(kSide - 1, kSide - 1) && o + kLanes <= channels.end())
          transform([&](int i, int j) ALWAYS { return Load(g.dy + spot.at(i, j) + o); });
        else transform([&](int i, int j) ALWAYS { return spot.inside(i, j) ? g.At(spot.at(i, j) + o) : Vec{}; });
      }
  }

  NOINLINE void WriteOutputs(const Planes m, const float* bias, Index first, Index count, const Range channels,
                             const Output output) const {
    const Layer s = this->s;  // a copy, which the compiler knows that no byte written below can change
    Spot spot(s, stage, first);
    for (Index t = 0; t < count; t++, spot.Next())
      for (Index o = channels.first; o < channels.end(); o += kLanes) {
        const Vec b = float(F::kDivisor) * Load(bias + o);
        Vec y[kSide][kSide];
        Transform<kTile, kSide>(  // place (1, 1) is added to every output
            F::At,
            [&](int i, int j)
                ALWAYS { return Load(m.at(i, j, t, o - channels.first)) + (i == 1 && j == 1 ? b : -Vec{}); },
            [&](int i, int j, Vec v) ALWAYS { y[i][j] = v * kScale; });
        const auto for_outputs = [&](auto fn) ALWAYS {
          UNROLL for (int p = 0; p < kSide * kSide; p++) fn(p / kSide, p % kSide);
        };
        if (kSide == 2 && s.pool)
          output.WritePooled((first + t) * s.out + o, s.out - o, s.relu, y[0][0], y[0][1], y[1][0], y[1][1]);
        else if (!output.routes && spot.inside(kSide - 1, kSide - 1) && o + kLanes <= s.out)
          for_outputs([&](int i, int j) ALWAYS { Store(output.y + spot.at(i, j) + o, y[i][j]); });
        else
          for_outputs([&](int i, int j) ALWAYS {
            if (spot.inside(i, j)) output.Write(spot.at(i, j) + o, s.out - o, s.relu, y[i][j]);
          });
      }
  }

  Scratch scratch;
  const Layer s;
  const bool one_group;
  const Index group;
  const Stage stage;
  Coming coming[2];
};
