// What every processor of the architecture has: SSE2 on x86-64, NEON on Arm.
#define LANES 4
#include "library.h"

// 2 for AVX-512, 1 for AVX2, else 0.
EXPORT int melmill_best_target() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return 0;
  return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
              __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"));
#else
  return 0;
#endif
}
