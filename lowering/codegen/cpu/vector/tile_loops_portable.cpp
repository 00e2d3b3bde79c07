#include "lowering/codegen/cpu/vector/tile_loops.h"

namespace braid::tiles {
namespace portable {
#include "lowering/codegen/cpu/vector/tile_loops.inc"
}

constinit const Loops kPortableLoops = portable::kLoops;

}  // namespace braid::tiles
