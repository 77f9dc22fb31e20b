// A few images at a time, copied into scratch memory with their padding. No kernel then has an edge case at a border,
// and each may read or add a whole vector past the end of a patch.
#pragma once

#include "layer.h"
#include "scratch.h"

// A cell is a square of side x side neighbouring patches: a pool window, a Winograd tile, or a single patch.
class Stage {
 public:
  Stage(Scratch& scratch, const Layer& layer, Index side, Index wanted_cells) : s_(layer) {
    cells_y = s_.pool ? s_.rows : CeilDiv(s_.rows, side);
    cells_x = s_.pool ? s_.cols : CeilDiv(s_.cols, side);
    cells = cells_y * cells_x;
    images = std::clamp<Index>(wanted_cells / cells, 1, s_.batch);
    height_ = (cells_y * side - 1) * s_.stride_y + s_.taps_y;
    line = ((cells_x * side - 1) * s_.stride_x + s_.taps_x) * s_.in;
    size = images * height_ * line;
    data = scratch.Zeros(size + 2 * kLanes);
    for (int p = 0; p < 4; p++) shift[p] = p / 2 * s_.stride_y * line + p % 2 * s_.stride_x * s_.in;
    Index* next = corners = scratch.Take<Index>(images * cells);
    for (Index n = 0; n < images; n++)
      for (Index r = 0; r < cells_y; r++)
        for (Index c = 0; c < cells_x; c++) *next++ = n * height_ * line + side * (r * shift[2] + c * shift[1]);
  }

  // Calls fn(index of the first cell, number of cells) with each group of images in `data`.
  template <class Fn>
  void Read(const float* x, Fn fn) const {
    for (Index first = 0; first < s_.batch; first += images) {
      ForLines(first, [&](Index outer, float* inner, Index count) { std::copy_n(x + outer, count, inner); });
      fn(first * cells, Count(first) * cells);
    }
  }

  // The reverse: fn adds into `data`, which is then copied out without its padding, times `scale`.
  template <class Fn>
  void Write(float* dx, float scale, Fn fn) const {
    float* done = dx;  // pixels that no patch reads get zero
    for (Index first = 0; first < s_.batch; first += images) {
      fn(first * cells, Count(first) * cells);
      ForLines(first, [&](Index outer, float* inner, Index count) {
        std::fill(done, dx + outer, 0.f);
        float* to = dx + outer;
        ForVectors(count, [&](Index k, Index lanes) ALWAYS { Store(to + k, scale * Load(inner + k), lanes); });
        done = to + count;
      });
      std::fill_n(data, size, 0.f);
    }
    std::fill(done, dx + s_.batch * s_.height * s_.width * s_.in, 0.f);
  }

  // The offset in `data` of each value of a patch from its first, times `step`.
  const Index* Taps(Scratch& scratch, Index step = 1) const {
    Index* taps = scratch.Take<Index>(s_.patch());
    for (Index t = 0; t < s_.patch(); t++) taps[t] = step * (t / s_.span() * line + t % s_.span());
    return taps;
  }

  float* data;
  Index* corners;  // where each cell's first patch starts in `data`
  Index shift[4];  // from there to each of its patches
  Index cells_y, cells_x, cells, images, line, size;

 private:
  Index Count(Index first) const { return std::min(images, s_.batch - first); }

  template <class Fn>
  void ForLines(Index first, Fn fn) const {
    const Index left = s_.pad_left * s_.in, count = std::min(s_.width * s_.in, line - left);
    for (Index n = 0; count > 0 && n < Count(first); n++)
      for (Index r = 0; r < std::min(s_.height, height_ - s_.pad_top); r++)
        fn(((first + n) * s_.height + r) * s_.width * s_.in, data + (n * height_ + s_.pad_top + r) * line + left,
           count);
  }

  const Layer s_;
  Index height_;
};
