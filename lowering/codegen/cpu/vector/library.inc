// The vector library. It is the start of every generated source file, and the kernels of backend/cpu/vector/ include
// it too. It uses no C++ header, because parsing one would take longer than compiling the kernels.
//
// All that depends on the instruction set is in one header of primitives. portable.inc says what each must define.
#include <features.h>

#include "types.inc"
#if defined(__AVX512F__)
#include "avx512.inc"
#elif defined(__AVX2__)
#include "avx2.inc"
#else
#include "portable.inc"
#endif
#include "operators.inc"
#include "reductions.inc"
#include "scans.inc"
#include "memory.inc"
#include "math.inc"
#include "prologues.inc"
