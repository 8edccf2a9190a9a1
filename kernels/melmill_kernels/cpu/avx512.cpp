#define LANES 16
#include "library.h"
