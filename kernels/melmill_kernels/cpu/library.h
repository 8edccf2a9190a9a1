// All the native code. Each instruction set's source file sets LANES and includes this.
#pragma once

#include "delta.h"
#include "flac.h"
#include "measure.h"
#include "mel.h"
#include "opus.h"
#include "polyphase.h"
