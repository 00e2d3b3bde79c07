#include "backend/cuda/rewrites/convolutions.h"

#include "backend/execute/typed_call.h"
#include "lowering/passes/channels_last.h"
#include "lowering/passes/view_stage.h"

namespace braid {
namespace {

using calls::Convolution;

constexpr int64_t kImageDims = 4;

/// Dense, with the channels adjacent.
Syms channels_last_strides(const Syms& sizes) {
  Syms strides(sizes.size());
  Sym stride = sizes[Convolution::kChannelsDim];
  for (size_t d = sizes.size() - 1; d > Convolution::kChannelsDim; stride = stride * sizes[d--]) strides[d] = stride;
  strides[0] = stride;
  strides[Convolution::kChannelsDim] = 1;
  return strides;
}

/// Whether ATen is sure to take it for that.
bool has_channels_last(const View& image) {
  if (image.dim() != kImageDims) return false;
  const Syms wanted = channels_last_strides(image.sizes);
  for (int64_t d = 0; d < image.dim(); ++d) {
    if (image.sizes[d].is(1) ? d > 0 : !same(image.strides[d], wanted[d])) return false;
  }
  return true;
}

/// ATen has a kernel of its own for these in the default layout. It multiplies in full precision, and adds the bias
/// before it rounds.
bool may_be_depthwise(const Convolution& convolution) {
  return convolution.weight.sizes[1].is(1) && !convolution.input.sizes[Convolution::kChannelsDim].is(1);
}

bool is_plain(const Convolution& convolution) {
  const auto suits_a_kernel = [&](const View* view) {
    return view == nullptr || (view->dtype == convolution.output.dtype && !view->has_math_bits() && !view->empty());
  };
  return !convolution.is_transposed && convolution.input.dim() >= kImageDims &&
         c10::isFloatingType(convolution.output.dtype) && te::is_supported(convolution.output.dtype) &&
         std::ranges::all_of(std::array{&convolution.input, convolution.bias, &convolution.output}, suits_a_kernel);
}

ImageViews images_on_tensor_cores(const Operation& operation, bool allows_tf32) {
  const std::optional<Convolution> convolution = described_as<Convolution>(operation);
  if (!convolution || !is_plain(*convolution) || convolution->input.dim() != kImageDims) return {};
  const c10::ScalarType dtype = convolution->output.dtype;
  const bool is_half = dtype == c10::kHalf || dtype == c10::kBFloat16;
  const bool suits = may_be_depthwise(*convolution) ? is_half && convolution->bias == nullptr
                                                    : is_half || (dtype == c10::kFloat && allows_tf32);
  return suits ? ImageViews{&convolution->input, &convolution->output} : ImageViews();
}

void lay_out(Graph& graph, const CostModel& costs, bool allows_tf32) {
  // Builtins were checked with operands in different layouts on the CPU alone.
  for (Operation& operation : graph.operations)
    operation.takes_channels_last = operation.takes_channels_last && operation.operands.size() == 1;
  move_channels_last(
      graph, [&](const Operation& operation) { return images_on_tensor_cores(operation, allows_tf32); }, costs);
}

/// Or ATen would work in the input's layout, and the result would be transposed twice.
void transpose_input(Procedure& procedure, CallStep& call, const Convolution& convolution) {
  View& input = calls::view_in(call.operands, convolution.input);
  const Sym bytes = product(input.sizes) * static_cast<int64_t>(c10::elementSize(input.dtype));
  View moved{procedure.add_buffer(bytes), input.dtype, input.sizes, channels_last_strides(input.sizes), 0};
  if (moved.sizes[0].is(1)) moved.strides[0] = 0;
  ViewStage copy(moved, call.position);
  procedure.steps.emplace_back(copy.storing(copy.load(input)));
  input = std::move(moved);
}

/// Returns the stage that adds it. Assumes: the bias is the call's last operand.
te::Kernel take_bias_out(Procedure& procedure, CallStep& call, const Builtin& builtin) {
  const View result = call.results[0];
  View bias = call.operands.back().view;
  const Sym stride = bias.strides[0];
  bias.strides.assign(result.dim(), 0);
  bias.strides[Convolution::kChannelsDim] = stride;

  std::vector<Input> arguments = builtin.arguments();
  arguments[builtin.op().argument_for("bias").value()] = c10::IValue();
  call.routine = std::make_shared<Builtin>(builtin.op(), std::move(arguments));
  call.operands.pop_back();
  call.results[0].buffer = procedure.add_buffer(procedure.buffers[result.buffer].bytes);

  ViewStage sum(result, call.position);
  return sum.storing(te::cast(sum.load(call.results[0]) + sum.load(bias), result.dtype));
}

}  // namespace

void lay_out_for_half_precision(Graph& graph, const CostModel& costs) { lay_out(graph, costs, /*allows_tf32=*/false); }
void lay_out_for_tf32(Graph& graph, const CostModel& costs) { lay_out(graph, costs, /*allows_tf32=*/true); }

void take_convolutions_apart(Procedure& procedure, const CostModel& /*costs*/) {
  std::vector<bool> is_read_by_a_stage(procedure.buffers.size());
  for (const Step& step : procedure.steps) {
    if (!std::holds_alternative<te::Kernel>(step)) continue;
    for (const BufferUse& use : uses_of(step))
      is_read_by_a_stage[use.buffer] = is_read_by_a_stage[use.buffer] || !use.writes;
  }
  for (Step& step : std::exchange(procedure.steps, {})) {
    const std::shared_ptr<const Builtin> builtin = builtin_of(step);
    // `_convolution` has an argument of its own that switches cuDNN off.
    const std::optional<Convolution> convolution =
        builtin && builtin->name() == "aten::convolution" ? described_as<Convolution>(step) : std::nullopt;
    std::optional<te::Kernel> adding_bias;
    if (convolution && is_plain(*convolution)) {
      auto& call = std::get<CallStep>(step);
      const bool goes_to_cudnn = !may_be_depthwise(*convolution) || has_channels_last(convolution->input);
      const bool can_fuse_bias = convolution->bias != nullptr && is_read_by_a_stage[convolution->output.buffer];
      const bool has_planes = convolution->input.strides[Convolution::kChannelsDim].hint() > 1;
      if (has_planes && has_channels_last(convolution->output)) transpose_input(procedure, call, *convolution);
      if (can_fuse_bias && goes_to_cudnn) adding_bias = take_bias_out(procedure, call, *builtin);
    }
    procedure.steps.push_back(std::move(step));
    if (adding_bias) procedure.steps.emplace_back(std::move(*adding_bias));
  }
}

}  // namespace braid
