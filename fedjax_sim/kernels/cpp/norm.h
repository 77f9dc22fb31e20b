// A whole batch, group, instance or layer norm: the statistics of x, then the pass of rescale.h.
#pragma once

#include <cmath>

#include "pack.h"
#include "rescale.h"

// Each group of neighbouring channels has a mean and a variance: one for each image, or one across the batch.
struct Norm : Rescale {
  Index groups;
  bool across_batch;
  float epsilon;
  const bool* counted;  // across the batch, the images that make the statistics; null for all

  Index sets() const { return across_batch ? 1 : batch; }
  Range images(Index set) const { return across_batch ? Range{0, batch} : Range{set, 1}; }
  Range group(Index g) const { return {g * (channels / groups), channels / groups}; }
  bool counts(Index n) const { return !counted || counted[n]; }
  // The values behind each statistic.
  float count() const {
    const Index images = counted ? std::count(counted, counted + batch, true) : across_batch ? batch : 1;
    return images * (image() / groups);
  }
};

template <class T>
struct Statistics {
  T *means, *variances;  // (sets, groups)
};

// The sum of term(first channel, lanes) over some channels. Lanes past them must be zero.
template <class Fn>
INLINE float SumOver(Range channels, Fn term) {
  Vec sum = {};
  ForVectors(channels.count, [&](Index k, Index lanes) ALWAYS { sum += term(channels.first + k, lanes); });
  return SumOfLanes(sum);
}

template <class Fn>
INLINE void SetOver(Range channels, float* strip, Fn value) {
  ForVectors(channels.count, [&](Index k, Index lanes) ALWAYS {
    Store(strip + channels.first + k, Vec{} + value(channels.first + k, lanes), lanes);
  });
}

inline void NormForward(const Norm s, const float* x, const float* residual, const float* gamma, const float* beta,
                        const Output output, const Statistics<float> found) {
  Scratch scratch;
  const Rescaler r(scratch, s);
  float *sums = scratch.Take(s.channels), *squares = scratch.Take(s.channels);
  std::copy_n(beta, s.channels, r.shift), r.Repeat(r.shift);
  const float count = s.count();
  for (Index set = 0; set < s.sets(); set++) {
    const Range images = s.images(set);
    // The sums are taken about one of the values, so that a large mean does not cancel the variance's digits.
    Index pivot = images.first;
    while (pivot + 1 < images.end() && !s.counts(pivot)) pivot++;
    const float* pivots = x + pivot * s.image() + (s.height / 2 * s.width + s.width / 2) * s.channels;
    for (Index g = 0; g < s.groups; g++)
      SetOver(s.group(g), r.centre, [&](Index, Index) { return pivots[s.group(g).first]; });
    r.Repeat(r.centre);
    std::fill_n(sums, s.channels, 0.f), std::fill_n(squares, s.channels, 0.f);
    for (Index n = images.first; n < images.end(); n++)
      if (s.counts(n)) r.SumInputs(n, x), AddTo(sums, r.sums, s.channels), AddTo(squares, r.products, s.channels);

    for (Index g = 0; g < s.groups; g++) {
      const Range group = s.group(g);
      const auto mean_of = [&](const float* by_channel) {
        return SumOver(group, [&](Index c, Index lanes) { return Load(by_channel + c, lanes); }) / count;
      };
      const float offset = mean_of(sums), mean = pivots[group.first] + offset;
      const float variance = std::max(mean_of(squares) - offset * offset, 0.f),
                  inverse = 1 / std::sqrt(variance + s.epsilon);
      found.means[set * s.groups + g] = mean, found.variances[set * s.groups + g] = variance;
      SetOver(group, r.centre, [&](Index, Index) { return mean; });
      SetOver(group, r.scale, [&](Index c, Index lanes) { return inverse * Load(gamma + c, lanes); });
    }
    r.Repeat(r.centre), r.Repeat(r.scale);
    for (Index n = images.end(); n-- > images.first;) r.Forward(n, x, residual, output);  // the last are in the cache
  }
}

// `by_statistics` is the gradient that reaches the means and variances from outside the layer.
inline void NormGradient(const Norm s, const float* x, const float* gamma, const Statistics<const float> found,
                         const Gradient g, const Statistics<const float> by_statistics, float* dx, float* d_residual,
                         float* d_gamma, float* d_beta) {
  Scratch scratch;
  const Rescaler r(scratch, s);
  float *sums = scratch.Take(s.channels), *products = scratch.Take(s.channels), *kept = s.pool ? dx : d_residual;
  const Gradient dz = kept ? Gradient{kept, nullptr, s.batch * s.image()} : g;
  std::fill_n(d_gamma, s.channels, 0.f), std::fill_n(d_beta, s.channels, 0.f);
  const float count = s.count();
  for (Index set = 0; set < s.sets(); set++) {
    const Range images = s.images(set);
    for (Index k = 0; k < s.groups; k++)
      SetOver(s.group(k), r.centre, [&](Index, Index) { return found.means[set * s.groups + k]; });
    r.Repeat(r.centre);
    std::fill_n(sums, s.channels, 0.f), std::fill_n(products, s.channels, 0.f);
    for (Index n = images.first; n < images.end(); n++)
      r.SumGradients(n, x, g, kept), AddTo(sums, r.sums, s.channels), AddTo(products, r.products, s.channels);

    AddTo(d_beta, sums, s.channels);
    for (Index k = 0, at = set * s.groups; k < s.groups; k++, at++) {
      const Range group = s.group(k);
      const auto weighted = [&](const float* by_channel) {
        return SumOver(group,
                       [&](Index c, Index lanes) { return Load(gamma + c, lanes) * Load(by_channel + c, lanes); });
      };
      const float inverse = 1 / std::sqrt(found.variances[at] + s.epsilon);
      const float d_mean = by_statistics.means[at] - inverse * weighted(sums);
      const float d_variance = by_statistics.variances[at] - inverse * inverse * inverse * weighted(products) / 2;
      SetOver(group, d_gamma,
              [&](Index c, Index lanes) { return Load(d_gamma + c, lanes) + inverse * Load(products + c, lanes); });
      SetOver(group, r.scale, [&](Index c, Index lanes) { return inverse * Load(gamma + c, lanes); });
      SetOver(group, r.slope, [&](Index, Index) { return 2 * d_variance / count; });
      SetOver(group, r.shift, [&](Index, Index) { return d_mean / count; });
    }
    r.Repeat(r.scale), r.Repeat(r.slope), r.Repeat(r.shift);
    for (Index n = images.end(); n-- > images.first;) r.InputGradient(n, x, dz, s.counts(n), dx);
  }
}
