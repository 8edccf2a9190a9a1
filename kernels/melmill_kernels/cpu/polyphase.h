// A filter that repeats itself every `before` samples in and `groups` * 16 samples out, as a resampler does.
//
// taps[group][j][lane] is the weight of input starts[group] + j in output 16 * group + lane, so an input is
// broadcast and no sum crosses lanes. Several periods run side by side, which shares the loads of the taps.
#pragma once

#include "simd.h"

// `periods` is a multiple of 8.
EXPORT void melmill_polyphase(const float* in, int64_t periods, int before, const float* taps, const int32_t* starts,
                              int groups, int span, float* out) {
  constexpr int VECTORS = 16 / W, ABREAST = 8 / VECTORS;
  for (int64_t period = 0; period < periods; period += ABREAST)
    for (int group = 0; group < groups; group++) {
      const float* first = in + period * before + starts[group];
      vec sums[ABREAST][VECTORS] = {};
      for (int j = 0; j < span; j++)
        for (int v = 0; v < VECTORS; v++) {
          vec weights;
          memcpy(&weights, taps + (group * span + j) * 16 + v * W, sizeof weights);
          for (int p = 0; p < ABREAST; p++) sums[p][v] += weights * first[p * before + j];
        }
      for (int p = 0; p < ABREAST; p++)
        for (int v = 0; v < VECTORS; v++) {
          vec sum = sums[p][v];
          memcpy(out + ((period + p) * groups + group) * 16 + v * W, &sum, sizeof sum);
        }
    }
}
