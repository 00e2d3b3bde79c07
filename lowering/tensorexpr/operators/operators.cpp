#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {

const OperatorTable& operator_table() {
  static const OperatorTable& table = *[] {  // leaked: compile threads read it during exit
    auto* rows = new OperatorTable;
    add_pointwise_operators(*rows);
    add_reduction_operators(*rows);
    add_scan_operators(*rows);
    add_product_operators(*rows);
    add_normalization_operators(*rows);
    add_movement_operators(*rows);
    add_indexing_operators(*rows);
    add_loss_operators(*rows);
    return rows;
  }();
  return table;
}

}  // namespace braid::te
