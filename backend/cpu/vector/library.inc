// The library is written to compile quickly, and generated kernels compile it with no warnings either.
#pragma GCC system_header
#include "lowering/codegen/cpu/vector/library.inc"
