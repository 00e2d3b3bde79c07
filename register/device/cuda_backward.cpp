// PyTorch has one accelerator in a process, and a named PrivateUse1 device takes that place for good. Its autograd
// engine then finds no stream for a node on any other accelerator, and asserts. Nothing in its API changes that, so
// this turns the assert into a message.

#include <torch/csrc/autograd/engine.h>

#include "register/registrations.h"

namespace braid {
namespace {

using torch::autograd::Engine;
using torch::autograd::variable_list;

constexpr const char* kEngineAssert = "opt_ready_stream && opt_parent_stream";
constexpr const char* kCauseAndCure =
    "braid: backward() cannot pass through plain \"cuda\" tensors in a process that has loaded Braid. PyTorch allows "
    "one "
    "accelerator in a process, and \"braid\" has taken that place. Move these tensors to \"braid\" too, or run this "
    "code in a process that does not load Braid.";

/// The arguments of Engine::execute differ between torch releases, so they are deduced.
template <class Execute = decltype(&Engine::execute)>
class ExplainingEngine;

template <class... Arguments>
class ExplainingEngine<variable_list (Engine::*)(Arguments...)> final : public Engine {
 public:
  static Engine& instance() {
    static ExplainingEngine engine;
    return engine;
  }

  variable_list execute(Arguments... arguments) override {
    try {
      return Engine::execute(arguments...);
    } catch (const c10::Error& error) {
      TORCH_CHECK(error.msg().find(kEngineAssert) == std::string::npos, kCauseAndCure);
      throw;
    }
  }
};

}  // namespace

void explain_cuda_backward() {
  // Python has an engine of its own, which torch_braid/_patches/autograd_engine.py wraps with the same words.
  if (&Engine::get_default_engine() == &Engine::get_base_engine())
    torch::autograd::set_default_engine_stub(&ExplainingEngine<>::instance);
}

void define_cuda_backward_ops(torch::Library& library) {
  library.def("_cuda_backward_assert_and_message",
              [] { return std::tuple<std::string, std::string>(kEngineAssert, kCauseAndCure); });
}

}  // namespace braid
