// Force-included in the sources that define the C API when they are compiled for the shared library. In the static
// library the API stays hidden, so that a plug-in that embeds it does not export it.
#pragma once

#pragma GCC visibility push(default)
#include "octavo/octavo.h"
#pragma GCC visibility pop
