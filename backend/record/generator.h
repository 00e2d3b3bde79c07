#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

namespace braid {

/// A braid generator wraps one of the backing device. Reading or setting its state first runs the pending draws.
at::Generator new_generator();
const at::Generator& default_generator();

/// The backing generator behind a braid one, or behind the default one if it is null.
const at::Generator& backing_generator(const c10::GeneratorImpl* generator);
/// The same for an op's argument, which may also be None or a generator of the backing device.
at::Generator backing_generator_in(const c10::IValue& argument);

constexpr const char* kDrawsAtTheCall = "it draws from a generator that Braid does not have to itself";
/// Whether random ops on it must run immediately, because other code can use or seed it without Braid's knowledge. Null
/// is the default generator.
bool draws_at_the_call(const c10::GeneratorImpl* generator);

}  // namespace braid
