// A kernel's work, shared with threads that have run out of their own. The library starts none: they are lent to it.
// Work is cut only where no sum crosses, so the bits are the same however many threads take part.
#pragma once

#include <atomic>
#include <cfenv>
#include <chrono>
#include <new>
#include <thread>

#include "simd.h"

struct Range {
  Index first, count;
  Index end() const { return first + count; }
};

namespace sharing {

struct Offer {
  Index parts;
  const void* work;
  void (*run)(const void* work, Index part);
  std::fenv_t mode = {};  // XLA flushes denormals, and so must a helper
  std::atomic<Index> next{0};
  std::atomic<bool> out_of_memory{false};

  void Take() {
    try {
      for (Index part; (part = next++) < parts;) run(work, part);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  }
};

// One kernel at a time has the helpers.
inline std::atomic<bool> taken{false};
inline std::atomic<Offer*> offered{nullptr};
inline std::atomic<int> helpers{0}, visitors{0};

// Works on other threads' kernels until `stop` is set.
inline void Help(const std::atomic<int32_t>& stop) {
  using namespace std::chrono;
  std::fenv_t own;
  std::fegetenv(&own);
  helpers++;
  for (auto useful = steady_clock::now(); !stop;) {
    if (offered) {
      visitors++;
      if (Offer* offer = offered; offer && offer->next < offer->parts) {
        std::fesetenv(&offer->mode);
        offer->Take();
        useful = steady_clock::now();
      }
      visitors--;
    }
    // Waking takes as long as a small kernel, so stay awake between the kernels of a step.
    if (steady_clock::now() - useful < milliseconds(3)) std::this_thread::yield();
    else std::this_thread::sleep_for(microseconds(100));
  }
  helpers--;
  std::fesetenv(&own);
}

}  // namespace sharing

// Calls fn on ranges that cover 0..total and start at multiples of `grain`. `cost` is in multiply-adds.
template <class Fn>
void Share(Index total, Index grain, Index cost, Fn fn) {
  using namespace sharing;
  constexpr Index kWorthAPart = 200'000;
  const Index grains = CeilDiv(total, grain), parts = std::min({Index{helpers} + 1, grains, cost / kWorthAPart});
  const auto work = [&](Index part, Index of) NOINLINE {
    const Index first = grains * part / of * grain;
    fn(Range{first, std::min(total, grains * (part + 1) / of * grain) - first});
  };
  if (parts < 2 || taken.exchange(true)) return work(0, 1);
  const auto one = [&](Index part) { work(part, parts); };
  Offer offer{parts, &one, [](const void* call, Index part) { (*static_cast<decltype(&one)>(call))(part); }};
  std::fegetenv(&offer.mode);
  offered = &offer;
  offer.Take();
  offered = nullptr;
  while (visitors) std::this_thread::yield();
  taken = false;
  if (offer.out_of_memory) throw std::bad_alloc();
}
