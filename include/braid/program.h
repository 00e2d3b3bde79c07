// Runs a function's ops again without calling the function or recording them. Link Braid::braid.
//
//   const auto layer = [&](at::TensorList inputs) { return std::vector{inputs[0].mm(weight).relu()}; };
//   const braid::Program program = braid::trace(layer, {example});
//   at::Tensor result = program({batch})[0];
//
// Ordinary LibTorch code needs no header of Braid's: linking is enough to use torch::Device("braid").

#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace braid {

class CapturedProgram;

/// The ops of one run of a function, which it repeats on new inputs without recording them. Copies share one program,
/// and any thread may call it.
class Program {
 public:
  /// For Braid's own use. Call `trace` to get a program.
  explicit Program(std::shared_ptr<CapturedProgram> captured) : captured_(std::move(captured)) {}

  /// Returns what the function would for these inputs, and repeats its writes to them and to other tensors.
  /// Throws a c10::Error, with nothing changed, unless the inputs have the dtypes, sizes and strides that were traced.
  std::vector<at::Tensor> operator()(at::TensorList inputs) const;

  /// Writes a TorchScript archive, with the present values of the tensors that the program holds. LibTorch runs it
  /// without Braid: its `forward` takes one argument for each input, and returns the one output or a tuple. Throws a
  /// c10::Error for a program that an archive cannot hold, and leaves an earlier file at `path` whole.
  void save(const std::string& path) const;

 private:
  std::shared_ptr<CapturedProgram> captured_;
};

/// Runs `function` once, without autograd, and returns what it did on the braid device. The program holds the other
/// tensors that the function used, and sees later updates to them. If the function runs backward, each call updates
/// the leaves' gradients; those that the traced backward did not find must be reset before a call. Throws a c10::Error
/// at anything that cannot be repeated, such as a read of a value.
Program trace(const std::function<std::vector<at::Tensor>(at::TensorList)>& function, at::TensorList inputs);

}  // namespace braid
