// Runs TorchScript archives on the braid device. Link Braid::braid.
//
//   braid::Module model = braid::load("model.pt");
//   at::Tensor logits = model.forward({images.to("braid")}).toTensor();

#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <utility>
#include <vector>

namespace braid {

/// A TorchScript module whose weights are on the braid device, and whose ops are recorded and fused. Copies share it.
class Module {
 public:
  /// Calls the method `forward`. Tensors among the inputs must be on the braid device, and so are the results.
  c10::IValue forward(std::vector<c10::IValue> inputs) const { return run_method("forward", std::move(inputs)); }

  /// Calls the named method. Throws a c10::Error if there is none, or if the inputs do not fit its signature.
  c10::IValue run_method(const std::string& name, std::vector<c10::IValue> inputs) const;

  /// `torch::jit::Module(module.object())` is the same module, with its parameters, attributes and submodules.
  const c10::intrusive_ptr<c10::ivalue::Object>& object() const { return object_; }

 private:
  friend Module load(const std::string& path);
  explicit Module(c10::intrusive_ptr<c10::ivalue::Object> object) : object_(std::move(object)) {}

  c10::intrusive_ptr<c10::ivalue::Object> object_;
};

/// Loads an archive written by Program::save or torch.jit.save. Throws c10::ValueError, with the cause, for a file that
/// is missing, truncated, of another kind or too new. An archive is code: load only those that you trust.
///
/// Unlike torch::jit::load followed by `to(device)`, this also moves the constants of a traced model, and the devices
/// that its code names.
Module load(const std::string& path);

}  // namespace braid
