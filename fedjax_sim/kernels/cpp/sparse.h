// Sums of scaled rows that skip the zero scales. A set of up to 64 rows is a bit mask, so no index list is ever built.
#pragma once

#include "simd.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "MaskOf reads eight bytes as one word");

using Mask = uint64_t;
constexpr Index kMaskBits = 64;
// Vectors of a row that are summed at once: they fill the registers, and 64 such pieces fit the L1 cache.
constexpr int kRowVecs = kLanes == 16 ? 8 : 12;

// Bit i is the given bit of bytes[i], for i below `count` and 64.
INLINE Mask MaskOf(const uint8_t* bytes, Index count, int bit) {
  Mask mask = 0;
  Index i = 0;
  count = std::min(count, kMaskBits);
#ifdef __AVX2__
  for (; i + 32 <= count; i += 32) {
    const __m256i word = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + i));
    mask |= Mask(uint32_t(_mm256_movemask_epi8(_mm256_slli_epi16(word, 7 - bit)))) << i;
  }
#endif
  for (; i + 8 <= count; i += 8) {
    uint64_t word;
    std::memcpy(&word, bytes + i, 8);
    mask |= ((word >> bit & 0x0101010101010101) * 0x0102040810204080) >> 56 << i;  // gathers the eight bits at the top
  }
  for (; i < count; i++) mask |= Mask(bytes[i] >> bit & 1) << i;
  return mask;
}

// Keeps an address in one register. The compiler would otherwise hold one for each vector of a row, and spill them.
template <class T>
INLINE void Pin(T*& address) {
  asm("" : "+r"(address));
}

struct Term {
  float scale;
  const float* row;
};

// sum += term(i).scale * term(i).row for each i in the mask.
template <int kVecs, class Fn>
INLINE void SumRows(Mask mask, Vec (&sum)[kVecs], Fn term) {
  for (; mask; mask &= mask - 1) {
    Term next = term(Index(__builtin_ctzll(mask)));
    Pin(next.row);
    UNROLL for (int v = 0; v < kVecs; v++) sum[v] += next.scale * Load(next.row + v * kLanes);
  }
}

// The same, added to memory.
template <int kVecs, class Fn>
INLINE void AddRows(Mask mask, float* to, Fn term) {
  if (!mask) return;
  Vec sum[kVecs] = {};
  SumRows(mask, sum, term);
  Pin(to);
  UNROLL for (int v = 0; v < kVecs; v++) Store(to + v * kLanes, Load(to + v * kLanes) + sum[v]);
}
