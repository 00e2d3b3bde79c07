#include <c10/util/StringUtil.h>

#include <map>
#include <mutex>

#include "lowering/codegen/codegen.h"

namespace braid {
namespace {

struct Registry {
  struct Entry {
    TargetKind target;
    std::function<std::unique_ptr<Codegen>()> make;
    std::unique_ptr<Codegen> instance;
  };
  /// A codegen that wraps another finds that one while it is made.
  std::recursive_mutex mutex;
  std::map<std::string, Entry> entries;
};

Registry& registry() {
  static Registry& instance = *new Registry;  // leaked: compile threads use codegens during exit
  return instance;
}

const TargetModel& model_of(TargetKind target) { return target == TargetKind::Cuda ? cuda_model() : cpu_model(); }

}  // namespace

bool register_codegen(const std::string& name, TargetKind target, std::function<std::unique_ptr<Codegen>()> make) {
  const std::lock_guard lock(registry().mutex);
  const bool is_new = registry().entries.try_emplace(name, Registry::Entry{target, std::move(make), nullptr}).second;
  TORCH_CHECK(is_new, "braid: a codegen named '", name, "' is already registered");
  return true;
}

size_t build_all_kernels() {
  std::vector<Codegen*> in_use;
  {
    const std::lock_guard lock(registry().mutex);
    for (const auto& [name, entry] : registry().entries) {
      if (entry.instance) in_use.push_back(entry.instance.get());
    }
  }
  size_t compiled = 0;
  for (Codegen* codegen : in_use) compiled += codegen->build_the_rest();
  return compiled;
}

Codegen& find_codegen(const std::string& name, TargetKind target) {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> known;
  for (auto& [entry_name, entry] : registry().entries) {
    if (entry.target != target) continue;
    known.push_back(entry_name);
    if (entry_name != name) continue;
    if (!entry.instance) {
      entry.instance = entry.make();
      entry.instance->registered_model_ = &model_of(target);
    }
    return *entry.instance;
  }
  TORCH_CHECK_VALUE(false, "braid: BRAID_CODEGEN is '", name, "'; valid values on the ", model_of(target).name,
                    " target: ", c10::Join(", ", known));
}

}  // namespace braid
