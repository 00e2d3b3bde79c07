#include "lowering/codegen/cpu/vector/tile_loops.h"

namespace braid::tiles {
namespace avx2 {
#include "lowering/codegen/cpu/vector/tile_loops.inc"
}

constinit const Loops kAvx2Loops = avx2::kLoops;

}  // namespace braid::tiles
