// Sums over samples and features, taken while they are still in cache.
#pragma once

#include <algorithm>

#include "mel.h"

// A sample is clipped from this magnitude up: the last step of 16-bit audio.
constexpr float FULL_SCALE = 32767.f / 32768;
// Neighbours within this share of the peak are a flat top, unless the peak is below LEAST_CLIPPED_PEAK.
constexpr float NEAR_THE_PEAK = 0.998f, LEAST_CLIPPED_PEAK = 0.05f;
// A block is quiet below this power, or below this share of the loudest block's.
constexpr float QUIET_POWER = 1e-6f, QUIET_SHARE = 1e-4f;
constexpr int BLOCK = 512, STRETCHES = 16;
// A band counts as heard down to this share of the power between 300 and 3,000 Hz, which is 40 dB less.
constexpr double HEARD_SHARE = 1e-4;

// Mirrors `Levels` in measure.py.
struct Levels {
  double peak, rms, clipped, flat_tops, quiet, top_frequency;
};

struct Block {
  float peak, variance, roughness;  // the last is the power of the differences between neighbours
};

INLINE float across(vec x) {
  float sum = 0;
  for (int l = 0; l < W; l++) sum += x[l];
  return sum;
}

// Adds to the sums in `out`.
template <class T> static Block measure_block(const T* samples, int size, Levels& out) {
  constexpr float scale = sizeof(T) == 2 ? 1.f / 32768 : 1.f;
  alignas(64) float run[BLOCK + W];
  const int padded = (size + W - 1) / W * W;
  for (int i = 0; i < size; i++) run[i] = samples[i] * scale;
  std::fill(run + size, run + padded + 1, 0.f);
  vec peak{}, sums{}, squares{}, steps{};
  ivec clipped{};
  for (int i = 0; i < padded; i += W) {
    vec x, next;
    memcpy(&x, run + i, sizeof x), memcpy(&next, run + i + 1, sizeof x);
    vec magnitude = (vec)((ivec)x & 0x7fffffff);
    peak = at_least(peak, magnitude);
    sums += x, squares += x * x, steps += (next - x) * (next - x);
    clipped -= magnitude >= FULL_SCALE;
  }
  float top = 0, mean = across(sums) / size, power = across(squares), last = run[size - 1];
  for (int l = 0; l < W; l++) top = std::max(top, peak[l]);
  out.peak = std::max<double>(out.peak, top), out.rms += power;
  out.clipped += across(__builtin_convertvector(clipped, vec));
  return {top, power / size - mean * mean, across(steps) - last * last};
}

template <class T> static int count_flat_tops(const T* samples, int64_t count, int64_t from, float least) {
  auto is_high = [&](int64_t i) { return i >= 0 && i < count && std::fabs((float)samples[i]) >= least; };
  int found = 0;
  for (int64_t i = from; i < from + BLOCK; i++) found += is_high(i) && (is_high(i - 1) || is_high(i + 1));
  return found;
}

// From the roughest block of each stretch of the audio, which in speech is a fricative.
template <class T>
static double top_frequency(const Plan& p, const T* samples, int64_t count, const Block* blocks, int rate) {
  constexpr int SIZE = 256, BANDS = SIZE / 8;
  const int64_t whole = count / BLOCK, stretches = std::clamp<int64_t>(whole, 1, STRETCHES);
  vec x[SIZE], power[SIZE / 2 + 1];
  double bands[BANDS] = {};
  for (int first = 0; first < stretches; first += W) {
    memset(x, 0, sizeof x);
    for (int lane = 0; lane < W && first + lane < stretches; lane++) {
      const Block *from = blocks + whole * (first + lane) / stretches, *to = blocks + whole * (first + lane + 1) / stretches;
      auto is_smoother = [](const Block& a, const Block& b) { return a.roughness < b.roughness; };
      int64_t at = (std::max_element(from, to, is_smoother) - blocks) * BLOCK + (whole ? (BLOCK - SIZE) / 2 : 0);
      for (int j = 0; j < SIZE; j++) x[j][lane] = samples[at + j];
    }
    condition(p, x);
    spectrum(p, x, nullptr, power);
    for (int b = 0; b < BANDS; b++) bands[b] += across(power[4 * b] + power[4 * b + 1] + power[4 * b + 2] + power[4 * b + 3]);
  }
  const double width = rate / 2. / BANDS;
  const int low = std::min<double>(300 / width, BANDS - 1), high = std::clamp<double>(3000 / width, low + 1, BANDS);
  double logs = 0;
  for (int b = low; b < high; b++) logs += std::log(bands[b] + 1e-30);
  const double least = std::max(std::exp(logs / (high - low)) * HEARD_SHARE, *std::max_element(bands, bands + BANDS) * 1e-7);
  int heard = BANDS;
  while (heard && !(bands[heard - 1] > least)) heard--;
  return heard * width;
}

template <class T> static int levels(const Plan& p, const T* samples, int64_t count, int rate, Levels& out) {
  const int64_t number = (count + BLOCK - 1) / BLOCK;
  Buffer<Block> blocks = allocate<Block>(number);
  if (!blocks) return 0;
  out = {};
  float loudest = 0;
  for (int64_t b = 0; b < number; b++) {
    blocks[b] = measure_block(samples + b * BLOCK, std::min<int64_t>(BLOCK, count - b * BLOCK), out);
    loudest = std::max(loudest, blocks[b].variance);
  }
  const float near = out.peak * NEAR_THE_PEAK;
  for (int64_t b = 0; b < number; b++) {
    if (blocks[b].variance < std::max(QUIET_POWER, loudest * QUIET_SHARE))
      out.quiet += std::min<int64_t>(BLOCK, count - b * BLOCK);
    if (out.peak >= LEAST_CLIPPED_PEAK && blocks[b].peak >= near)
      out.flat_tops += count_flat_tops(samples, count, b * BLOCK, near * (sizeof(T) == 2 ? 32768 : 1));
  }
  for (double* sum : {&out.rms, &out.clipped, &out.flat_tops, &out.quiet}) *sum /= std::max<int64_t>(1, count);
  out.rms = std::sqrt(out.rms);
  out.top_frequency = count < p.fft_size ? NAN : top_frequency(p, samples, count, blocks.get(), rate);
  return 1;
}

// `plan` is for an FFT of 256 points. Returns 0 if out of memory.
EXPORT int melmill_levels(const Plan* plan, const void* samples, int64_t count, int is_int16, int rate, Levels* out) {
  return is_int16 ? levels(*plan, (const int16_t*)samples, count, rate, *out)
                  : levels(*plan, (const float*)samples, count, rate, *out);
}

EXPORT void melmill_16_bits(const float* samples, int64_t count, int16_t* out) { quantize(samples, count, 32768, out); }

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
