#include "lowering/codegen/cpu/vector/tile_loops.h"

namespace braid::tiles {
namespace avx512 {
#include "lowering/codegen/cpu/vector/tile_loops.inc"
}

constinit const Loops kAvx512Loops = avx512::kLoops;

}  // namespace braid::tiles
