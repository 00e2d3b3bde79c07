#pragma once

#include <ATen/core/Generator.h>

namespace braid {

/// A braid generator wraps one of the backing device. Reading or setting its state first runs the pending draws.
at::Generator new_generator();
const at::Generator& default_generator();

/// The backing generator behind a braid one, or behind the default one if it is null.
const at::Generator& backing_generator(const c10::GeneratorImpl* generator);

}  // namespace braid
