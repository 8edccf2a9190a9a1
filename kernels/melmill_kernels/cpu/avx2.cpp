#define LANES 8
#include "library.h"
