#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "lowering/tensorexpr/operators/op_builder.h"

namespace braid::te {

/// Writes an op's stages. Returns false, with nothing lost, for a form that it leaves to the builtin.
using Decomposition = std::function<bool(OpBuilder&)>;
using OperatorTable = std::unordered_map<std::string, Decomposition>;

/// Keyed by overload, as in "add.Tensor".
const OperatorTable& operator_table();
/// For calls with a complex operand or result. They take no complex number as an argument.
const OperatorTable& complex_operator_table();

void add_pointwise_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_scan_operators(OperatorTable& table);
void add_product_operators(OperatorTable& table);
void add_normalization_operators(OperatorTable& table);
void add_movement_operators(OperatorTable& table);
void add_indexing_operators(OperatorTable& table);
void add_loss_operators(OperatorTable& table);

}  // namespace braid::te
