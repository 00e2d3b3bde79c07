#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

namespace braid {

/// Calls `work`, and if memory runs out while launchers hold some, frees that and calls it again. `work` must be safe
/// to repeat, except that the state of `generator` is restored first.
void retrying_out_of_memory(c10::function_ref<void()> work, const at::Generator* generator = nullptr);

/// For the allocator to call just before it raises. cuDNN would catch that error, and switch for good to a slower
/// algorithm that needs less workspace. So in a first attempt this throws a different exception, which only
/// `retrying_out_of_memory` catches.
void interrupt_first_attempt();

}  // namespace braid
