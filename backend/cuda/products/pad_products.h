#pragma once

#include <optional>

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

/// The fast kernels for tensor cores need adjacent runs of a multiple of 16 bytes, which a vocabulary of 50,257 is not.
namespace braid {

/// Of the result, and of the axis that is summed.
struct ProductSizes {
  Sym rows, depth, columns;
};

/// The sizes to pad `left @ right` to, if it is large enough to repay the copies. The answer is guarded either way.
std::optional<ProductSizes> padding_that_pays(const View& left, const View& right, const CostModel& costs);

/// Has each LibraryProduct for which that pays work on copies that are padded with zeros. The copies in and out are
/// ordinary stages, so they fuse with what makes the factors and what reads the result.
void pad_products(Procedure& procedure, const CostModel& costs);

}  // namespace braid
