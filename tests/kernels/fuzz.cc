// Every kernel against its definition, on random shapes. Small integers make the comparison exact, ties included.
// sanitise.py builds and runs this. usage: fuzz CASES
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "convolution.h"
#include "narrow.h"
#include "product.h"
#include "rescale.h"
#include "rows.h"

using Values = std::vector<float>;
std::mt19937 rng(0);

Index Between(Index low, Index high) { return low + rng() % (high - low + 1); }

Values Integers(Index count) {
  Values values(count);
  for (float& value : values) value = rng() % 3 ? Between(-2, 2) : 0;
  return values;
}

Values Unwritten(Index count) { return Values(count, NAN); }

template <class Fn>
bool WithHelpers(int count, Fn agrees) {
  std::atomic<int32_t> stop{0};
  std::vector<std::thread> threads;
  for (int i = 0; i < count; i++) threads.emplace_back([&] { sharing::Help(stop); });
  while (sharing::helpers < count) std::this_thread::yield();
  const bool agreed = agrees();
  stop = 1;
  for (std::thread& thread : threads) thread.join();
  return agreed;
}

// Scratch memory belongs to a thread, so on a new one each block has its exact size and an overrun is seen. The
// second run, on this thread, meets whatever earlier cases left behind, and is shared if it is large enough.
template <class Fn>
bool Twice(Fn agrees) {
  bool fresh = false;
  std::thread([&] { fresh = agrees(); }).join();
  return fresh && WithHelpers(Between(1, 3), agrees);
}

bool LayerAgrees() {
  Layer s;
  const bool common = rng() % 2, wide = rng() % 16 == 0;
  s.taps_y = common ? 3 : Between(1, 5), s.taps_x = common ? 3 : Between(1, 5);
  s.stride_y = common ? 1 : Between(1, 3), s.stride_x = common ? 1 : Between(1, 3);
  s.pad_top = Between(0, 2), s.pad_left = Between(0, 2), s.relu = rng() % 2, s.pool = rng() % 2;
  s.in = wide ? Between(65, 140) : Between(1, rng() % 2 ? 8 : 40), s.out = Between(1, wide ? 140 : 36);
  const Index side = s.pool ? 2 : 1, most = wide ? 3 : rng() % 8 ? 6 : 13;
  s.batch = Between(1, most == 6 ? 7 : 3), s.rows = Between(1, most), s.cols = Between(1, most);
  s.height = std::max<Index>(1, (s.rows * side - 1) * s.stride_y + s.taps_y - s.pad_top + Between(-2, 1));
  s.width = std::max<Index>(1, (s.cols * side - 1) * s.stride_x + s.taps_x - s.pad_left + Between(-2, 1));
  const Values x = Integers(s.inputs()), w = Integers(s.patch() * s.out), dy = Integers(s.outputs());
  Values b = Integers(s.out);
  if (rng() % 2) std::replace(b.begin(), b.end(), 0.f, 3.f);  // without a zero, the forward pass may take larger tiles

  Values y(dy.size()), dx(x.size()), dw(w.size()), db(b.size());
  for (Index at = 0; at < s.outputs(); at++) {
    const Index o = at % s.out, c = at / s.out % s.cols, r = at / s.out / s.cols % s.rows,
                n = at / s.out / s.cols / s.rows;
    const auto for_terms = [&](Index p, auto fn) {
      for (Index i = 0; i < s.taps_y; i++)
        for (Index j = 0; j < s.taps_x; j++) {
          const Index v = (r * side + p / 2) * s.stride_y + i - s.pad_top,
                      u = (c * side + p % 2) * s.stride_x + j - s.pad_left;
          for (Index k = 0; k < s.in && v >= 0 && v < s.height && u >= 0 && u < s.width; k++)
            fn(((n * s.height + v) * s.width + u) * s.in + k, ((i * s.taps_x + j) * s.in + k) * s.out + o);
        }
    };
    Index winner = 0;
    for (Index p = 0; p < side * side; p++) {
      float sum = b[o];
      for_terms(p, [&](Index pixel, Index weight) { sum += x[pixel] * w[weight]; });
      if (p == 0 || sum > y[at]) y[at] = sum, winner = p;
    }
    if (s.relu && y[at] <= 0) {
      y[at] = 0;
      continue;
    }
    db[o] += dy[at];
    for_terms(winner,
              [&](Index pixel, Index weight) { dx[pixel] += dy[at] * w[weight], dw[weight] += dy[at] * x[pixel]; });
  }

  return Twice([&] {
    Values our_y = Unwritten(y.size()), our_dx = Unwritten(x.size()), our_dw = Unwritten(w.size()),
           our_db = Unwritten(b.size());
    std::vector<uint8_t> routes(y.size());
    const Gradient g = {dy.data(), routes.data(), s.outputs()};
    LayerForward(s, x.data(), w.data(), b.data(), {our_y.data(), routes.data()});
    LayerInputGradient(s, w.data(), g, our_dx.data());
    LayerWeightGradient(s, x.data(), g, our_dw.data(), our_db.data());
    return our_y == y && our_dx == dx && our_dw == dw && our_db == db;
  });
}

bool RescaleAgrees() {
  const Rescale s = {Between(1, 3), Between(2, 7), Between(2, 7), Between(1, 40), rng() % 2 == 0, rng() % 2 == 0};
  const Index side = s.pool ? 2 : 1, count = s.batch * s.channels;
  const Values x = Integers(s.inputs()), centres = Integers(count), scales = Integers(count), shifts = Integers(count),
               dy = Integers(s.outputs());
  Values y(dy.size()), dx(x.size()), d_scales(count), d_shifts(count);
  for (Index at = 0; at < s.outputs(); at++) {
    const Index cell = at / s.channels, c = cell % s.cols(), r = cell / s.cols() % s.rows(),
                n = cell / s.cols() / s.rows();
    const Index k = n * s.channels + at % s.channels;
    Index winner = 0;
    for (Index p = 0; p < side * side; p++) {
      const Index pixel =
          ((n * s.height + r * side + p / 2) * s.width + c * side + p % 2) * s.channels + at % s.channels;
      const float z = (x[pixel] - centres[k]) * scales[k] + shifts[k];
      if (p == 0 || z > y[at]) y[at] = z, winner = pixel;
    }
    if (s.relu && y[at] <= 0) y[at] = 0;
    else dx[winner] = dy[at] * scales[k], d_scales[k] += dy[at] * (x[winner] - centres[k]), d_shifts[k] += dy[at];
  }
  return Twice([&] {
    Values our_y = Unwritten(y.size()), our_dx = Unwritten(x.size()), our_scales = Unwritten(count),
           our_shifts = Unwritten(count);
    std::vector<uint8_t> routes(y.size());
    RescaleForward(s, x.data(), centres.data(), scales.data(), shifts.data(), {our_y.data(), routes.data()});
    RescaleGradient(s, x.data(), centres.data(), scales.data(), {dy.data(), routes.data(), s.outputs()}, our_dx.data(),
                    our_scales.data(), our_shifts.data());
    return our_y == y && our_dx == dx && our_scales == d_scales && our_shifts == d_shifts;
  });
}

bool ProductAgrees() {
  const Product s = {Between(1, rng() % 8 ? 20 : 300), Between(1, 150), Between(1, rng() % 8 ? 140 : 400),
                     rng() % 2 == 0, rng() % 2 == 0};
  const Values a = Integers(s.rows * s.depth), b = Integers(s.depth * s.cols);
  Values c(s.rows * s.cols);
  for (Index r = 0; r < s.rows; r++)
    for (Index o = 0; o < s.cols; o++)
      for (Index k = 0; k < s.depth; k++)
        c[r * s.cols + o] +=
            a[s.transpose_a ? k * s.rows + r : r * s.depth + k] * b[s.transpose_b ? o * s.depth + k : k * s.cols + o];
  return Twice([&] {
    Values ours = Unwritten(c.size());
    SparseProduct(s, a.data(), b.data(), ours.data());
    return ours == c;
  });
}

bool NarrowAgrees() {
  const NarrowLayer s = {Between(1, 20), Between(kPanel, 100), Between(1, 16)};
  const Values x = Integers(s.batch * s.in), w = Integers(s.out * s.in), dy = Integers(s.batch * s.out);
  Values y(dy.size()), dw(w.size());
  for (Index at = 0; at < s.batch * s.out; at++)
    for (Index k = 0; k < s.in; k++) {
      const Index input = at / s.out * s.in + k, weight = at % s.out * s.in + k;
      y[at] += x[input] * w[weight], dw[weight] += x[input] * dy[at];
    }
  Values our_y = Unwritten(y.size()), our_dw = Unwritten(w.size());
  NarrowForward(s, x.data(), w.data(), our_y.data());
  NarrowWeightGradient(s, x.data(), dy.data(), our_dw.data());
  return our_y == y && our_dw == dw;
}

bool RowsAgree() {
  const Rows s = {Between(1, 9), Between(1, 150), Between(1, 9)};
  std::vector<uint8_t> x(s.stored * s.width);
  std::vector<int32_t> indices(s.wanted);
  for (uint8_t& value : x) value = rng();
  Values y, ours = Unwritten(s.wanted * s.width);
  for (int32_t& index : indices) {
    index = Between(-1, s.stored);
    const Index row = index + (index < 0) - (index == s.stored);
    for (Index k = 0; k < s.width; k++) y.push_back(x[row * s.width + k] / 4.f);
  }
  TakeRows(s, x.data(), indices.data(), 0.25f, ours.data());
  return ours == y;
}

// Neither part ends before both have started, so this returns only if a helper takes one, in the caller's mode.
bool SharingAgrees() {
  return WithHelpers(1, [] {
    std::atomic<int> started{0}, in_mode{0};
    std::fesetround(FE_UPWARD);
    Share(2, 1, 1 << 30, [&](Range part) {
      for (started += part.count; started < 2;) std::this_thread::yield();
      in_mode += std::fegetround() == FE_UPWARD;
    });
    std::fesetround(FE_TONEAREST);
    return in_mode == 2;
  });
}

int main(int, char** arguments) {
  const std::pair<const char*, bool (*)()> checks[] = {{"layer", LayerAgrees},     {"rescale", RescaleAgrees},
                                                       {"product", ProductAgrees}, {"narrow", NarrowAgrees},
                                                       {"rows", RowsAgree},        {"sharing", SharingAgrees}};
  for (int i = 0; i < std::stoi(arguments[1]); i++)
    for (const auto& [name, agrees] : checks)
      if (!agrees()) return std::printf("%s: case %d differs\n", name, i), 1;
  std::printf("%s cases of each kernel agree at %d lanes\n", arguments[1], LANES);
}
