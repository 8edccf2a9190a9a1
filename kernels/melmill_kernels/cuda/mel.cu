// The fused CUDA kernel. A block takes TILE consecutive frames of one segment from samples to features.
//
// Shared memory holds two arrays, each with a row per frame:
//   work  [TILE][PITCH] float2   the windowed frame, then its FFT in place, then its mel energies
//   power [TILE][POINTS | 1]     the spectrum
// Both pitches are odd. So a warp meets no bank conflict when its lanes walk along one frame, as they do
// to read samples and write features coalesced, nor when each lane takes its own frame, as they do in the
// FFT and the filters, where neighbouring lanes then share twiddles, weights and loop bounds.
// Frames and spectra never reach global memory.
//
// source.py defines the names in capitals, so every size is a constant and butterflies live in registers.

constexpr int SIZE = FFT_SIZE % 2 ? FFT_SIZE : FFT_SIZE / 2;  // of the complex FFT
constexpr int POINTS = FFT_SIZE / 2 + 1;
constexpr int WORKERS = THREADS / TILE;  // threads to a frame
constexpr unsigned WARP = 0xffffffffu;
enum { ZEROS, MIRROR, REFLECT };
enum { RAW_ENERGY = 1, WINDOWED_ENERGY };

struct Band {
  int first, length, offset;
};

// Mirrors `SEGMENT` in kernel.py.
struct Segment {
  long long start, count, origin, frames, kept, first_frame, first_tile;
  long long unfinished_frame, out_frame;  // where its frames start in those two arrays
  long long has_moments;                  // of the whole signal, of which it is a part
  unsigned seed;
  int top;  // the largest log value so far, as `ordered` gives it
};

// Mirrors `Arguments` in kernel.py.
struct Arguments {
  const float* window;
  const float2* circle;
  const int* positions;
  const Band* filter_bands;
  const float* filter_weights;
  const Band* cepstral_bands;
  const float* cepstral_weights;
  const float* gains;
  const float* offsets;
  const void* samples;
  Segment* segments;
  float* moments;     // [segment][2][DIM]
  float* unfinished;  // it may be `out` itself
  float* out;
  short* quantized;  // null unless asked for
  long long frame_stride, column_stride;
  int num_segments, is_int16;
  float per_step;
};

extern __shared__ float2 shared_memory[];

#define DEVICE static __device__ __forceinline__

DEVICE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
DEVICE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
DEVICE float2 operator*(float2 a, float k) { return {a.x * k, a.y * k}; }
DEVICE float2 operator*(float2 a, float2 w) { return {a.x * w.x - a.y * w.y, a.x * w.y + a.y * w.x}; }
DEVICE float2 times_minus_i(float2 a) { return {a.y, -a.x}; }

// Flips a negative float's bits so that integers compare as the floats do. It is its own inverse.
DEVICE int ordered(int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

// Keeps a NaN in `x`.
DEVICE float at_least(float x, float floor) { return floor > x ? floor : x; }

// ---- The FFT

template <int R> struct Roots {
  float re[R], im[R];

  __device__ constexpr Roots() : re(), im() {
    for (int k = 0; k < R; k++) {
      double angle = -6.283185307179586 * k / R, term = 1, series[4] = {};
      for (int n = 0; n < 48; n++) series[n % 4] += term, term *= angle / (n + 1);
      re[k] = series[0] - series[2], im[k] = series[1] - series[3];
    }
  }
};

__device__ constexpr int first_factor(int n) {
  int factor = n > 4 && n % 4 == 0 ? 4 : 2;
  while (n % factor) factor++;
  return factor;
}

// A whole DFT in registers, in natural order.
template <int R> DEVICE void dft(float2 (&x)[R]) {
  constexpr int A = first_factor(R), B = R / A;
  constexpr Roots<R> roots;
  if constexpr (R == 2) {
    float2 sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (B == 1) {
    float2 sums[R / 2], differences[R / 2], first = x[0];
#pragma unroll
    for (int j = 0; j < R / 2; j++) {
      sums[j] = x[j + 1] + x[R - 1 - j], differences[j] = x[j + 1] - x[R - 1 - j];
      x[0] = x[0] + sums[j];
    }
#pragma unroll
    for (int k = 1; k <= R / 2; k++) {
      float2 even = first, odd = {0, 0};
#pragma unroll
      for (int j = 0; j < R / 2; j++) {
        even = even + sums[j] * roots.re[(j + 1) * k % R];
        odd = odd + differences[j] * roots.im[(j + 1) * k % R];
      }
      x[k] = even - times_minus_i(odd), x[R - k] = even + times_minus_i(odd);
    }
  } else {
    float2 rows[A][B];
#pragma unroll
    for (int b = 0; b < B; b++) {
      float2 column[A];
#pragma unroll
      for (int a = 0; a < A; a++) column[a] = x[a * B + b];
      dft<A>(column);
#pragma unroll
      for (int a = 0; a < A; a++)
        rows[a][b] = a * b == 0       ? column[a]
                     : 4 * a * b == R ? times_minus_i(column[a])
                                      : column[a] * float2{roots.re[a * b], roots.im[a * b]};
    }
#pragma unroll
    for (int a = 0; a < A; a++) {
      dft<B>(rows[a]);
#pragma unroll
      for (int b = 0; b < B; b++) x[a + A * b] = rows[a][b];
    }
  }
}

// Decimation in frequency, in place: a pass for each radix, over blocks that shrink by it.
template <int BLOCK> DEVICE void passes(float2*, int, const float2*) {}

template <int BLOCK, int R, int... LATER> DEVICE void passes(float2* z, int worker, const float2* circle) {
  constexpr int GAP = BLOCK / R;
#pragma unroll 1
  for (int i = worker; i < SIZE / R; i += WORKERS) {
    float2 x[R], *first = z + i / GAP * BLOCK + i % GAP;
#pragma unroll
    for (int r = 0; r < R; r++) x[r] = first[r * GAP];
    dft<R>(x);
#pragma unroll
    for (int r = 0; r < R; r++)
      first[r * GAP] = r && GAP > 1 ? x[r] * __ldg(circle + i % GAP * r * (FFT_SIZE / BLOCK)) : x[r];
  }
  __syncthreads();
  passes<GAP, LATER...>(z, worker, circle);
}

// The passes stop at blocks of REST, the part of SIZE whose primes are too large for registers.
DEVICE float2 bin(const Arguments& args, const float2* z, int k) {
  const float2* block = z + __ldg(args.positions + k % (SIZE / REST));
  if (REST == 1) return *block;
  float2 sum = {0, 0};
  for (int j = 0; j < REST;) {
    float2 run = {0, 0};  // short runs keep the rounding error near an FFT's
    for (int stop = j + 16 < REST ? j + 16 : REST; j < stop; j++)
      run = run + block[j] * __ldg(args.circle + j * (k / (SIZE / REST)) % REST * (FFT_SIZE / REST));
    sum = sum + run;
  }
  return sum;
}

DEVICE float strength(float2 c) {
  float power = c.x * c.x + c.y * c.y;
  return POWER ? power : sqrtf(POWER_BIAS != 0 ? power + POWER_BIAS : power);
}

DEVICE void spectrum(const Arguments& args, const float2* z, int worker, float* power) {
  if (FFT_SIZE % 2) {
    for (int k = worker; k < POINTS; k += WORKERS) power[k] = strength(bin(args, z, k));
    return;
  }
  // Even samples went in as real parts and odd ones as imaginary parts: untangle bins k and SIZE - k.
  for (int k = worker; k <= SIZE / 2; k += WORKERS) {
    float2 a = bin(args, z, k) * 0.5f, b = bin(args, z, k ? SIZE - k : 0) * 0.5f;
    float2 even = {a.x + b.x, a.y - b.y}, odd = float2{a.y + b.y, b.x - a.x} * __ldg(args.circle + k);
    power[k] = strength(even + odd);
    power[SIZE - k] = strength(even - odd);
  }
}

// ---- Frames

DEVICE float warp_sum(float x) {
#pragma unroll
  for (int lanes = 16; lanes; lanes /= 2) x += __shfl_xor_sync(WARP, x, lanes);
  return x;
}

DEVICE unsigned scramble(unsigned x) {
  x = (x ^ (x >> 16)) * 0x7FEB352Du;
  x = (x ^ (x >> 15)) * 0x846CA68Bu;
  return x ^ (x >> 16);
}

// The noise of `noise` in reference.py.
DEVICE float noise(unsigned key, int j) {
  unsigned total = __dp4a(scramble(key + 2 * j), 0x01010101u, __dp4a(scramble(key + 2 * j + 1), 0x01010101u, 0u));
  return ((int)total - 1020) * (DITHER / 209.0215300f);
}

DEVICE float stored_sample(const Arguments& args, long long at) {
  if (args.is_int16) return __ldg((const short*)args.samples + at) * (SAMPLE_SCALE / 32768);
  return __ldg((const float*)args.samples + at) * SAMPLE_SCALE;
}

DEVICE float sample(const Arguments& args, long long at, bool is_first) {
  float now = stored_sample(args, at);
  return SIGNAL_PREEMPHASIS == 0 || is_first ? now : now - SIGNAL_PREEMPHASIS * stored_sample(args, at - 1);
}

// One warp conditions and windows one frame into `row`. Returns the frame's energy, if asked for.
DEVICE float load_frame(const Arguments& args, const Segment& s, long long frame, int lane, float* row) {
  constexpr int EACH = (LENGTH + 31) / 32, UNROLL = EACH <= 40 ? EACH : 1;
  const long long begin = s.origin + frame * SHIFT, count = s.count;
  long long start = s.start + begin;
  const bool inside = begin > 0 && begin + LENGTH <= count;
  if (!inside) {
    // Rare, so a plain loop; each lane reads back only what it wrote.
    const long long repeats_end = EDGE == MIRROR, period = count + repeats_end > 1 ? 2 * (count - 1 + repeats_end) : 1;
#pragma unroll 1
    for (int j = lane; j < LENGTH; j += 32) {
      long long at = begin + j;
      if (EDGE != ZEROS) {
        at = (at % period + period) % period;
        if (at >= count) at = period - repeats_end - at;
      }
      row[j] = at >= 0 && at < count ? sample(args, s.start + at, at == 0) : 0;
    }
  }
  const unsigned key = scramble(s.seed + (unsigned)(s.first_frame + frame) * 0x9E3779B9u);
  float x[EACH], mean = 0, energy = 0, carried = 0;
#pragma unroll UNROLL
  for (int i = 0; i < EACH; i++) {
    int j = 32 * i + lane;
    x[i] = j >= LENGTH ? 0 : (inside ? sample(args, start + j, false) : row[j]) + (DITHER != 0 ? noise(key, j) : 0);
    mean += x[i];
  }
  mean = REMOVE_DC ? warp_sum(mean) / LENGTH : 0;
  if (FFT_SIZE % 2) __syncwarp();  // an odd FFT spreads the frame over other lanes' places
#pragma unroll UNROLL
  for (int i = 0; i < EACH; i++) {
    int j = 32 * i + lane;
    float now = x[i] - mean, value = now;
    if (PREEMPHASIS != 0) {
      // Lane 0 needs what lane 31 held a round earlier.
      float before = __shfl_sync(WARP, lane == 31 ? carried : now, (lane + 31) % 32);
      value -= PREEMPHASIS * (j ? before : now);
      carried = now;
    }
    if (j < LENGTH) {
      value *= __ldg(args.window + j);
      energy += ENERGY == RAW_ENERGY ? now * now : value * value;
      if (FFT_SIZE % 2) row[2 * j] = value, row[2 * j + 1] = 0;
      else row[j] = value;
    }
  }
  for (int j = LENGTH * (1 + FFT_SIZE % 2) + lane; j < 2 * SIZE; j += 32) row[j] = 0;
  return ENERGY ? warp_sum(energy) : 0;
}

// ---- Features

DEVICE float project(const Band* band, const float* weights, const float* in) {
  const int length = __ldg(&band->length);
  in += __ldg(&band->first), weights += __ldg(&band->offset);
  float sum = 0;
  for (int j = 0; j < length; j++) sum += in[j] * __ldg(weights + j);
  return sum;
}

struct Tile {
  Segment* segment;
  long long first;  // frame of the segment
  int frames;
};

DEVICE Tile this_tile(const Arguments& args) {
  int low = 0, high = args.num_segments;
  while (high - low > 1) {
    int middle = (low + high) / 2;
    if (args.segments[middle].first_tile <= blockIdx.x) low = middle;
    else high = middle;
  }
  Segment* s = args.segments + low;
  long long first = (blockIdx.x - s->first_tile) * TILE, left = s->frames - first;
  return {s, first, left < TILE ? (int)left : TILE};
}

// Calls visit(frame, column), with neighbouring lanes at neighbouring places of the output.
template <class Visit> DEVICE void each_value(const Arguments& args, const Tile& tile, Visit visit) {
  const bool by_rows = args.column_stride == 1;
  for (int i = threadIdx.x; i < TILE * DIM; i += THREADS) {
    int frame = by_rows ? i / DIM : i % TILE, column = by_rows ? i % DIM : i / TILE;
    if (frame < tile.frames) visit(frame, column);
  }
}

DEVICE long long place_of(const Arguments& args, long long frame, int column) {
  return frame * args.frame_stride + column * args.column_stride;
}

DEVICE void store(const Arguments& args, long long place, float value) {
  if (args.quantized) {
    float steps = rintf(value * args.per_step);
    args.quantized[place] = fabsf(steps) <= 32767 ? (short)steps : (short)-32768;
  } else {
    args.out[place] = value;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) features(const Arguments args) {
  float2* const work = shared_memory;
  float* const powers = (float*)(work + TILE * PITCH);
  float* const energies = powers + TILE * (POINTS | 1);
  const Tile tile = this_tile(args);
  const int lane = threadIdx.x % 32;

  // Spare rows of a last tile repeat its last frame, so that no later step needs to know of them.
  for (int f = threadIdx.x / 32; f < TILE; f += THREADS / 32) {
    long long frame = tile.first + (f < tile.frames ? f : tile.frames - 1);
    float energy = load_frame(args, *tile.segment, frame, lane, (float*)(work + f * PITCH));
    if (ENERGY && lane == 0) energies[f] = logf(at_least(energy, ENERGY_FLOOR));
  }
  __syncthreads();

  const int f = threadIdx.x % TILE, worker = threadIdx.x / TILE;
  float2* const z = work + f * PITCH;
  float* const power = powers + f * (POINTS | 1);
  passes<SIZE RADICES>(z, worker, args.circle);
  spectrum(args, z, worker, power);
  __syncthreads();

  float top = -3e38f;
  for (int m = worker; m < BINS; m += WORKERS) {
    float value = project(args.filter_bands + m, args.filter_weights, power);
    if (LOG) value = logf(at_least(LOG_BIAS != 0 ? value + LOG_BIAS : value, FLOOR)) * LOG_FACTOR;
    ((float*)z)[m] = value;
    top = fmaxf(top, value);
  }
  if (NEEDS_MAXIMUM) {
#pragma unroll
    for (int lanes = 16; lanes; lanes /= 2) top = fmaxf(top, __shfl_xor_sync(WARP, top, lanes));
    if (lane == 0) atomicMax(&tile.segment->top, ordered(__float_as_int(top)));
  }
  __syncthreads();

  const long long first = (FINISHES ? tile.segment->unfinished_frame : tile.segment->out_frame) + tile.first;
  each_value(args, tile, [&](int frame, int column) {
    const long long place = place_of(args, first + frame, column);
    const float* mel = (const float*)(work + frame * PITCH);
    const int m = column - (ENERGY && ENERGY_FIRST);
    float value = ENERGY && column == (ENERGY_FIRST ? 0 : DIM - 1) ? energies[frame]
                  : CEPSTRA ? project(args.cepstral_bands + m, args.cepstral_weights, mel)
                            : mel[m];
    if (FINISHES) args.unfinished[place] = value;
    else store(args, place, value);
  });
}

// A block takes the mean and deviation of 32 columns of one segment. It uses no atomics, as their order would
// change the last bits. Sums are taken about the first frame, so a constant column has a variance of exactly 0.
extern "C" __global__ void __launch_bounds__(THREADS) measure(const Arguments args) {
  constexpr int GROUPS = (DIM + 31) / 32;
  const int number = blockIdx.x / GROUPS, column = blockIdx.x % GROUPS * 32 + threadIdx.x % 32;
  const Segment& s = args.segments[number];
  if (s.has_moments || !s.frames) return;
  double* const partial = (double*)shared_memory;  // [2][THREADS]
  const float* values = args.unfinished + place_of(args, s.unfinished_frame, column < DIM ? column : 0);
  double sum = 0, squares = 0;
  for (long long frame = threadIdx.x / 32; frame < s.frames; frame += THREADS / 32) {
    double difference = values[frame * args.frame_stride] - values[0];
    sum += difference, squares += difference * difference;
  }
  partial[threadIdx.x] = sum, partial[THREADS + threadIdx.x] = squares;
  __syncthreads();
  if (threadIdx.x >= 32 || column >= DIM) return;
  for (int t = threadIdx.x + 32; t < THREADS; t += 32) sum += partial[t], squares += partial[THREADS + t];
  const double mean = sum * (1. / s.frames);
  const float variance = (float)(squares - sum * mean) / fmaxf(1, s.frames - LOST_DEGREES);
  const float divisor = sqrtf(at_least(variance, 0) + VARIANCE_BIAS) + DEVIATION_BIAS;
  float* const moments = args.moments + 2ll * number * DIM + column;
  moments[0] = SUBTRACTS_MEAN ? values[0] + mean : 0;
  moments[DIM] = !DIVIDES ? 1 : divisor != 0 ? 1 / divisor : 0;
}

// The finish needs each segment's maximum or moments, which are known only when `features` has ended.
extern "C" __global__ void __launch_bounds__(THREADS) finish(const Arguments args) {
  const Tile tile = this_tile(args);
  const Segment s = *tile.segment;
  const float top = __int_as_float(ordered(s.top));
  const float* const moments = args.moments + 2 * (tile.segment - args.segments) * DIM;
  each_value(args, tile, [&](int frame, int column) {
    if (tile.first + frame >= s.kept) return;
    float value = args.unfinished[place_of(args, s.unfinished_frame + tile.first + frame, column)];
    if (NEEDS_MAXIMUM) value = at_least(value, top - DYNAMIC_RANGE) - (SUBTRACTS_MAXIMUM ? top : 0);
    if (SUBTRACTS_MEAN || DIVIDES) value = (value - moments[column]) * moments[DIM + column];
    value = value * __ldg(args.gains + column) + __ldg(args.offsets + column);
    store(args, place_of(args, s.out_frame + tile.first + frame, column), value);
  });
}
