// Enough of CUDA to run mel.cu, unchanged, on a CPU.
//
// Each thread of a block is a fiber. A warp runs as far as it can, to the next block barrier, before the
// next warp starts; a lane runs to the next shuffle before the next lane starts. That is the most skewed
// schedule that a GPU may choose, and odd blocks run it backwards. Shared memory starts as NaN in every
// block. So a missing barrier changes the numbers.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(8) float2 {
  float x, y;
};
struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx;
float2 shared_memory[227 * 128];

namespace emulator {

enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr int MAX_THREADS = 256, STACK = 256 << 10;

static struct Fiber {
  void* place[5];
  State state;
  float offered[2];
  unsigned shuffles;
} fibers[MAX_THREADS];
static void* scheduler[5];
static char stacks[MAX_THREADS][STACK];
static void (*kernel)(const void*);
static const void* arguments;

// Unlike swapcontext, these builtins make no system call.
__attribute__((noipa, no_sanitize_address)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noipa, no_sanitize_address)) static void hand_over(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static void wait(State state) {
  fibers[threadIdx.x].state = state;
  hand_over(fibers[threadIdx.x].place, scheduler);
}

static void thread() {
  for (;;) wait(DONE), kernel(arguments);
}

__attribute__((noipa, no_sanitize_address)) static void create(int t) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[t], 0, STACK};
  makecontext(&context, thread, 0);
  threadIdx.x = t;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// False if the threads part ways at a barrier or a shuffle, which hangs a GPU.
static bool run_block(int threads) {
  const int flip = blockIdx.x % 2 ? threads - 1 : 0;
  for (;;) {
    for (int warp = 0; warp < threads; warp += 32) do {
        for (int t = warp; t < warp + 32; t++) threadIdx.x = t ^ flip, hand_over(scheduler, fibers[t ^ flip].place);
        for (int t = warp; t < warp + 32; t++)
          if (fibers[t ^ flip].state != fibers[warp ^ flip].state) return false;
      } while (fibers[warp ^ flip].state == AT_WARP);
    for (int t = 0; t < threads; t++)
      if (fibers[t].state != fibers[0].state) return false;
    if (fibers[0].state == DONE) return true;
  }
}

static int launch(void (*function)(const void*), int blocks, int threads, size_t shared, const void* given) {
  if (blocks < 1 || threads > MAX_THREADS || threads < 32 || threads & (threads - 1) || shared > sizeof shared_memory)
    return 0;
  static int created = 0;
  while (created < threads) create(created++);
  kernel = function, arguments = given;
  ASAN_POISON_MEMORY_REGION(shared_memory, sizeof shared_memory);
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, shared);
  for (blockIdx.x = 0; blockIdx.x < (unsigned)blocks; blockIdx.x++) {
    memset((void*)shared_memory, 0xFF, shared);
    if (!run_block(threads)) return 0;
  }
  return 1;
}

}  // namespace emulator

static void __syncthreads() { emulator::wait(emulator::AT_BLOCK); }
static void __syncwarp() { emulator::wait(emulator::AT_WARP); }

// Two slots in turn, since a lane may offer its next value before its neighbour has taken this one.
static float __shfl_sync(unsigned, float value, int lane) {
  auto& self = emulator::fibers[threadIdx.x];
  unsigned slot = self.shuffles++ % 2;
  self.offered[slot] = value;
  __syncwarp();
  return emulator::fibers[threadIdx.x / 32 * 32 + lane].offered[slot];
}

static float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

template <class T> static T __ldg(const T* p) { return *p; }
static void atomicMax(int* p, int value) { *p = *p > value ? *p : value; }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

static unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
  return sum;
}

#define LAUNCHER(name)                                                                           \
  extern "C" int launch_##name(int blocks, int threads, int shared, const void* given) {         \
    return emulator::launch([](const void* a) { name(*(const Arguments*)a); }, blocks, threads, shared, given); \
  }
