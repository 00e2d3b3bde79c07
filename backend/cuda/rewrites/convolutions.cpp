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

/// Whether ATen is sure to treat the image as channels-last.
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
  // Builtins with operands in mixed layouts are known to be right only on the CPU, so here only unary ones qualify.
  for (Operation& operation : graph.operations)
    operation.takes_channels_last = operation.takes_channels_last && operation.operands.size() == 1;
  move_channels_last(
      graph, [&](const Operation& operation) { return images_on_tensor_cores(operation, allows_tf32); }, costs);
}

bool has_planes(const View& image) { return image.strides[Convolution::kChannelsDim].hint() > 1; }

View new_image_with_channels_last(Procedure& procedure, const View& like) {
  const Sym bytes = product(like.sizes) * static_cast<int64_t>(c10::elementSize(like.dtype));
  View image{procedure.add_buffer(bytes), like.dtype, like.sizes, channels_last_strides(like.sizes), 0};
  if (image.sizes[0].is(1)) image.strides[0] = 0;
  return image;
}

te::Kernel copying_stage(const View& to, const View& from, int position) {
  ViewStage copy(to, position);
  return copy.storing(copy.load(from));
}

/// Removes the bias from the call, and returns it broadcast to the result. Assumes: it is the call's last operand.
View take_bias_out(CallStep& call, const Builtin& builtin) {
  View bias = call.operands.back().view;
  const Sym stride = bias.strides[0];
  bias.strides.assign(call.results[0].dim(), 0);
  bias.strides[Convolution::kChannelsDim] = stride;

  std::vector<Input> arguments = builtin.arguments();
  arguments[builtin.op().argument_for("bias").value()] = c10::IValue();
  call.routine = std::make_shared<Builtin>(builtin.op(), std::move(arguments));
  call.operands.pop_back();
  return bias;
}

/// Appends the call, with the stages before and after it. ATen works channels-last if the input is, and its own
/// transposing copies are several times slower than a kernel's.
void add_in_parts(Procedure& procedure, CallStep call, const Builtin& builtin, bool has_a_stage_to_fuse_with) {
  const Convolution convolution = Convolution::of(builtin.named(call)).value();
  const View input = convolution.input, output = convolution.output;
  const bool goes_to_cudnn = !may_be_depthwise(convolution) || has_channels_last(input);
  const bool moves_bias = convolution.bias != nullptr && goes_to_cudnn && has_a_stage_to_fuse_with;
  if (has_planes(input) && has_channels_last(output)) {
    const View& moved = calls::view_in(call.operands, convolution.input) =
        new_image_with_channels_last(procedure, input);
    procedure.steps.emplace_back(copying_stage(moved, input, call.position));
  } else if (has_planes(output) && has_channels_last(input)) {
    call.results[0] = new_image_with_channels_last(procedure, output);
  }
  std::optional<te::Kernel> last;
  if (moves_bias) {
    if (call.results[0].buffer == output.buffer)
      call.results[0].buffer = procedure.add_buffer(procedure.buffers[output.buffer].bytes);
    ViewStage sum(output, call.position);
    const te::Term unbiased = sum.load(call.results[0]);
    last = sum.storing(te::cast(unbiased + sum.load(take_bias_out(call, builtin)), output.dtype));
  } else if (call.results[0].buffer != output.buffer) {
    last = copying_stage(output, call.results[0], call.position);
  }
  procedure.steps.emplace_back(std::move(call));
  if (last) procedure.steps.emplace_back(std::move(*last));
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
    if (convolution && is_plain(*convolution)) {
      const bool has_a_stage_to_fuse_with = is_read_by_a_stage[convolution->output.buffer];
      add_in_parts(procedure, std::get<CallStep>(std::move(step)), *builtin, has_a_stage_to_fuse_with);
    } else {
      procedure.steps.push_back(std::move(step));
    }
  }
}

}  // namespace braid
