#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

namespace braid {

/// Calls `work` a second time if memory ran out while launchers held some. It must be safe to repeat, except for its
/// draws from `generator`, which are taken back first.
void retrying_out_of_memory(c10::function_ref<void()> work, const at::Generator* generator = nullptr);

/// For the allocator to call just before it raises. cuDNN would catch that error, and keep for good a slower algorithm
/// that needs less workspace. So in a first attempt this throws another, which only the function above catches.
void interrupt_first_attempt();

}  // namespace braid
