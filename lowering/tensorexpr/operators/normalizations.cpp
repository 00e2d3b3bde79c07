#include <c10/core/WrapDimMinimal.h>

#include "lowering/tensorexpr/operators/moments.h"
#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

Term sum(OpBuilder& op, Term x, const AxisList& axes) { return op.reduce(Op::ReduceSum, x, axes); }

AxisList softmax_axis(OpBuilder& op, size_t dim_argument) {
  const View& self = op.view(0);
  op.set_domain(self.sizes);
  return self.dim() == 0 ? AxisList() : AxisList{c10::maybe_wrap_dim(op.constant(dim_argument).toInt(), self.dim())};
}

template <bool kLog>
bool softmax(OpBuilder& op) {
  const AxisList axis = softmax_axis(op, 1);
  const Term x = op.input(0, op.result_dtype());
  const Term shifted = x - op.reduce(Op::ReduceMax, x, axis);
  const Term total = sum(op, exp(shifted), axis);
  op.output(0, kLog ? shifted - log(total) : exp(shifted) * (1 / total));
  return true;
}

template <bool kLog>
bool softmax_backward(OpBuilder& op) {
  const AxisList axis = softmax_axis(op, 2);
  const Term grad = op.input(0, op.result_dtype());
  const Term y = op.input(1, op.result_dtype());
  op.output(0, kLog ? grad - exp(y) * sum(op, grad, axis) : y * (grad - sum(op, grad * y, axis)));
  return true;
}

/// Sets the domain to a tensor's shape and returns as many of its last axes as `normalized_shape` has.
AxisList trailing_axes(OpBuilder& op, size_t tensor_argument, size_t shape_argument) {
  op.set_domain(op.view(tensor_argument).sizes);
  const AxisList all = op.all_axes();
  return {all.end() - op.constant(shape_argument).toIntList().size(), all.end()};
}

Term scaled(OpBuilder& op, Term x, size_t weight) { return op.has(weight) ? x * op.input(weight, x.type()) : x; }

/// The mean and the biased variance, in the type of x.
std::pair<Term, Term> mean_and_variance(OpBuilder& op, const View& source, Term x, const AxisList& axes) {
  const Moments found = moments(op, source, x, axes, Spread::OfNorms);
  return {widen(found.mean, x.type()), widen(found.variance(op.size(op.count(axes), found.mean.type())), x.type())};
}

bool layer_norm(OpBuilder& op) {
  const AxisList axes = trailing_axes(op, 0, 1);
  const Term x = op.load(op.view(0));
  const auto [mean, variance] = mean_and_variance(op, op.view(0), x, axes);
  const Term rstd = rsqrt(variance + op.input(4, x.type()));
  op.output(1, mean);
  op.output(2, rstd);
  const Term y = scaled(op, (x - mean) * rstd, 2);
  op.output(0, op.has(3) ? y + op.input(3, x.type()) : y);
  return true;
}

/// A gradient less its parts along the mean and along the normalised input, which normalising takes out.
Term through_normalization(OpBuilder& op, Term grad, Term normal, const AxisList& axes) {
  const Term share = 1 / op.size(op.count(axes), grad.type());
  const Term along_mean = sum(op, grad, axes) * share;
  return grad - along_mean - normal * (sum(op, grad * normal, axes) * share);
}

bool layer_norm_backward(OpBuilder& op) {
  const AxisList axes = trailing_axes(op, 1, 2);
  if (op.view(3).dim() != op.view(1).dim() || op.view(4).dim() != op.view(1).dim()) return false;
  const DType type = compute_type(op.view(1).dtype);
  const Term grad = op.input(0, type);
  const Term rstd = op.input(4, type);
  const Term normal = (op.input(1, type) - op.input(3, type)) * rstd;
  if (op.wants(0)) op.output(0, through_normalization(op, scaled(op, grad, 5), normal, axes) * rstd);
  if (op.wants(1)) op.output(1, sum(op, grad * normal, op.axes_except(axes)));
  if (op.wants(2)) op.output(2, sum(op, grad, op.axes_except(axes)));
  return true;
}

bool rms_norm(OpBuilder& op) {
  if (!op.has(3)) return false;
  const AxisList axes = trailing_axes(op, 0, 1);
  const Term x = op.load(op.view(0));
  const Term rstd = rsqrt(sum(op, x * x, axes) / op.size(op.count(axes), x.type()) + op.input(3, x.type()));
  op.output(1, rstd);
  op.output(0, scaled(op, x * rstd, 2));
  return true;
}

bool rms_norm_backward(OpBuilder& op) {
  const AxisList axes = trailing_axes(op, 1, 2);
  if (op.view(3).dim() != op.view(1).dim()) return false;
  const DType type = compute_type(op.view(1).dtype);
  const Term grad = op.input(0, type);
  const Term rstd = op.input(3, type);
  const Term normal = op.input(1, type) * rstd;
  if (op.wants(0)) {
    const Term g = scaled(op, grad, 4);
    op.output(0, (g - normal * (sum(op, g * normal, axes) / op.size(op.count(axes), type))) * rstd);
  }
  if (op.wants(1)) op.output(1, sum(op, grad * normal, op.axes_except(axes)));
  return true;
}

/// The per-channel tensors of batch norm.
struct Channels {
  Channels(OpBuilder& op, size_t input) : op(op), type(compute_type(op.view(input).dtype)) {
    op.set_domain(op.view(input).sizes);
    others = op.axes_except({1});
  }
  Term operator[](size_t argument) const { return widen(op.load(op.view(argument), {1}), type); }

  OpBuilder& op;
  DType type;
  AxisList others;
};

/// The mean in the type of x, and the biased variance. Where eager sums a batch in double, the variance may be wider
/// than x, and beyond its range.
std::pair<Term, Term> batch_statistics(OpBuilder& op, Term x, const AxisList& axes) {
  const Spread spread = op.numerics().sums_batches_in_double ? Spread::Any : Spread::OfNorms;
  const Moments found = moments(op, op.view(0), x, axes, spread);
  return {widen(found.mean, x.type()), found.variance(op.size(op.count(axes), found.mean.type()))};
}

bool batch_norm(OpBuilder& op) {
  const Channels channel(op, 0);
  const Term x = op.load(op.view(0));
  const Term count = op.size(op.count(channel.others), channel.type);
  const bool training = op.constant(5).toBool();
  const auto [mean, variance] = training ? batch_statistics(op, x, channel.others) : std::pair(channel[3], channel[4]);
  const Term padded = variance + op.input(7, variance.type());
  // Without an epsilon, training gives a flat channel a scale of zero.
  const Term invstd = widen(training ? select(eq(padded, 0), 0, rsqrt(padded)) : rsqrt(padded), channel.type);
  const auto blend = [&](size_t running, Term value) {
    const Term momentum = op.input(6, channel.type);
    if (training && op.has(running))
      op.store(op.view(running), momentum * value + (1 - momentum) * channel[running], {1});
  };
  blend(3, mean);
  blend(4, widen(variance, channel.type) * (count / (count - 1)));
  op.output(1, mean, {1});
  op.output(2, invstd, {1});
  const Term center = op.keep(mean, {1});
  const Term y = (x - center) * op.keep(op.has(1) ? invstd * channel[1] : invstd, {1});
  op.output(0, op.has(2) ? y + channel[2] : y);
  return true;
}

bool batch_norm_backward(OpBuilder& op) {
  const Channels channel(op, 1);
  const bool training = op.constant(7).toBool();
  const Term grad = op.input(0, channel.type);
  const Term invstd = training ? channel[6] : rsqrt(channel[4] + op.input(8, channel.type));
  const Term centered = op.input(1, channel.type) - channel[training ? 5 : 3];
  const Term total = sum(op, grad, channel.others);
  const Term projection = sum(op, grad * centered, channel.others) * invstd;
  op.output(1, projection, {1});
  op.output(2, total, {1});
  const Term count = op.size(op.count(channel.others), channel.type);
  Term through = grad;
  if (training) {
    const Term offset = op.keep(total / count, {1});
    through = grad - offset - centered * op.keep(projection * invstd / count, {1});
  }
  op.output(0, through * op.keep(op.has(2) ? invstd * channel[2] : invstd, {1}));
  return true;
}

/// Group norm's domain is the input's with the channels split into groups and their members.
struct Groups {
  Groups(OpBuilder& op, size_t input, size_t count_argument)
      : op(op), type(compute_type(op.view(input).dtype)), count(op.constant(count_argument).toInt()) {
    op.set_domain(split(op.view(input), 1).sizes);
    within = op.axes_except({0, 1});
    pixels = op.axes_except({0, 1, 2});
    goes_by_channel = op.costs().operators.doubles_are_cheap && type == DType::Float &&
                      !op.chooses_at_most(op.count(pixels), op.costs().operators.fewest_pixels_by_channel - 1);
  }
  View split(View view, int64_t dim) const {
    const Sym members = view.sizes[dim] / count;
    view.sizes[dim] = same(members, 1) ? 1 : members;
    view.sizes.insert(view.sizes.begin() + dim, count);
    view.strides.insert(view.strides.begin() + dim, view.strides[dim] * view.sizes[dim + 1]);
    return view;
  }
  Term each_element(size_t argument) const { return widen(op.load(split(op.view(argument), 1)), type); }
  Term each_group(size_t argument) const {
    const Term stored = widen(op.load(op.view(argument), {0, 1}), type);
    return goes_by_channel ? keep(stored) : stored;
  }
  Term each_channel(size_t argument) const { return widen(op.load(split(op.view(argument), 0), {1, 2}), type); }
  Term scaled(Term x, size_t weight) const { return op.has(weight) ? x * each_channel(weight) : x; }
  Term keep(Term of_group) const { return op.keep(of_group, goes_by_channel ? AxisList{0, 1, 2} : AxisList{0, 1}); }
  Term mean_of_members(Term x) const { return sum(op, x, {2}) / op.size(op.count({2}), x.type()); }

  std::pair<Term, Term> mean_and_variance_of(size_t argument) const {
    const View source = split(op.view(argument), 1);
    if (!goes_by_channel) return mean_and_variance(op, source, each_element(argument), within);
    const Moments found = moments(op, source, each_element(argument), pixels, Spread::OfNorms);
    const Term channel_mean = keep(found.mean);
    const Term channel_variance = keep(found.variance(op.size(op.count(pixels), found.mean.type())));
    const Term mean = mean_of_members(channel_mean);
    const Term distance = channel_mean - mean;
    return {widen(mean, type), widen(mean_of_members(channel_variance + distance * distance), type)};
  }

  Term through_normalizing(Term grad, Term normal) const {
    if (!goes_by_channel) return through_normalization(op, grad, normal, within);
    const auto mean_of = [&](Term x) {
      return keep(mean_of_members(sum(op, x, pixels)) / op.size(op.count(pixels), type));
    };
    const Term along_mean = mean_of(grad);
    return grad - along_mean - normal * mean_of(grad * normal);
  }

  void output(Term term) const {
    if (op.wants(0)) op.store(split(op.operation().results[0], 1), term, op.all_axes());
  }

  OpBuilder& op;
  DType type;
  int64_t count;
  AxisList within, pixels;
  /// With channels last, a group has too few channels to fill the lanes. If this is set, the large stages see only
  /// channels: sums go over the pixels first, and each channel gets a copy of its group's statistics.
  bool goes_by_channel;
};

bool group_norm(OpBuilder& op) {
  if (op.view(0).dim() < 2) return false;
  const Groups groups(op, 0, 6);
  const Term x = groups.each_element(0);
  const auto [mean, variance] = groups.mean_and_variance_of(0);
  const Term rstd = rsqrt(variance + op.input(7, x.type()));
  op.output(1, mean, {0, 1});
  op.output(2, rstd, {0, 1});
  const Term center = groups.keep(mean);
  const Term y = groups.scaled((x - center) * groups.keep(rstd), 1);
  groups.output(op.has(2) ? y + groups.each_channel(2) : y);
  return true;
}

bool group_norm_backward(OpBuilder& op) {
  if (op.view(1).dim() < 2 || op.view(0).dim() != op.view(1).dim() || op.view(2).dim() != 2) return false;
  const Groups groups(op, 1, 8);
  const Term grad = groups.each_element(0);
  const Term rstd = groups.each_group(3);
  const Term normal = (groups.each_element(1) - groups.each_group(2)) * rstd;
  if (op.wants(0)) groups.output(groups.through_normalizing(groups.scaled(grad, 4), normal) * rstd);
  for (const size_t result : {1, 2}) {
    if (!op.wants(result)) continue;
    op.store(groups.split(op.operation().results[result], 0),
             sum(op, result == 1 ? grad * normal : grad, op.axes_except({1, 2})), {1, 2});
  }
  return true;
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table.insert({
      {"_softmax", softmax<false>},
      {"_log_softmax", softmax<true>},
      {"_softmax_backward_data", softmax_backward<false>},
      {"_log_softmax_backward_data", softmax_backward<true>},
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward", layer_norm_backward},
      {"_fused_rms_norm", rms_norm},
      {"_fused_rms_norm_backward", rms_norm_backward},
      {"native_group_norm", group_norm},
      {"native_group_norm_backward", group_norm_backward},
      {"native_batch_norm", batch_norm},
      {"native_batch_norm_backward", batch_norm_backward},
  });
}

}  // namespace braid::te
