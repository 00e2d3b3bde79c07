# The ops that get a node class and an unboxed dispatcher kernel. Every other op uses the generic boxed node.
# scripts/generate_nodes.py reads this file; docs/extending.md explains the keys.
#
#   op        the functional ATen overload
#   in_place  its in-place overload, which lowers to the same node
#   foreach   _foreach_ overloads that apply it, or its in-place form, to each tensor of their lists
#   shape     meta (the structured kernel's own function, and the default), learned, or a rule of ops/shape_rules.h
#   probe     false if running the op on tiny tensors of ones could fail where the real call would not
#   roles     what a number in an argument means, where the default is wrong: see Role in ops/operator.h

# Nodes of the TorchScript graph that are no ATen op. lowering/torchscript/script_graph.h shows them in use.
non_native:
  # What a buffer holds before the graph runs.
  - func: storage(int buffer) -> Tensor
  - func: strided_read(Tensor storage, int[] view) -> Tensor
  # The storage after an in-place op has put its result there.
  - func: scatter_write(Tensor storage, Tensor value, int buffer) -> Tensor
  # The storage after the op with this result has written to it in some other way.
  - func: written_by(Tensor storage, Tensor result, int buffer) -> Tensor
  # What is bound at each run: see lowering/graph.h.
  - func: scalar_input(int index, ScalarType dtype, int form) -> Scalar
  - func: generator_input(int index) -> Generator
  - func: attribute_input(int op, int argument) -> Scalar

# Ops with a row in lowering/tensorexpr's operator table.
fusible:
  # Fills and copies
  - {op: zero, in_place: zero_, shape: like_self, foreach: [zero]}
  - {op: fill.Scalar, in_place: fill_.Scalar, shape: like_self}
  - {op: fill.Tensor, in_place: fill_.Tensor, shape: like_self}
  - {op: clone, shape: like_self}
  - {op: cat}
  - {op: flip, shape: like_self}
  - {op: triu, in_place: triu_, roles: {diagonal: Operand}}
  - {op: tril, in_place: tril_, roles: {diagonal: Operand}}
  # Look-ups
  - {op: index.Tensor, probe: false}
  - {op: gather, probe: false}
  - {op: embedding, shape: embedding, probe: false}
  - {op: index_select, shape: index_select, probe: false}
  # Arithmetic
  - {op: add.Tensor, in_place: add_.Tensor, foreach: [add.List, add.Tensor]}
  - {op: add.Scalar, in_place: add_.Scalar, shape: pointwise, foreach: [add.Scalar, add.ScalarList]}
  - {op: sub.Tensor, in_place: sub_.Tensor, foreach: [sub.List]}
  - {op: sub.Scalar, in_place: sub_.Scalar, shape: pointwise, foreach: [sub.Scalar, sub.ScalarList]}
  - {op: mul.Tensor, in_place: mul_.Tensor, foreach: [mul.List, mul.Tensor]}
  - {op: mul.Scalar, in_place: mul_.Scalar, shape: pointwise, foreach: [mul.Scalar, mul.ScalarList]}
  - {op: div.Tensor, in_place: div_.Tensor, foreach: [div.List, div.Tensor]}
  - {op: div.Scalar, in_place: div_.Scalar, shape: pointwise, foreach: [div.Scalar, div.ScalarList]}
  - {op: rsub.Tensor, shape: pointwise}
  - {op: rsub.Scalar, shape: pointwise}
  - {op: div.Tensor_mode, in_place: div_.Tensor_mode, roles: {other: Divisor}}
  - {op: floor_divide, in_place: floor_divide_.Tensor, shape: pointwise, roles: {other: Divisor}}
  - {op: remainder.Tensor, in_place: remainder_.Tensor, roles: {other: Divisor}}
  - {op: remainder.Scalar, in_place: remainder_.Scalar, shape: pointwise, roles: {other: Divisor}}
  - {op: fmod.Tensor, in_place: fmod_.Tensor, roles: {other: Divisor}}
  - {op: fmod.Scalar, in_place: fmod_.Scalar, shape: pointwise, roles: {other: Divisor}}
  - {op: addcmul, in_place: addcmul_, foreach: [addcmul.Scalar, addcmul.ScalarList]}
  - {op: addcdiv, in_place: addcdiv_, foreach: [addcdiv.Scalar, addcdiv.ScalarList]}
  - {op: lerp.Scalar, in_place: lerp_.Scalar, foreach: [lerp.Scalar, lerp.ScalarList]}
  - {op: lerp.Tensor, in_place: lerp_.Tensor, foreach: [lerp.List]}
  - {op: pow.Tensor_Scalar, in_place: pow_.Scalar, roles: {exponent: Exponent}}
  - {op: pow.Tensor_Tensor, in_place: pow_.Tensor}
  - {op: pow.Scalar}
  - {op: abs, in_place: abs_, shape: pointwise, foreach: [abs]}
  - {op: neg, in_place: neg_, foreach: [neg]}
  - {op: sign, in_place: sign_, foreach: [sign]}
  - {op: reciprocal, in_place: reciprocal_, foreach: [reciprocal]}
  - {op: sgn, in_place: sgn_}
  - {op: floor, in_place: floor_}
  - {op: ceil, in_place: ceil_}
  - {op: trunc, in_place: trunc_}
  - {op: round, in_place: round_}
  - {op: frac, in_place: frac_}
  - {op: copysign.Tensor, in_place: copysign_.Tensor}
  - {op: maximum}
  - {op: minimum}
  - {op: clamp, in_place: clamp_}
  - {op: clamp.Tensor, in_place: clamp_.Tensor}
  - {op: clamp_min, in_place: clamp_min_}
  - {op: clamp_max, in_place: clamp_max_}
  - {op: clamp_min.Tensor, in_place: clamp_min_.Tensor, shape: pointwise}
  - {op: clamp_max.Tensor, in_place: clamp_max_.Tensor, shape: pointwise}
  # Transcendentals
  - {op: sqrt, in_place: sqrt_, foreach: [sqrt]}
  - {op: rsqrt, in_place: rsqrt_}
  - {op: exp, in_place: exp_}
  - {op: exp2, in_place: exp2_}
  - {op: expm1, in_place: expm1_}
  - {op: log, in_place: log_}
  - {op: log2, in_place: log2_}
  - {op: log10, in_place: log10_}
  - {op: log1p, in_place: log1p_}
  - {op: sin, in_place: sin_}
  - {op: cos, in_place: cos_}
  - {op: tan, in_place: tan_}
  - {op: asin, in_place: asin_}
  - {op: acos, in_place: acos_}
  - {op: atan, in_place: atan_}
  - {op: atan2, in_place: atan2_}
  - {op: sinh, in_place: sinh_}
  - {op: cosh, in_place: cosh_}
  - {op: tanh, in_place: tanh_}
  - {op: erf, in_place: erf_}
  - {op: erfc, in_place: erfc_}
  # Comparisons and logic
  - {op: eq.Tensor, in_place: eq_.Tensor}
  - {op: eq.Scalar, in_place: eq_.Scalar}
  - {op: ne.Tensor, in_place: ne_.Tensor}
  - {op: ne.Scalar, in_place: ne_.Scalar}
  - {op: lt.Tensor, in_place: lt_.Tensor}
  - {op: lt.Scalar, in_place: lt_.Scalar}
  - {op: le.Tensor, in_place: le_.Tensor}
  - {op: le.Scalar, in_place: le_.Scalar}
  - {op: gt.Tensor, in_place: gt_.Tensor}
  - {op: gt.Scalar, in_place: gt_.Scalar}
  - {op: ge.Tensor, in_place: ge_.Tensor}
  - {op: ge.Scalar, in_place: ge_.Scalar}
  - {op: isposinf}
  - {op: isneginf}
  - {op: isnan, shape: pointwise}
  - {op: bitwise_and.Tensor, in_place: bitwise_and_.Tensor}
  - {op: logical_and, in_place: logical_and_, shape: pointwise}
  - {op: bitwise_or.Tensor, in_place: bitwise_or_.Tensor}
  - {op: logical_or, in_place: logical_or_, shape: pointwise}
  - {op: bitwise_xor.Tensor, in_place: bitwise_xor_.Tensor}
  - {op: logical_xor, in_place: logical_xor_, shape: pointwise}
  - {op: bitwise_not, in_place: bitwise_not_}
  - {op: logical_not, in_place: logical_not_, shape: pointwise}
  # Conditions
  - {op: where.self, shape: pointwise}
  - {op: masked_fill.Scalar, in_place: masked_fill_.Scalar, shape: contiguous}
  - {op: threshold, in_place: threshold_}
  - {op: threshold_backward}
  - {op: hardtanh, in_place: hardtanh_, shape: like_self}
  - {op: hardtanh_backward, shape: pointwise}
  # Activations
  - {op: relu, in_place: relu_, shape: pointwise}
  - {op: sigmoid, in_place: sigmoid_}
  - {op: gelu, in_place: gelu_}
  - {op: silu, in_place: silu_}
  - {op: mish, in_place: mish_}
  - {op: leaky_relu, in_place: leaky_relu_}
  - {op: elu, in_place: elu_}
  - {op: hardsigmoid, in_place: hardsigmoid_}
  - {op: softplus}
  - {op: hardswish, in_place: hardswish_, shape: pointwise}
  - {op: sigmoid_backward}
  - {op: tanh_backward}
  - {op: gelu_backward}
  - {op: silu_backward}
  - {op: leaky_relu_backward}
  - {op: elu_backward}
  - {op: softplus_backward}
  - {op: hardsigmoid_backward}
  - {op: mish_backward, shape: pointwise}
  - {op: hardswish_backward, shape: pointwise}
  - {op: native_dropout_backward, shape: pointwise}
  # Reductions and losses
  - {op: sum.dim_IntList, shape: reduction}
  - {op: mean.dim, shape: reduction}
  - {op: prod, shape: reduction}
  - {op: prod.dim_int, shape: reduction}
  - {op: max, shape: reduction}
  - {op: min, shape: reduction}
  - {op: amax, shape: reduction}
  - {op: amin, shape: reduction}
  - {op: any, shape: reduction}
  - {op: any.dim, shape: reduction}
  - {op: all, shape: reduction}
  - {op: all.dim, shape: reduction}
  - {op: var.correction, shape: reduction}
  - {op: std.correction, shape: reduction}
  - {op: var_mean.correction, shape: reduction}
  - {op: std_mean.correction, shape: reduction}
  - {op: linalg_vector_norm, shape: reduction, roles: {ord: Attribute}, foreach: [norm.Scalar]}
  - {op: mse_loss, shape: learned}
  - {op: mse_loss_backward, shape: learned}
  - {op: nll_loss_forward, probe: false}
  - {op: nll_loss_backward, probe: false}
  - {op: logsumexp, shape: reduction}
  - {op: max.dim, shape: reduction}
  - {op: min.dim, shape: reduction}
  - {op: argmax, shape: reduction}
  - {op: argmin, shape: reduction}
  # Normalizations
  - {op: native_group_norm, shape: learned, roles: {N: Size, C: Size, HxW: Size}}
  - {op: native_group_norm_backward, shape: learned, roles: {N: Size, C: Size, HxW: Size}}
  - {op: _softmax}
  - {op: _log_softmax}
  - {op: _softmax_backward_data}
  - {op: _log_softmax_backward_data}
  - {op: native_layer_norm, shape: layer_norm}
  - {op: native_layer_norm_backward, shape: layer_norm_backward, probe: false}
  - {op: _fused_rms_norm, shape: learned}
  - {op: _fused_rms_norm_backward, shape: learned}
  - {op: native_batch_norm, shape: learned}
  - {op: native_batch_norm_backward, shape: learned}

# Ops that run as builtins in all or most forms, declared so that new sizes need no flush.
builtin:
  - {op: mm}
  - {op: addmm}
  - {op: bmm}
  - {op: baddbmm}
  - {op: index_add, probe: false}
  - {op: _index_put_impl, in_place: _index_put_impl_, shape: index_put, probe: false}
