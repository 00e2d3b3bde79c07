#include "lowering/options.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>
#include <c10/util/env.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <sstream>
#include <vector>

namespace braid {
namespace {

std::atomic<int8_t> chosen_device{0};
std::atomic<bool> is_choice_final{false};

std::string variable(const char* name, const std::string& fallback) {
  const std::string value = c10::utils::get_env(name).value_or("");
  return value.empty() ? fallback : value;
}

unsigned choose(const char* name, const std::string& value, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), value);
  TORCH_CHECK_VALUE(found != choices.end(), "braid: ", name, " is '", value,
                    "'; valid values: ", c10::Join(", ", choices));
  return found - choices.begin();
}

TargetKind read_target() {
  const std::string wanted = variable("BRAID_TARGET", "auto");
  choose("BRAID_TARGET", wanted, {"auto", "cpu", "cuda"});
  if (wanted == "cpu") return TargetKind::Cpu;
  const bool usable = BRAID_WITH_CUDA && at::detail::getCUDAHooks().hasCUDA();
  TORCH_CHECK(usable || wanted == "auto", "braid: BRAID_TARGET is 'cuda', but ",
              BRAID_WITH_CUDA ? "no CUDA driver or GPU was found" : "this Braid was built without CUDA");
  return usable ? TargetKind::Cuda : TargetKind::Cpu;
}

Options read_options() {
  Options result;
  result.target = read_target();
  result.compile = static_cast<CompileMode>(
      choose("BRAID_COMPILE", variable("BRAID_COMPILE", "background"), {"background", "sync", "off"}));
  result.codegen = variable("BRAID_CODEGEN", result.target == TargetKind::Cuda ? "cuda" : "cpu");
  result.check = choose("BRAID_CHECK", variable("BRAID_CHECK", "0"), {"0", "1"}) == 1;
  result.verify = choose("BRAID_VERIFY", variable("BRAID_VERIFY", "0"), {"0", "1"}) == 1;
  const std::string caches = variable("XDG_CACHE_HOME", variable("HOME", ".") + "/.cache");
  const std::string cache = variable("BRAID_CACHE_DIR", caches + "/braid");
  std::error_code error;
  result.cache_dir = std::filesystem::absolute(cache, error);
  if (error) result.cache_dir = cache;  // the working directory is gone, so the cache will be found unusable
  std::istringstream topics(variable("BRAID_DUMP", ""));
  for (std::string topic; std::getline(topics, topic, ',');) {
    result.dump_topics |=
        1U << choose("BRAID_DUMP", topic, {"graph", "passes", "schedule", "kernel", "fallback", "flush"});
  }
  return result;
}

}  // namespace

const Options& options() {
  static const Options& instance = *new Options(read_options());  // leaked: compile threads read it during exit
  return instance;
}

int8_t backing_device_index() { return chosen_device; }

void choose_backing_device(int8_t index) {
  TORCH_CHECK(!is_choice_final || index == chosen_device, "braid: this process already uses GPU ",
              static_cast<int>(chosen_device), "; call torch.braid.set_device before the first braid tensor is made");
  chosen_device = index;
}

void keep_backing_device() { is_choice_final.store(true, std::memory_order_relaxed); }

void dump(std::string_view title, std::string_view text) { std::cerr << c10::str("[braid] ", title, ": ", text, '\n'); }

}  // namespace braid
