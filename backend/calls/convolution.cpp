#include "backend/calls/convolution.h"

namespace braid::calls {
namespace {

Convolution convolution_into(const View& output, const NamedArguments& arguments) {
  Convolution convolution{*arguments.view("input"),
                          *arguments.view("weight"),
                          arguments.view("bias"),
                          output,
                          {},
                          arguments.constant("transposed")->toBool()};
  for (int64_t dim = 0; dim < convolution.weight.dim() - 2; ++dim) {
    const auto along = [&](std::string_view role) {
      const c10::ArrayRef<c10::IValue> values = arguments.constant(role)->toListRef();
      return values[values.size() == 1 ? 0 : dim].toInt();  // one value stands for every dimension
    };
    convolution.steps.push_back({along("stride"), along("padding"), along("dilation")});
  }
  return convolution;
}

}  // namespace

std::optional<Convolution> Convolution::of(const NamedArguments& arguments) {
  if (arguments.kind() != Computes::Convolution || arguments.destination() == nullptr) return std::nullopt;
  return convolution_into(*arguments.destination(), arguments);
}

int64_t Convolution::groups(SizeOf size_of) const {
  return size_of((is_transposed ? output : input).sizes[kChannelsDim]) / size_of(weight.sizes[1]);
}

double Convolution::multiplications(SizeOf size_of) const {
  const auto filters = static_cast<double>(std::max<int64_t>(size_of(weight.sizes[0]), 1));
  return elements_in(is_transposed ? input : output, size_of) * elements_in(weight, size_of) / filters;
}

std::optional<ConvolutionGradients> ConvolutionGradients::of(const NamedArguments& arguments) {
  if (arguments.kind() != Computes::ConvolutionGradients) return std::nullopt;
  return ConvolutionGradients{convolution_into(*arguments.view("grad_output"), arguments), arguments.result(0),
                              arguments.result(1), arguments.result(2)};
}

double ConvolutionGradients::multiplications(SizeOf size_of) const {
  return forward.multiplications(size_of) * ((of_input != nullptr ? 1 : 0) + (of_weight != nullptr ? 1 : 0));
}

}  // namespace braid::calls
