#include "backend/cpu/whole_ops/twister.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ceil_div.h>

#include "backend/cpu/products/processor.h"

namespace braid {

void draw_words(const at::Generator& generator, int64_t items, int64_t words_of_an_item, TakeWords take) {
  // So many states of the generator fit the first-level cache.
  constexpr int64_t kStatesAtOnce = 8;
  auto& source = *generator.get<at::CPUGeneratorImpl>();
  const std::lock_guard lock(source.mutex_);
  at::mt19937 engine = source.engine();
  at::mt19937_data_pod state = engine.data();

  std::array<uint32_t, kStatesAtOnce * kTwisterWords + 2 * kLineFloats> words{};
  std::ranges::copy(state.state_, words.begin());
  // The engine counts down to 1, at which it has no word left.
  int64_t used = kTwisterWords + 1 - state.left_;
  for (int64_t done = 0; done < items;) {
    const int64_t count = std::min(items - done, (kStatesAtOnce * kTwisterWords - used) / words_of_an_item);
    const int64_t last_state = at::round_up(used + words_of_an_item * count, kTwisterWords) - kTwisterWords;
    kernels().continue_twister(words.data(), last_state);
    take(&words[used], done, count);
    if (last_state > 0) std::copy_n(&words[last_state], kTwisterWords, words.begin());
    used += words_of_an_item * count - last_state;
    done += count;
  }
  std::copy_n(words.begin(), kTwisterWords, state.state_.begin());
  state.next_ = used;
  state.left_ = static_cast<int>(kTwisterWords + 1 - used);
  engine.set_data(state);
  source.set_engine(engine);
}

}  // namespace braid
