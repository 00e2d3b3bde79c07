#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

namespace braid {

/// Gets the untempered words of `count` items, from number `first` on. It may read two vectors past them.
using TakeWords = c10::function_ref<void(const uint32_t* words, int64_t first, int64_t count)>;

/// Advances a CPU generator as that many single draws would, a vector at a time.
/// Assumes: the processor has Braid's kernels.
void draw_words(const at::Generator& generator, int64_t items, int64_t words_of_an_item, TakeWords take);

}  // namespace braid
