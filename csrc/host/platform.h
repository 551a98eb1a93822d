// Where the hooks can be had. Elsewhere each file compiles to nothing, and the module says why.
#pragma once

#include <stdlib.h>  // defines __GLIBC__

#if defined(__linux__) && defined(__GLIBC__) && defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__)) \
    && !defined(LEAKCHECK_WITHOUT_HOOKS)
#define LEAKCHECK_HOOKS 1
#else
#define LEAKCHECK_HOOKS 0
#endif
