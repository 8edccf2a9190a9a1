// A libcuda.so.1 that prints what it is asked, to check how the launcher's arguments arrive.
#include <stdio.h>
#include <string.h>

static int depth;
static int ok() { return 0; }
static int version(int* out) { return *out = 13000, 0; }
static int device(int* out, int ordinal) { return *out = ordinal, 0; }
static int retain(long* out, int card) { return *out = 100 + card, 0; }
static int push(long context) { return depth += context == 103, 0; }
static int pop(long* out) { return depth--, 0; }
static int load(long* out, const char* image) { return *out = 7, memcmp(image, "\177ELF", 4) || depth != 1; }
static int function(long* out, long module, const char* name) { return *out = name[3], module != 7; }
static int attribute(long function, int which, int value) { return printf("%c %d %d\n", (int)function, which, value), 0; }

static int launch(long function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                  unsigned shared, long stream, long** arguments, void* extra) {
  printf("%c %u %u %u %ld %ld\n", (int)function, gx * gy * gz, bx * by * bz, shared, stream, arguments[0][0]);
  return extra || depth != 1;
}

int cuGetProcAddress_v2(const char* name, void** out, int wanted, unsigned long flags, int* found) {
  const struct {
    const char* name;
    void* address;
  } known[] = {{"cuInit", ok},           {"cuDriverGetVersion", version},      {"cuDeviceGet", device},
               {"cuCtxPushCurrent", push}, {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxPopCurrent", pop},
               {"cuModuleLoadData", load}, {"cuModuleGetFunction", function},    {"cuFuncSetAttribute", attribute},
               {"cuLaunchKernel", launch}};
  *out = NULL;
  for (unsigned i = 0; i < sizeof known / sizeof *known; i++)
    if (!strcmp(name, known[i].name)) *out = known[i].address;
  return 0;
}
