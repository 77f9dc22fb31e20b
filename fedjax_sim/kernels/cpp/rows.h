// A batch of byte images, gathered by index and scaled to floats. In a large dataset every row misses the cache, so
// rows are asked for ahead of their turn.
#pragma once

#include "simd.h"

struct Rows {
  Index stored, width, wanted;
};

// An index out of range takes the nearest row.
inline void TakeRows(const Rows s, const uint8_t* x, const int32_t* indices, float factor, float* y) {
  constexpr Index kAhead = 3, kCacheLine = 64;
  const auto row = [&](Index r) {
    return x + std::clamp<Index>(indices[std::min(r, s.wanted - 1)], 0, s.stored - 1) * s.width;
  };
  for (Index r = 0; r < s.wanted; r++, y += s.width) {
    const uint8_t *from = row(r), *later = row(r + kAhead);
    for (Index k = 0; k < s.width; k += kCacheLine) __builtin_prefetch(later + k);
    for (Index k = 0; k < s.width; k += kLanes)
      Store(y + k, __builtin_convertvector(Widen(Load(from + k, s.width - k)), Vec) * factor, s.width - k);
  }
}
