#pragma once

#include "ops/shape_rules.h"

/// What the shape rules share. The dtypes of the layouts made here mean nothing, since a real run gives those.
namespace braid::shape {

/// The argument of that name, or None if the schema has none.
const c10::IValue& named(const c10::FunctionSchema& schema, Arguments arguments, const char* name);
/// Whether an optional tensor was given.
bool is_given(const c10::IValue& tensor);
/// Throws if an optional tensor was given with other sizes.
void check_sizes(const c10::IValue& tensor, c10::IntArrayRef sizes);
/// Throws if the conversion of a number to a dtype overflows, as a kernel's would.
void check_fits(const c10::Scalar& number, c10::ScalarType dtype);

Layout dense(c10::IntArrayRef sizes, c10::MemoryFormat format = c10::MemoryFormat::Contiguous);
/// What empty_like gives.
Layout like(const at::Tensor& tensor);
/// Dense, and channels-last if the tensor looks so.
Layout in_suggested_format(const at::Tensor& tensor);

}  // namespace braid::shape
