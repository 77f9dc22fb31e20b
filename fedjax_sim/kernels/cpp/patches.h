// A convolution with neither a ReLU nor a pool, as matrix products: each patch is copied out into a row.
#pragma once

#include "product.h"
#include "stage.h"

class Patches {
 public:
  explicit Patches(const Layer& layer)
      : s(layer),
        group(std::clamp<Index>((64 << 10) / s.patch(), 384, 2048)),
        stage(scratch, s, 1, group),
        patches(scratch.Take(std::min(group, stage.images * stage.cells) * s.patch())) {}

  void InputGradient(const float* w, const float* dy, float* dx) {
    stage.Write(dx, 1, [&](Index first, Index cells) {
      ForGroups(cells, group, [&](Index start, Index count) {
        DenseProduct({count, s.patch(), s.out, false, true}, dy + (first + start) * s.out, w, patches);
        ForValues(start, count, [](float* pixels, float* patch, Index lanes) ALWAYS {
          Store(pixels, Load(pixels) + Load(patch, lanes));
        });
      });
    });
  }

  void WeightGradient(const float* x, const float* dy, float* dw) {
    stage.Read(x, [&](Index first, Index cells) {
      ForGroups(cells, group, [&](Index start, Index count) {
        ForValues(start, count,
                  [](float* pixels, float* patch, Index lanes) ALWAYS { Store(patch, Load(pixels), lanes); });
        DenseProduct({s.patch(), s.out, count, true, false}, patches, dy + (first + start) * s.out, dw,
                     first + start > 0);
      });
    });
  }

 private:
  // Calls fn(a vector's place among the staged pixels, its place among the patches, its lanes).
  template <class Fn>
  void ForValues(Index start, Index count, Fn fn) const {
    const Index span = s.span();
    float* patch = patches;
    for (Index cell = start; cell < start + count; cell++)
      for (Index i = 0; i < s.taps_y; i++, patch += span) {
        float* pixels = stage.data + stage.corners[cell] + i * stage.line;
        ForVectors(span, [&](Index k, Index lanes) ALWAYS { fn(pixels + k, patch + k, lanes); });
      }
  }

  Scratch scratch;
  const Layer s;
  const Index group;
  const Stage stage;
  float* const patches;
};
