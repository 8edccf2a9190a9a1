// Sums over samples and features, taken while they are still in cache.
#pragma once

#include <algorithm>

#include "simd.h"

// A sample is clipped from this magnitude up: the last step of 16-bit audio.
constexpr float FULL_SCALE = 32767.f / 32768;

// out: peak, sum of squares, clipped samples, zero samples. The sum is not finite if a sample isn't.
template <class T> static void levels(const T* samples, int64_t count, double* out) {
  constexpr float scale = sizeof(T) == 2 ? 1.f / 32768 : 1.f;
  constexpr int RUN = 1024;
  alignas(64) float run[RUN];
  std::fill(out, out + 4, 0.);
  for (int64_t at = 0; at < count; at += RUN) {
    int size = std::min<int64_t>(RUN, count - at), padded = (size + W - 1) / W * W;
    for (int i = 0; i < size; i++) run[i] = std::fabs(samples[at + i] * scale);
    std::fill(run + size, run + padded, 0.f);
    vec peak{}, squares{};
    ivec clipped{}, zeros{};
    for (int i = 0; i < padded; i += W) {
      vec x;
      memcpy(&x, run + i, sizeof x);
      peak = at_least(peak, x);
      squares += x * x;
      clipped -= x >= FULL_SCALE;
      zeros -= x == 0;
    }
    for (int l = 0; l < W; l++) {
      out[0] = std::max<double>(out[0], peak[l]);
      out[1] += squares[l], out[2] += clipped[l], out[3] += zeros[l];
    }
    out[3] -= padded - size;
  }
}

EXPORT void melmill_levels(const void* samples, int64_t count, int is_int16, double* out) {
  is_int16 ? levels((const int16_t*)samples, count, out) : levels((const float*)samples, count, out);
}

// Per row of `frames[row]` frames: each column's sum, its sum of squares, and the row's least value.
template <class T> static void moments(const T* values, const int64_t* frames, int64_t rows, int dim, double* out) {
  for (int64_t row = 0; row < rows; row++, out += 2 * dim + 1) {
    double *__restrict sums = out, *__restrict squares = out + dim;
    std::fill(out, out + 2 * dim, 0.);
    T least = 0;
    for (int64_t i = 0; i < frames[row] * dim; i++) least = std::min(least, values[i]);
    out[2 * dim] = least;
    int64_t left = frames[row];
    for (; left >= 4; left -= 4, values += 4 * dim)
      for (int m = 0; m < dim; m++) {
        double a = values[m], b = values[dim + m], c = values[2 * dim + m], d = values[3 * dim + m];
        sums[m] += (a + b) + (c + d);
        squares[m] += (a * a + b * b) + (c * c + d * d);
      }
    for (; left; left--, values += dim)
      for (int m = 0; m < dim; m++) sums[m] += values[m], squares[m] += (double)values[m] * values[m];
  }
}

EXPORT void melmill_moments(const void* values, int is_int16, const int64_t* frames, int64_t rows, int dim,
                            double* out) {
  is_int16 ? moments((const int16_t*)values, frames, rows, dim, out)
           : moments((const float*)values, frames, rows, dim, out);
}
