#pragma once

#include <optional>

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

/// Fast tensor core kernels need the contiguous dimension of each matrix to be a multiple of 16 bytes. Sizes such as a
/// vocabulary of 50,257 need padding for that.
namespace braid {

/// M, K and N of a GEMM.
struct ProductSizes {
  Sym rows, depth, columns;
};

/// The sizes to pad `left @ right` to, if it is large enough to repay the copies. The answer is guarded either way.
std::optional<ProductSizes> padding_that_pays(const View& left, const View& right, const CostModel& costs);

/// Runs each LibraryProduct that is worth padding on zero-padded copies. The copies in and out are ordinary stages, so
/// they fuse with the producers of the operands and the readers of the result.
void pad_products(Procedure& procedure, const CostModel& costs);

}  // namespace braid
