// Every kernel against its definition, on random shapes. Small integers make most comparisons exact, ties included.
// sanitise.py builds and runs this. usage: fuzz CASES
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "convolution.h"
#include "depthwise.h"
#include "lstm.h"
#include "max_pool.h"
#include "norm.h"
#include "rows.h"
#include "sparse_product.h"

using Values = std::vector<float>;
std::mt19937 rng(0);

Index Between(Index low, Index high) { return low + rng() % (high - low + 1); }

Values Integers(Index count) {
  Values values(count);
  for (float& value : values) value = rng() % 3 ? Between(-2, 2) : 0;
  return values;
}

Values Unwritten(Index count) { return Values(count, NAN); }

// For kernels that divide or exponentiate.
bool Close(const Values& found, const Values& wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); i++) error += std::pow(found[i] - wanted[i], 2), size += std::pow(wanted[i], 2);
  return error <= 1e-9 * (size + wanted.size());
}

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

Layer RandomLayer() {
  Layer s;
  const bool common = rng() % 2, wide = rng() % 12 == 0;
  const Index usual_taps = rng() % 4 ? 3 : 5;
  s.taps_y = common ? usual_taps : Between(1, 5), s.taps_x = common ? usual_taps : Between(1, 5);
  s.stride_y = common ? 1 : Between(1, 3), s.stride_x = common ? 1 : Between(1, 3);
  s.pad_top = Between(0, 2), s.pad_left = Between(0, 2), s.relu = rng() % 2, s.pool = rng() % 3 == 0;
  s.normalised = rng() % 2;
  s.in = wide ? Between(65, 140) : Between(1, rng() % 3 ? 40 : 8), s.out = Between(1, wide ? 140 : 36);
  const Index side = s.pool ? 2 : 1, most = wide ? 5 : rng() % 4 ? 6 : 13;
  s.batch = Between(1, most == 6 ? 12 : 4), s.rows = Between(1, most), s.cols = Between(1, most);
  s.height = std::max<Index>(1, (s.rows * side - 1) * s.stride_y + s.taps_y - s.pad_top + Between(-2, 1));
  s.width = std::max<Index>(1, (s.cols * side - 1) * s.stride_x + s.taps_x - s.pad_left + Between(-2, 1));
  return s;
}

bool Agrees(const Layer s, bool is_depthwise) {
  const Index side = s.pool ? 2 : 1;
  const Values x = Integers(s.inputs()), w = Integers(s.patch() * (is_depthwise ? 1 : s.out)),
               dy = Integers(s.outputs());
  const bool biased = !is_depthwise && rng() % 4;
  Values b = biased ? Integers(s.out) : Values(s.out);
  if (biased && rng() % 2) std::replace(b.begin(), b.end(), 0.f, 3.f);  // without a zero, larger tiles may be taken

  Values y(dy.size()), dx(x.size()), dw(w.size()), db(b.size());
  for (Index at = 0; at < s.outputs(); at++) {
    const Index o = at % s.out, c = at / s.out % s.cols, r = at / s.out / s.cols % s.rows,
                n = at / s.out / s.cols / s.rows;
    const auto for_terms = [&](Index p, auto fn) {
      for (Index i = 0; i < s.taps_y; i++)
        for (Index j = 0; j < s.taps_x; j++) {
          const Index v = (r * side + p / 2) * s.stride_y + i - s.pad_top,
                      u = (c * side + p % 2) * s.stride_x + j - s.pad_left;
          if (v < 0 || v >= s.height || u < 0 || u >= s.width) continue;
          const Index pixel = ((n * s.height + v) * s.width + u) * s.in, tap = (i * s.taps_x + j) * s.in;
          if (is_depthwise) fn(pixel + o, tap + o);
          else
            for (Index k = 0; k < s.in; k++) fn(pixel + k, (tap + k) * s.out + o);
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
    std::vector<uint8_t> stored(y.size());
    uint8_t* routes = s.relu || s.pool ? stored.data() : nullptr;
    const Gradient g = {dy.data(), routes, s.outputs()};
    if (is_depthwise) {
      depthwise::Convolve(s, x.data(), w.data(), our_y.data(), false);
      depthwise::Convolve(s, dy.data(), w.data(), our_dx.data(), true);
      depthwise::WeightGradient(s, x.data(), dy.data(), our_dw.data());
    } else {
      LayerForward(s, x.data(), w.data(), biased ? b.data() : nullptr, {our_y.data(), routes});
      LayerInputGradient(s, w.data(), g, our_dx.data());
      LayerWeightGradient(s, x.data(), g, our_dw.data(), biased ? our_db.data() : nullptr);
    }
    return our_y == y && our_dx == dx && our_dw == dw && (!biased || our_db == db);
  });
}

bool LayerAgrees() { return Agrees(RandomLayer(), false); }

bool DepthwiseAgrees() {
  Layer s = RandomLayer();
  s.out = s.in, s.relu = s.pool = false;
  return Agrees(s, true);
}

bool PoolAgrees() {
  Layer s = RandomLayer();
  s.out = s.in;
  const Values x = Integers(s.inputs()), dy = Integers(s.outputs());
  Values y(dy.size(), -INFINITY), dx(x.size()), our_y = Unwritten(y.size()), our_dx = Unwritten(x.size());
  for (Index at = 0; at < s.outputs(); at++) {
    Index winner = -1;
    for (Index tap = 0, cell = at / s.in; tap < s.taps_y * s.taps_x; tap++) {
      const Index v = cell / s.cols % s.rows * s.stride_y + tap / s.taps_x - s.pad_top,
                  u = cell % s.cols * s.stride_x + tap % s.taps_x - s.pad_left;
      const Index pixel = ((cell / s.cols / s.rows * s.height + v) * s.width + u) * s.in + at % s.in;
      if (v >= 0 && v < s.height && u >= 0 && u < s.width && x[pixel] > y[at]) y[at] = x[pixel], winner = pixel;
    }
    if (winner >= 0) dx[winner] += dy[at];
  }
  std::vector<uint8_t> routes(y.size());
  max_pool::Forward(s, x.data(), {our_y.data(), routes.data()});
  max_pool::InputGradient(s, {dy.data(), routes.data(), s.outputs()}, our_dx.data());
  return our_y == y && our_dx == dx;
}

// What follows a normalisation, by its definition.
struct Ending {
  Ending() : s{Between(1, 4), Between(2, 7), Between(2, 7), Between(1, rng() % 8 ? 40 : 150), false, false, false} {
    const Index kind = Between(0, 5);
    s.relu = kind % 2, s.relu6 = kind == 2, s.pool = kind > 3;
    if (!s.pool && rng() % 4 == 0) s.height = s.width = 1;
    if (!s.pool && rng() % 2) residual = Integers(inputs());
    dy = Integers(s.batch * s.result());
  }
  Index inputs() const { return s.batch * s.image(); }
  uint8_t* Routes(std::vector<uint8_t>& stored) const { return s.relu || s.relu6 || s.pool ? stored.data() : nullptr; }

  // Sets y, and dz, the gradient of z.
  void Follow(const Values& z) {
    y = Values(dy.size()), dz = Values(z.size());
    const Index side = s.pool ? 2 : 1;
    for (Index at = 0; at < Index(y.size()); at++) {
      const Index cell = at / s.channels, c = cell % s.cols(), r = cell / s.cols() % s.rows(),
                  n = cell / s.cols() / s.rows();
      Index winner = 0;
      for (Index p = 0; p < side * side; p++) {
        const Index pixel =
            ((n * s.height + r * side + p / 2) * s.width + c * side + p % 2) * s.channels + at % s.channels;
        const float value = z[pixel] + (residual.empty() ? 0 : residual[pixel]);
        if (p == 0 || value > y[at]) y[at] = value, winner = pixel;
      }
      if ((s.relu || s.relu6) && y[at] <= 0) y[at] = 0;
      else if (s.relu6 && y[at] >= 6) y[at] = 6;
      else dz[winner] = dy[at];
    }
  }

  Rescale s;
  Values residual, dy, y, dz;
};

float* Optional(Values& values) { return values.empty() ? nullptr : values.data(); }

bool RescaleAgrees() {
  Ending end;
  const Rescale s = end.s;
  const Index count = s.batch * s.channels;
  const Values x = Integers(end.inputs()), centres = Integers(count), scales = Integers(count),
               shifts = Integers(count);
  const auto coefficient = [&](Index at) { return at / s.image() * s.channels + at % s.channels; };
  Values z(x.size()), dx(x.size()), d_scales(count), d_shifts(count);
  for (Index at = 0, k; k = coefficient(at), at < end.inputs(); at++)
    z[at] = (x[at] - centres[k]) * scales[k] + shifts[k];
  end.Follow(z);
  for (Index at = 0, k; k = coefficient(at), at < end.inputs(); at++)
    dx[at] = end.dz[at] * scales[k], d_scales[k] += end.dz[at] * (x[at] - centres[k]), d_shifts[k] += end.dz[at];
  return Twice([&] {
    Values our_y = Unwritten(end.y.size()), our_dx = Unwritten(x.size()), our_dz = Unwritten(end.residual.size()),
           our_scales = Unwritten(count), our_shifts = Unwritten(count);
    std::vector<uint8_t> stored(our_y.size());
    RescaleForward(s, x.data(), Optional(end.residual), centres.data(), scales.data(), shifts.data(),
                   {our_y.data(), end.Routes(stored)});
    RescaleGradient(s, x.data(), centres.data(), scales.data(),
                    {end.dy.data(), end.Routes(stored), Index(our_y.size())}, our_dx.data(), Optional(our_dz),
                    our_scales.data(), our_shifts.data());
    return our_y == end.y && our_dx == dx && our_scales == d_scales && our_shifts == d_shifts &&
           (our_dz.empty() || our_dz == end.dz);
  });
}

bool NormAgrees() {
  Ending end;
  Index groups = Between(1, end.s.channels);
  while (end.s.channels % groups) groups--;
  const bool across_batch = rng() % 2,
             counted[] = {end.s.batch == 1 || rng() % 2, true, rng() % 2 == 0, rng() % 2 == 0};
  const Norm s = {end.s, groups, across_batch, 0.25, across_batch && rng() % 2 ? counted : nullptr};
  const Index statistics = s.sets() * groups;
  const Values x = Integers(end.inputs()), gamma = Integers(s.channels), by_means = Integers(statistics),
               by_variances = Integers(statistics);
  Values beta = Integers(s.channels);
  for (float& value : beta) value += 0.123456f;  // so that nothing lies on a ReLU's corner
  const auto for_values = [&](auto fn) {
    for (Index at = 0; at < end.inputs(); at++) {
      const Index n = at / s.image(), c = at % s.channels;
      fn(at, c, (across_batch ? 0 : n * groups) + c / (s.channels / groups), s.counts(n));
    }
  };
  std::vector<double> count(statistics), mean(statistics), variance(statistics);
  for_values([&](Index, Index, Index k, bool counts) { count[k] += counts; });
  for_values([&](Index at, Index, Index k, bool counts) { mean[k] += counts * x[at] / count[k]; });
  for_values(
      [&](Index at, Index, Index k, bool counts) { variance[k] += counts * std::pow(x[at] - mean[k], 2) / count[k]; });
  const auto inverse = [&](Index k) { return 1 / std::sqrt(variance[k] + s.epsilon); };
  Values z(x.size()), dx(x.size()), d_gamma(s.channels), d_beta(s.channels), d_mean = by_means,
                                                                             d_variance = by_variances;
  for_values([&](Index at, Index c, Index k, bool) { z[at] = (x[at] - mean[k]) * inverse(k) * gamma[c] + beta[c]; });
  end.Follow(z);
  for_values([&](Index at, Index c, Index k, bool) {
    const double dz = end.dz[at], standard = (x[at] - mean[k]) * inverse(k);
    d_gamma[c] += dz * standard, d_beta[c] += dz, d_mean[k] -= dz * gamma[c] * inverse(k);
    d_variance[k] -= dz * gamma[c] * standard * inverse(k) * inverse(k) / 2;
  });
  for_values([&](Index at, Index c, Index k, bool counts) {
    dx[at] =
        end.dz[at] * gamma[c] * inverse(k) + counts * (d_mean[k] + 2 * d_variance[k] * (x[at] - mean[k])) / count[k];
  });
  return Twice([&] {
    Values y = Unwritten(end.y.size()), means = Unwritten(statistics), variances = means, our_dx = Unwritten(x.size()),
           our_dz = Unwritten(end.residual.size()), our_gamma = Unwritten(s.channels), our_beta = our_gamma;
    std::vector<uint8_t> stored(y.size());
    NormForward(s, x.data(), Optional(end.residual), gamma.data(), beta.data(), {y.data(), end.Routes(stored)},
                {means.data(), variances.data()});
    NormGradient(s, x.data(), gamma.data(), {means.data(), variances.data()},
                 {end.dy.data(), end.Routes(stored), Index(y.size())}, {by_means.data(), by_variances.data()},
                 our_dx.data(), Optional(our_dz), our_gamma.data(), our_beta.data());
    return Close(y, end.y) && Close(means, {mean.begin(), mean.end()}) &&
           Close(variances, {variance.begin(), variance.end()}) && Close(our_dx, dx) && Close(our_gamma, d_gamma) &&
           Close(our_beta, d_beta) && (our_dz.empty() || our_dz == end.dz);
  });
}

bool ProductAgrees() {
  const auto size = [](Index usual) { return Between(1, rng() % 8 ? usual : 300); };
  const Product s = {size(40), size(150), size(200), rng() % 2 == 0, rng() % 2 == 0};
  const Values a = Integers(s.rows * s.depth), b = Integers(s.depth * s.cols), start = Integers(s.rows * s.cols);
  Values c(s.rows * s.cols), added = start;
  for (Index at = 0; at < s.rows * s.cols; added[at] += c[at], at++)
    for (Index k = 0, r = at / s.cols, o = at % s.cols; k < s.depth; k++)
      c[at] +=
          a[s.transpose_a ? k * s.rows + r : r * s.depth + k] * b[s.transpose_b ? o * s.depth + k : k * s.cols + o];
  return Twice([&] {
    Values sparse = Unwritten(c.size()), dense = sparse, our_added = start;
    SparseProduct(s, a.data(), b.data(), sparse.data());
    DenseProduct(s, a.data(), b.data(), dense.data());
    DenseProduct(s, a.data(), b.data(), our_added.data(), true);
    return sparse == c && dense == c && our_added == added;
  });
}

// The values against plain loops in double, and the gradient against a central difference of those.
bool LstmAgrees() {
  const lstm::Shape s = {Between(1, 4), Between(1, 11), Between(1, rng() % 8 ? 20 : 70)};
  const Index sequence = s.steps * s.state(), n = s.width;
  std::vector<Values> inputs, directions, gradients;  // z, w, bias, c, h
  for (const Index size : {4 * sequence, 4 * n * n, 4 * n, s.state(), s.state()})
    inputs.push_back(Integers(size)), directions.push_back(Integers(size)), gradients.push_back(Unwritten(size));
  for (float& weight : inputs[1]) weight /= 4;
  inputs[0][0] = rng() % 2 ? 200 : -200;
  const Values d_cs = Integers(sequence), d_hs = Integers(sequence);
  Values cs(sequence), hs(sequence);
  const auto loss = [&](double along) {
    const auto input = [&](int which, Index at) { return inputs[which][at] + along * directions[which][at]; };
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    std::vector<double> c(sequence), h(sequence);
    double total = 0;
    for (Index at = 0; at < sequence; at++) {
      const Index row = at / n, unit = at % n;
      const auto sum = [&](Index gate) {
        double value = input(0, (4 * row + gate) * n + unit) + input(2, gate * n + unit);
        for (Index k = 0; k < n; k++)
          value += (row < s.batch ? input(4, row * n + k) : h[(row - s.batch) * n + k]) *
                   input(1, (4 * k + gate) * n + unit);
        return value;
      };
      c[at] =
          sigmoid(sum(1)) * (row < s.batch ? input(3, at) : c[at - s.state()]) + sigmoid(sum(0)) * std::tanh(sum(2));
      h[at] = sigmoid(sum(3)) * std::tanh(c[at]);
      cs[at] = c[at], hs[at] = h[at], total += c[at] * d_cs[at] + h[at] * d_hs[at];
    }
    return total;
  };
  const double slope = (loss(1e-6) - loss(-1e-6)) / 2e-6;
  loss(0);
  return Twice([&] {
    Values our_cs = Unwritten(sequence), our_hs = our_cs, gates = Unwritten(4 * sequence);
    const float *w = inputs[1].data(), *c = inputs[3].data(), *h = inputs[4].data();
    lstm::Forward(s, inputs[0].data(), w, inputs[2].data(), c, h, our_cs.data(), our_hs.data(), gates.data());
    lstm::Gradient(s, w, {c, h, our_cs.data(), our_hs.data()}, gates.data(), d_cs.data(), d_hs.data(),
                   gradients[0].data(), gradients[1].data(), gradients[2].data(), gradients[3].data(),
                   gradients[4].data());
    double our_slope = 0, size = 1;
    for (size_t which = 0; which < inputs.size(); which++)
      for (size_t at = 0; at < inputs[which].size(); at++)
        our_slope += gradients[which][at] * directions[which][at], size += std::abs(gradients[which][at]);
    return Close(our_cs, cs) && Close(our_hs, hs) && std::abs(our_slope - slope) < 1e-6 * size;
  });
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
  const std::pair<const char*, bool (*)()> checks[] = {
      {"layer", LayerAgrees},    {"depthwise", DepthwiseAgrees}, {"pool", PoolAgrees}, {"rescale", RescaleAgrees},
      {"norm", NormAgrees},      {"product", ProductAgrees},     {"lstm", LstmAgrees}, {"rows", RowsAgree},
      {"sharing", SharingAgrees}};
  for (int i = 0; i < std::stoi(arguments[1]); i++)
    for (const auto& [name, agrees] : checks)
      if (!agrees()) return std::printf("%s: case %d differs\n", name, i), 1;
  std::printf("%s cases of each kernel agree at %d lanes\n", arguments[1], LANES);
}
