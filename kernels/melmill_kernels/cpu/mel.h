// The fused CPU kernel: samples in, features out, W frames at a time.
//
// Every array here holds vectors, and lane l of each belongs to frame l of the tile. Frames are
// transposed once on the way in and once on the way out; between the two, each step is the scalar
// formula, and a frame's numbers cannot depend on its neighbours. A tile of 8 frames of 512 points
// needs 16 KB for the FFT and 8 KB for the spectrum, so it stays in L1.
#pragma once

#include <algorithm>

#include "fft.h"

struct Band {
  int32_t first, length, offset;
};

// Mirrors `Plan` in kernel.py.
struct Plan {
  const float* window;
  const Twiddle* circle;
  const int32_t *radices, *positions;
  const Band* filter_bands;
  const float* filter_weights;
  const Band* cepstral_bands;  // null without cepstra
  const float* cepstral_weights;
  const float *gains, *offsets;  // null without a finish
  int32_t length, shift, fft_size, edge, remove_dc, power, log, bins, dim, energy, energy_first;
  int32_t finishes, needs_maximum, subtracts_maximum, subtracts_mean, divides, lost_degrees;
  float sample_scale, signal_preemphasis, dither, preemphasis, power_bias, log_bias, log_factor, floor, energy_floor;
  float dynamic_range, variance_bias, deviation_bias;
};

// Mirrors `SEGMENT` in kernel.py.
struct Segment {
  const void* samples;
  const float* moments;  // null if they are this segment's own
  int64_t count, origin, frames, kept, first_frame;
  int32_t is_int16;
  uint32_t seed;
  double ceiling;
};

enum { ZEROS, MIRROR, REFLECT };
enum { RAW_ENERGY = 1, WINDOWED_ENERGY };

static int64_t fold(int64_t at, int64_t count, int edge) {
  int64_t repeats_end = edge == MIRROR, period = std::max<int64_t>(1, 2 * (count - 1 + repeats_end));
  at = (at % period + period) % period;
  return at < count ? at : period - repeats_end - at;
}

// Copies `span` samples from `at`: scaled, emphasized, and continued past the signal's ends.
template <class T> static void stage(const Plan& p, const T* samples, int64_t count, int64_t at, int span, float* out) {
  const float scale = p.sample_scale * (sizeof(T) == 2 ? 1.f / 32768 : 1.f), emphasis = p.signal_preemphasis;
  int64_t from = std::clamp<int64_t>(1 - at, 0, span), to = std::clamp<int64_t>(count - at, from, span);
  auto anywhere = [&](int64_t place) -> float {
    if (p.edge == ZEROS && (place < 0 || place >= count)) return 0;
    place = fold(place, count, p.edge);
    return (samples[place] - (place && emphasis ? emphasis * samples[place - 1] : 0)) * scale;
  };
  for (int64_t i = 0; i < from; i++) out[i] = anywhere(at + i);
  if (emphasis)
    for (int64_t i = from; i < to; i++) out[i] = (samples[at + i] - emphasis * samples[at + i - 1]) * scale;
  else
    for (int64_t i = from; i < to; i++) out[i] = samples[at + i] * scale;
  for (int64_t i = to; i < span; i++) out[i] = anywhere(at + i);
}

INLINE uvec scramble(uvec x) {
  x = (x ^ (x >> 16)) * 0x7FEB352Du;
  x = (x ^ (x >> 15)) * 0x846CA68Bu;
  return x ^ (x >> 16);
}

// The noise of `noise` in reference.py.
static void add_dither(const Plan& p, uint32_t seed, uint32_t frame, vec* x) {
  uvec key;
  for (int l = 0; l < W; l++) key[l] = seed + (frame + l) * 0x9E3779B9u;
  key = scramble(key);
  for (int j = 0; j < p.length; j++) {
    uvec a = scramble(key + 2u * j), b = scramble(key + (2u * j + 1));
    uvec pairs = (a & 0xFF00FF) + (a >> 8 & 0xFF00FF) + (b & 0xFF00FF) + (b >> 8 & 0xFF00FF);
    ivec total = (ivec)((pairs & 0xFFFF) + (pairs >> 16)) - 1020;
    x[j] += __builtin_convertvector(total, vec) * (p.dither / 209.0215300f);
  }
}

template <class Term> INLINE vec total(int count, Term term) {
  vec sums[8] = {};
  int j = 0;
  for (; j + 8 <= count; j += 8)
    for (int i = 0; i < 8; i++) sums[i] += term(j + i);
  for (; j < count; j++) sums[0] += term(j);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// Removes the mean, pre-emphasizes, windows and pads, in place. Returns the energy, if asked for.
static vec condition(const Plan& p, vec* __restrict x) {
  const int length = p.length;
  vec mean{}, energy{};
  if (p.remove_dc) mean = total(length, [&](int j) { return x[j]; }) / (float)length;
  if (p.energy == RAW_ENERGY) energy = total(length, [&](int j) { return (x[j] - mean) * (x[j] - mean); });
  vec before = x[0] - mean, preemphasis = splat(p.preemphasis);
  const float* window = p.window;
#pragma GCC unroll 4
  for (int j = 0; j < length; j++) {
    vec now = x[j] - mean;
    x[j] = (now - preemphasis * before) * window[j];
    before = now;
  }
  if (p.energy == WINDOWED_ENERGY) energy = total(length, [&](int j) { return x[j] * x[j]; });
  memset(x + length, 0, (p.fft_size - length) * sizeof(vec));
  return energy;
}

// Four times the power of bins 0 to fft_size / 2; the filters' weights take the factor back.
static void spectrum(const Plan& p, vec* x, Complex* spare, vec* __restrict power) {
  Complex* z = reinterpret_cast<Complex*>(x);
  const int half = p.fft_size / 2;
  const int32_t* at = p.positions;
  const Twiddle* circle = p.circle;
  if (p.fft_size % 2) {
    for (int j = p.fft_size - 1; j >= 0; j--) z[j] = {x[j], vec{}};
    fft(z, p.fft_size, p.radices, circle, p.fft_size, spare);
    for (int k = 0; k <= half; k++) power[k] = 4.f * (z[at[k]].re * z[at[k]].re + z[at[k]].im * z[at[k]].im);
    return;
  }
  // Even samples went in as real parts and odd ones as imaginary parts: untangle bins k and half - k.
  fft(z, half, p.radices, circle, p.fft_size, spare);
  for (int k = 0; k <= half / 2; k++) {
    const Complex &a = z[at[k]], &b = z[at[k ? half - k : 0]];
    Complex even{a.re + b.re, a.im - b.im}, odd = Complex{a.im + b.im, b.re - a.re} * circle[k];
    Complex low = even + odd, high = even - odd;
    power[k] = low.re * low.re + low.im * low.im;
    power[half - k] = high.re * high.re + high.im * high.im;
  }
}

static void project(const Band* bands, const float* weights, int rows, const vec* in, vec* __restrict out) {
  for (int m = 0; m < rows; m++) {
    const float* w = weights + bands[m].offset;
    const vec* x = in + bands[m].first;
    vec even{}, odd{};
    int64_t j = 0, length = bands[m].length;
    for (; j + 2 <= length; j += 2) even += x[j] * w[j], odd += x[j + 1] * w[j + 1];
    if (j < length) even += x[j] * w[j];
    out[m] = even + odd;
  }
}

// Scratch memory for one call, and the steps that use it.
struct Tile {
  const Plan& p;
  const int span = (W - 1) * p.shift + p.length + 3, size = p.fft_size % 2 ? p.fft_size : p.fft_size / 2;
  Buffer<float> staged = allocate<float>(span), rows = allocate<float>(W * p.dim);
  Buffer<vec> x = allocate<vec>(2 * size + 3 + p.bins + 1), power = allocate<vec>(p.fft_size / 2 + 1 + p.bins);
  Buffer<Complex> spare = allocate<Complex>(size);
  uintptr_t next = 0;
  int lines_ahead = 0;

  bool allocated() const { return staged && rows && x && power && spare; }

  // Asks for a fifth of the next tile's samples. The processor does not foresee W strided reads, and would
  // stall on all the requests at once. An address past the end does no harm.
  void fetch_ahead() {
    for (int i = 0; i < lines_ahead; i++, next += 64) __builtin_prefetch((const void*)next, 0, 2);
  }

  void load(const Segment& s, int64_t frame, int frames) {
    int64_t at = s.origin + frame * p.shift;
    const float* samples = staged.get();
    int used = span - (W - frames) * p.shift;
    if (s.is_int16)
      stage(p, static_cast<const int16_t*>(s.samples), s.count, at, used, staged.get());
    else if (at < 0 || at + span > s.count || p.sample_scale != 1 || p.signal_preemphasis)
      stage(p, static_cast<const float*>(s.samples), s.count, at, used, staged.get());
    else
      samples = static_cast<const float*>(s.samples) + at;
    std::fill(&staged[used], &staged[span], 0.f);
    vec* to = x.get();
    for (int64_t j = 0, length = p.length, shift = p.shift; j < length; j += 4) load_columns(samples + j, shift, to + j);
    int bytes = s.is_int16 ? 2 : 4;
    next = (uintptr_t)s.samples + (at + span) * bytes;
    lines_ahead = W * p.shift * bytes / (64 * 5) + 1;
    if (p.dither) add_dither(p, s.seed, s.first_frame + frame, to);
  }

  // Leaves the features in x[0] to x[dim - 1].
  void transform() {
    fetch_ahead();
    vec energy = condition(p, x.get());
    fetch_ahead();
    spectrum(p, x.get(), spare.get(), power.get());
    fetch_ahead();
    const int points = p.fft_size / 2 + 1, bins = p.bins;
    const vec power_bias = splat(4 * p.power_bias);
    if (!p.power)
      for (int k = 0; k < points; k++) power[k] = square_root(power[k] + power_bias);
    vec* out = x.get() + (p.energy && p.energy_first);
    vec* mel = p.cepstral_bands ? &power[points] : out;
    project(p.filter_bands, p.filter_weights, bins, power.get(), mel);
    fetch_ahead();
    vec floor = splat(p.floor), bias = splat(p.log_bias), factor = splat(p.log_factor);
    if (p.log)
      for (int m = 0; m < bins; m++) mel[m] = natural_log(at_least(mel[m] + bias, floor)) * factor;
    if (p.cepstral_bands) project(p.cepstral_bands, p.cepstral_weights, p.dim - !!p.energy, mel, out);
    if (p.energy) x[p.energy_first ? 0 : p.dim - 1] = natural_log(at_least(energy, splat(p.energy_floor)));
    fetch_ahead();
  }

  void store(float* out, int frames) {
    const int64_t dim = p.dim;
    const vec* from = x.get();
    float* to = frames == W ? out : rows.get();
    int m = 0;
    for (; m + 4 <= dim; m += 4) store_columns(from + m, to + m, dim);
    for (; m < dim; m++)
      for (int l = 0; l < W; l++) to[l * dim + m] = from[m][l];
    if (frames < W) memcpy(out, to, frames * dim * sizeof(float));
  }

  // Returns the largest value, if the finish needs it.
  float run(const Segment& s, float* out) {
    float top = -INFINITY;
    for (int64_t frame = 0; frame < s.frames; frame += W) {
      int frames = std::min<int64_t>(W, s.frames - frame);
      load(s, frame, frames);
      transform();
      if (p.needs_maximum) {
        vec most = x[0];
        for (int m = 1; m < p.dim; m++) most = at_least(most, x[m]);
        for (int l = 0; l < frames; l++) top = std::max(top, most[l]);
      }
      store(out + frame * p.dim, frames);
    }
    return top;
  }
};

// Applies the finish to one segment's frames, in place.
struct Finisher {
  const Plan& p;
  Buffer<double> sums = allocate<double>(2 * p.dim);
  Buffer<float> centres = allocate<float>(p.dim), factors = allocate<float>(p.dim);

  bool allocated() const { return sums && centres && factors; }

  // Sums are taken about the first frame, so that a constant column has a variance of exactly 0.
  void measure(const float* values, int64_t frames) {
    const int dim = p.dim;
    double *__restrict sum = sums.get(), *__restrict squares = sum + dim;
    std::fill(sum, sum + 2 * dim, 0.);
    for (const float* row = values; row < values + frames * dim; row += dim)
      for (int m = 0; m < dim; m++) {
        double difference = row[m] - values[m];
        sum[m] += difference, squares[m] += difference * difference;
      }
    for (int m = 0; m < dim; m++) {
      double variance = (squares[m] - sum[m] * sum[m] / frames) / std::max<int64_t>(1, frames - p.lost_degrees);
      double divisor = std::sqrt(std::max(variance, 0.) + p.variance_bias) + p.deviation_bias;
      if (p.subtracts_mean) centres[m] = values[m] + sum[m] / frames;
      if (p.divides) factors[m] = divisor ? 1 / divisor : 0;
    }
  }

  void run(const Segment& s, float top, float* values) {
    const int dim = p.dim;
    if (!std::isnan(s.ceiling)) top = s.ceiling;
    for (int m = 0; m < dim; m++) {
      centres[m] = s.moments ? s.moments[m] : p.subtracts_maximum ? top : 0;
      factors[m] = s.moments ? s.moments[dim + m] : 1;
    }
    if (!s.moments && s.frames && (p.subtracts_mean || p.divides)) measure(values, s.frames);
    for (int m = 0; m < dim; m++) factors[m] *= p.gains[m];
    const float least = p.needs_maximum ? top - p.dynamic_range : -INFINITY;
    const float *__restrict centre = centres.get(), *__restrict factor = factors.get(), *__restrict offset = p.offsets;
    for (float* __restrict row = values; row < values + s.kept * dim; row += dim)
      for (int m = 0; m < dim; m++) row[m] = ((least > row[m] ? least : row[m]) - centre[m]) * factor[m] + offset[m];
  }
};

static void quantize(const float* values, int64_t count, float per_step, int16_t* out) {
  for (int64_t i = 0; i < count; i++) {
    // Adding 1.5 * 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits.
    float shifted = values[i] * per_step + 12582912.f;
    uint32_t bits;
    memcpy(&bits, &shifted, 4);
    out[i] = bits - (0x4B400000u - 32767) <= 2 * 32767 ? bits : 0x8000;
  }
}

// Writes every segment's frames end to end: float32 or, given a step, int16. Returns 0 if out of memory.
EXPORT int melmill_features(const Plan* plan, const Segment* segments, int64_t count, float step, char* out) {
  Tile tile{*plan};
  Finisher finisher{*plan};
  auto is_direct = [&](const Segment& s) { return !step && s.kept == s.frames; };
  int64_t longest = 0;
  for (int64_t i = 0; i < count; i++) longest = std::max(longest, is_direct(segments[i]) ? 0 : segments[i].frames);
  Buffer<float> exact = allocate<float>(longest * plan->dim);
  if (!tile.allocated() || !finisher.allocated() || !exact) return 0;
  for (const Segment* s = segments; s < segments + count; s++) {
    int64_t size = s->kept * plan->dim;
    float* values = is_direct(*s) ? reinterpret_cast<float*>(out) : exact.get();
    float top = tile.run(*s, values);
    if (plan->finishes) finisher.run(*s, top, values);
    if (step) quantize(values, size, 1 / step, reinterpret_cast<int16_t*>(out));
    else if (!is_direct(*s)) memcpy(out, values, size * sizeof(float));
    out += size * (step ? 2 : 4);
  }
  return 1;
}
