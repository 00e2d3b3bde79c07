#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/calls/weights.h"
#include "backend/cpu/convolutions/convolution.h"
#include "backend/execute/line_chain.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr int64_t kChannelsDim = calls::Convolution::kChannelsDim;
/// With fewer multiplications than twice this, none of a convolution's parts wakes a second thread.
constexpr int64_t kMultiplicationsOfAThread = 1 << 16;

bool is_own_convolution(const calls::Convolution& call) {
  const bool has_batch = call.input.dim() == call.weight.dim();
  return are_plain_floats({&call.input, &call.weight, call.bias, &call.output}) && has_batch &&
         call.steps.size() <= kSpatialDims && !is_convolution_for_aten(call.input.dtype, call.weight.sizes[1].is(1));
}

/// What forward and backward share.
struct PreparedImages {
  PreparedImages(const calls::Convolution& call, c10::IntArrayRef values)
      : input(&call.input, values),
        weight(&call.weight, values),
        output(&call.output, values),
        convolution(input.shape(), weight.shape(), output.shape(),
                    {call.steps, call.is_transposed, call.groups(sizes_in(values))}),
        threading(threading_of(
            threads_for(static_cast<int64_t>(call.multiplications(sizes_in(values))), kMultiplicationsOfAThread))) {}

  PreparedArray input, weight, output;
  Convolution convolution;
  Threading threading;
};

class PreparedConvolution final : public OwnCall, private LineByLine {
 public:
  PreparedConvolution(const calls::Convolution& call, PreparedImages images, c10::IntArrayRef values)
      : OwnCall("braid::convolution"),
        images_(std::move(images)),
        bias_(call.bias, values),
        weight_(call.weight, images_.weight.shape(),
                images_.convolution.is_one_product() ? std::optional(0) : std::nullopt) {
    threading = images_.threading;
  }

  LineByLine* line_by_line() override {
    return images_.convolution.can_run_lines(images_.input.shape(), images_.output.shape()) ? this : nullptr;
  }

 private:
  static auto applying(const Epilogue& epilogue) {
    return [&epilogue](Range pixels, Range channels) {
      epilogue.apply({pixels.first, pixels.count, channels.first, channels.count});
    };
  }

  PreparedWeight::InRun weight_in(const Frame& frame) const {
    const Array& output = images_.output.shape();
    return weight_.in(frame, output.numel() / output.sizes[kChannelsDim]);
  }

  bool compute(Frame& frame) override {
    const Array &input = images_.input.in(frame), &bias = bias_.in(frame), &output = images_.output.in(frame);
    const PreparedWeight::InRun weight = weight_in(frame);
    const Epilogue epilogue = images_.convolution.finishes_pixels_in_order() ? frame.take_epilogue() : Epilogue();
    images_.convolution.run(input, {weight.start, weight.in_use.packed}, bias, output, applying(epilogue));
    return true;
  }

  Shape shape() const override {
    const Images output(images_.output.shape());
    return {output.batch.size, output.space[1].size,
            output.space[2].size * output.channels.size * output.start.width()};
  }

  Lines lines_read(Lines written) const override {
    if (written.first == written.end) return {};
    const Range read = images_.convolution.lines_read({written.first, written.end - written.first});
    return {read.first, read.end()};
  }

  std::shared_ptr<const void> begin(Frame& frame) override {
    bias_.in(frame);
    PreparedWeight::InRun weight = weight_in(frame);
    weight_for_lines_ = {weight.start, weight.in_use.packed};
    ++stats().cpu_kernel_calls;
    return std::make_shared<c10::Storage>(std::move(weight.in_use.memory));
  }

  void run_lines(void* operand, void* result, int64_t image, Lines lines, const Epilogue& epilogue) const override {
    Images input(images_.input.shape()), output(images_.output.shape());
    input.start.data = static_cast<char*>(operand);
    output.start.data = static_cast<char*>(result);
    images_.convolution.run_lines(input, weight_for_lines_, bias_.shape(), output, image,
                                  {lines.first, lines.end - lines.first}, applying(epilogue));
  }

  PreparedImages images_;
  PreparedArray bias_;
  const PreparedWeight weight_;
  /// Since the last `begin`.
  Convolution::Weight weight_for_lines_;
};

class PreparedConvolutionGradients final : public OwnCall {
 public:
  PreparedConvolutionGradients(const calls::ConvolutionGradients& call, PreparedImages images, c10::IntArrayRef values)
      : OwnCall("braid::convolution_backward"),
        call_(call),
        images_(std::move(images)),
        of_input_(call.of_input, values),
        of_weight_(call.of_weight, values),
        of_bias_(call.of_bias, values) {
    threading = images_.threading;
  }

 private:
  bool compute(Frame& frame) override {
    const Array& incoming = images_.output.in(frame);
    if (call_.of_weight != nullptr)
      images_.convolution.find_weight_gradient(incoming, images_.input.in(frame), of_weight_.in(frame));
    if (call_.of_bias != nullptr) images_.convolution.find_bias_gradient(incoming, of_bias_.in(frame));
    // Last, since the next step reads it.
    if (call_.of_input != nullptr)
      images_.convolution.find_input_gradient(incoming, images_.weight.in(frame).start, of_input_.in(frame));
    return true;
  }

  const calls::ConvolutionGradients call_;
  PreparedImages images_;
  PreparedArray of_input_, of_weight_, of_bias_;
};

class OwnConvolutions final : public OwnKernels<calls::Convolution> {
 public:
  bool accepts(const calls::Convolution& call) const override { return is_own_convolution(call); }

  std::unique_ptr<PreparedCall> prepare(const calls::Convolution& call, c10::IntArrayRef values) const override {
    PreparedImages images(call, values);
    if (call.is_transposed && images.convolution.scatters_slowly()) return nullptr;
    return std::make_unique<PreparedConvolution>(call, std::move(images), values);
  }

  std::optional<int64_t> column_dim(const calls::Convolution& /*call*/) const override { return kChannelsDim; }

  bool may_go_line_by_line(const calls::Convolution& call) const override {
    const Syms& weight = call.weight.sizes;
    return call.steps.size() == 2 && (weight[1].is(1) || (weight[2].is(1) && weight[3].is(1)));
  }
};

class OwnConvolutionGradients final : public OwnKernels<calls::ConvolutionGradients> {
 public:
  bool accepts(const calls::ConvolutionGradients& call) const override {
    return is_own_convolution(call.forward) && are_plain_floats({call.of_input, call.of_weight, call.of_bias});
  }

  std::unique_ptr<PreparedCall> prepare(const calls::ConvolutionGradients& call,
                                        c10::IntArrayRef values) const override {
    PreparedImages images(call.forward, values);
    if (call.of_input != nullptr && !call.forward.is_transposed && images.convolution.scatters_slowly()) return nullptr;
    return std::make_unique<PreparedConvolutionGradients>(call, std::move(images), values);
  }
};

}  // namespace

void add_convolutions(Implementations& implementations) {
  implementations.add(std::make_shared<OwnConvolutions>());
  implementations.add(std::make_shared<OwnConvolutionGradients>());
}

}  // namespace braid
