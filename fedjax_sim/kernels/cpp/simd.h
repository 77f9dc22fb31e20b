// Vectors of LANES floats, in the vector extensions that GCC and Clang share. Every kernel is written once over
// them, and builds/ compiles that one source for each instruction set.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>  // for a few operations that compilers do not find on their own
#if LANES == 8
#define USE_AVX2
#elif LANES == 16 && defined(__AVX512F__)
#define USE_AVX512
#endif
#endif

#define ALWAYS __attribute__((always_inline))
#define INLINE inline ALWAYS
#define NOINLINE __attribute__((noinline))
#define LIKELY(condition) __builtin_expect(condition, 1)
#define UNROLL _Pragma("GCC unroll 16")

using Index = std::ptrdiff_t;
constexpr Index kLanes = LANES;
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t IntVec __attribute__((vector_size(4 * LANES)));
typedef uint8_t ByteVec __attribute__((vector_size(LANES), aligned(1)));
typedef float UnalignedVec __attribute__((vector_size(4 * LANES), aligned(4)));

constexpr Index CeilDiv(Index n, Index step) { return (n + step - 1) / step; }
constexpr Index RoundUp(Index n, Index step) { return CeilDiv(n, step) * step; }

INLINE Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
INLINE void Store(float* to, Vec v) { *reinterpret_cast<UnalignedVec*>(to) = v; }

// Out of line, because a vector whose address is taken no longer stays in a register.
template <class V>
NOINLINE V LoadBytes(const void* from, size_t bytes) {
  V v = {};
  std::memcpy(&v, from, bytes);
  return v;
}

template <class V>
NOINLINE void StoreBytes(void* to, V v, size_t bytes) {
  std::memcpy(to, &v, bytes);
}

// The first `count` lanes, or all if there are fewer. Those that are not loaded are zero.
INLINE Vec Load(const float* from, Index count) {
  if (LIKELY(count >= kLanes)) return Load(from);
#ifdef USE_AVX512
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#elif defined(USE_AVX2)
  return _mm256_maskload_ps(from, (__m256i)(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
#else
  return LoadBytes<Vec>(from, 4 * count);
#endif
}
INLINE void Store(float* to, Vec v, Index count) {
  if (LIKELY(count >= kLanes)) return Store(to, v);
#ifdef USE_AVX512
  _mm512_mask_storeu_ps(to, (1 << count) - 1, v);
#elif defined(USE_AVX2)
  _mm256_maskstore_ps(to, (__m256i)(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)), v);
#else
  StoreBytes(to, v, 4 * count);
#endif
}
INLINE ByteVec Load(const uint8_t* from, Index count) {
  return LIKELY(count >= kLanes) ? *reinterpret_cast<const ByteVec*>(from) : LoadBytes<ByteVec>(from, count);
}
INLINE void Store(uint8_t* to, ByteVec v, Index count) {
  LIKELY(count >= kLanes) ? void(*reinterpret_cast<ByteVec*>(to) = v) : StoreBytes(to, v, count);
}

INLINE IntVec Widen(ByteVec bytes) {
#ifdef USE_AVX2
  return (IntVec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#elif defined(USE_AVX512)
  return (IntVec)_mm512_cvtepu8_epi32((__m128i)bytes);
#else
  return __builtin_convertvector(bytes, IntVec);
#endif
}

// Each lane must be in 0..255.
INLINE ByteVec Narrow(IntVec v) {
#ifdef USE_AVX2
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  return (ByteVec)_mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#else
  return __builtin_convertvector(v, ByteVec);
#endif
}

// Lane i is table[index[i] % 4]. The table must be readable for a whole vector.
INLINE Vec Lookup(const float* table, IntVec index) {
#ifdef USE_AVX2
  return _mm256_permutevar_ps(_mm256_broadcast_ps(reinterpret_cast<const __m128*>(table)), (__m256i)index);
#elif defined(USE_AVX512)
  return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(table)), (__m512i)index);
#elif defined(__clang__)
  return __builtin_shufflevector(Load(table), index & 3);
#else
  return __builtin_shuffle(Load(table), index & 3);
#endif
}

// Calls fn(start, lanes to use) for each vector of 0..total. For all but a last, short one, the lanes are a constant.
template <class Fn>
INLINE void ForVectors(Index total, Fn&& fn) {
  Index at = 0;
  for (; at + kLanes <= total; at += kLanes) fn(at, kLanes);
  if (at < total) fn(at, total - at);
}

// Asks for values that will soon be used, so that they arrive while other work goes on. They need not exist.
INLINE void Prefetch(const float* data, Index skipped, Index count) {
  constexpr Index kCacheLine = 64;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data) + 4 * skipped;
  for (Index byte = 0; byte < 4 * count; byte += kCacheLine)
    __builtin_prefetch(reinterpret_cast<const void*>(first + byte), 0, 2);
}

inline void AddTo(float* sums, const float* terms, Index count) {
  ForVectors(count, [&](Index k, Index lanes)
                        ALWAYS { Store(sums + k, Load(sums + k, lanes) + Load(terms + k, lanes), lanes); });
}

// Calls fn with `size` as a compile-time constant, so that an array of that many vectors can live in registers.
template <int kMost, class Fn>
INLINE void WithConstant(Index size, Fn&& fn) {
  if (size == kMost) return fn(std::integral_constant<int, kMost>{});
  if constexpr (kMost > 1) WithConstant<kMost - 1>(size, fn);
}

// Cuts 0..total into near-equal pieces of at most kMost, and calls fn(start, constant size) on each.
template <int kMost, class Fn>
INLINE void ForPieces(Index total, Fn&& fn) {
  const Index pieces = CeilDiv(total, kMost), size = total / pieces, longer = total % pieces;
  for (Index i = 0; i < pieces; i++)
    WithConstant<kMost>(size + (i < longer), [&](auto n) { fn(i * size + std::min(i, longer), n); });
}

// The same with a size known only at run time.
template <class Fn>
INLINE void ForGroups(Index total, Index most, Fn&& fn) {
  const Index size = CeilDiv(total, CeilDiv(total, most));
  for (Index start = 0; start < total; start += size) fn(start, std::min(size, total - start));
}
