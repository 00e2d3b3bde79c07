# The ops that get a node class and an unboxed dispatcher kernel. Every other op uses the generic boxed node.
# scripts/generate_nodes.py reads this file; docs/extending.md explains the keys.
#
#   op        the functional ATen overload
#   in_place  its in-place overload, which lowers to the same node
#   foreach   _foreach_ overloads that apply it, or its in-place form, to each tensor of their lists
#   shape     meta (the structured kernel's own function, and the default), learned, or a rule of ops/shape_rules.h
#   probe     false if running the op on tiny tensors of ones could fail where the real call would not, or if it
#             draws random numbers, or writes in place and is not pointwise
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
  - {op: mse_loss, shape: pointwise_loss}
  - {op: mse_loss_backward, shape: contiguous}
  - {op: nll_loss_forward, probe: false}
  - {op: nll_loss_backward, probe: false}
  - {op: logsumexp, shape: reduction}
  - {op: max.dim, shape: reduction}
  - {op: min.dim, shape: reduction}
  - {op: argmax, shape: reduction}
  - {op: argmin, shape: reduction}
  # Normalizations
  - {op: native_group_norm, shape: group_norm, probe: false, roles: {N: Size, C: Size, HxW: Size}}
  - {op: native_group_norm_backward, shape: group_norm_backward, probe: false, roles: {N: Size, C: Size, HxW: Size}}
  - {op: _softmax}
  - {op: _log_softmax}
  - {op: _softmax_backward_data}
  - {op: _log_softmax_backward_data}
  - {op: native_layer_norm, shape: layer_norm}
  - {op: native_layer_norm_backward, shape: layer_norm_backward, probe: false}
  - {op: _fused_rms_norm, shape: rms_norm}
  - {op: _fused_rms_norm_backward, shape: rms_norm_backward, probe: false}
  - {op: native_batch_norm, shape: batch_norm, probe: false}
  - {op: native_batch_norm_backward, shape: batch_norm_backward, probe: false}

# Ops that run as builtins in all or most forms, declared so that new sizes need no flush.
builtin:
  # Matrix products
  - {op: mm}
  - {op: addmm}
  - {op: bmm}
  - {op: baddbmm}
  # Scatters
  - {op: index_add, in_place: index_add_, probe: false}
  - {op: index_put, in_place: index_put_, shape: index_put, probe: false}
  - {op: _index_put_impl, in_place: _index_put_impl_, shape: index_put, probe: false}
  - {op: index_copy, in_place: index_copy_, probe: false}
  - {op: scatter.src, in_place: scatter_.src, probe: false}
  - {op: scatter.value, in_place: scatter_.value, probe: false}
  - {op: scatter_add, in_place: scatter_add_, probe: false}
  - {op: scatter_reduce.two, in_place: scatter_reduce_.two, probe: false}
  - {op: embedding_dense_backward, shape: embedding_backward, probe: false, roles: {num_weights: Size}}
  # Sorts and scans
  - {op: topk, probe: false, roles: {k: Size}}
  - {op: sort.stable}
  - {op: cumsum, in_place: cumsum_}
  - {op: cumprod, in_place: cumprod_}
  # Distances between all pairs
  - {op: _cdist_forward, shape: cdist, probe: false, roles: {p: Setting}}
  - {op: _cdist_backward, shape: cdist_backward, probe: false, roles: {p: Setting}}
  # Convolutions. TorchScript's tracer writes _convolution.
  - {op: convolution, shape: convolution, probe: false, roles: {groups: Size}}
  - {op: _convolution, shape: convolution, probe: false, roles: {groups: Size}}
  - {op: convolution_backward, shape: convolution_backward, probe: false, roles: {bias_sizes: Size, groups: Size}}
  # Attention. The first two are the CPU's, and the others are CUDA's.
  - {op: _scaled_dot_product_flash_attention_for_cpu, shape: cpu_attention, probe: false, roles: &dropout {dropout_p: Setting}}
  - {op: _scaled_dot_product_flash_attention_for_cpu_backward, shape: cpu_attention_backward, probe: false, roles: *dropout}
  - {op: _scaled_dot_product_efficient_attention, shape: efficient_attention, probe: false, roles: *dropout}
  - {op: _scaled_dot_product_efficient_attention_backward, shape: efficient_attention_backward, probe: false, roles: *dropout}
  - {op: _scaled_dot_product_flash_attention, shape: flash_attention, probe: false, roles: *dropout}
  - op: _scaled_dot_product_flash_attention_backward
    shape: flash_attention_backward
    probe: false
    roles: {dropout_p: Setting, max_q: Size, max_k: Size}
  - {op: _scaled_dot_product_cudnn_attention, shape: cudnn_attention, probe: false, roles: *dropout}
  - op: _scaled_dot_product_cudnn_attention_backward
    shape: cudnn_attention_backward
    probe: false
    roles: {dropout_p: Setting, max_q: Size, max_k: Size}
  # Pooling. A window often follows the input's size, as in max_pool1d(x, x.size(2)).
  - {op: max_pool2d_with_indices, probe: false, roles: &window {kernel_size: Setting, stride: Setting}}
  - {op: max_pool2d_with_indices_backward, probe: false, roles: *window}
  - {op: max_pool3d_with_indices, shape: max_pool3d, probe: false, roles: *window}
  - {op: max_pool3d_with_indices_backward, shape: max_pool3d_backward, probe: false, roles: *window}
  - {op: avg_pool2d, probe: false, roles: *window}
  - {op: avg_pool2d_backward, probe: false, roles: *window}
  - {op: avg_pool3d, probe: false, roles: *window}
  - {op: avg_pool3d_backward, probe: false, roles: *window}
  - {op: adaptive_max_pool2d, probe: false, roles: {output_size: Size}}
  - {op: adaptive_max_pool2d_backward, probe: false}
  - {op: adaptive_max_pool3d, probe: false, roles: {output_size: Size}}
  - {op: adaptive_max_pool3d_backward, probe: false}
  - {op: _adaptive_avg_pool2d, shape: adaptive_avg_pool2d, probe: false, roles: {output_size: Size}}
  - {op: _adaptive_avg_pool2d_backward, shape: adaptive_avg_pool2d_backward, probe: false}
  - {op: _adaptive_avg_pool3d, shape: adaptive_avg_pool3d, probe: false, roles: {output_size: Size}}
  - {op: _adaptive_avg_pool3d_backward, shape: adaptive_avg_pool3d_backward, probe: false}
  # Upsampling
  - {op: upsample_nearest1d, probe: false, roles: {output_size: Size}}
  - {op: upsample_nearest1d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_nearest2d, probe: false, roles: {output_size: Size}}
  - {op: upsample_nearest2d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_nearest3d, probe: false, roles: {output_size: Size}}
  - {op: upsample_nearest3d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_linear1d, probe: false, roles: {output_size: Size}}
  - {op: upsample_linear1d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_bilinear2d, probe: false, roles: {output_size: Size}}
  - {op: upsample_bilinear2d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_bicubic2d, probe: false, roles: {output_size: Size}}
  - {op: upsample_bicubic2d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  - {op: upsample_trilinear3d, probe: false, roles: {output_size: Size}}
  - {op: upsample_trilinear3d_backward, probe: false, roles: {output_size: Size, input_size: Size}}
  # Factories
  - {op: arange, shape: arange, probe: false, roles: {end: Setting}}
  - {op: arange.start, shape: arange, probe: false, roles: {start: Setting, end: Setting}}
  - {op: arange.start_step, shape: arange, probe: false, roles: {start: Setting, end: Setting, step: Setting}}
  - {op: linspace, shape: linspace, probe: false, roles: {start: Setting, end: Setting, steps: Size}}
  - {op: eye, shape: eye, probe: false, roles: {n: Size}}
  - {op: eye.m, shape: eye, probe: false, roles: {n: Size, m: Size}}
  # Random numbers. randn, rand and randint fill an empty tensor in place.
  - {op: randperm, shape: randperm, probe: false, roles: {n: Size}}
  - {op: randperm.generator, shape: randperm, probe: false, roles: {n: Size}}
  - {op: normal_functional, in_place: normal_, shape: normal, probe: false, roles: {mean: Setting, std: Setting}}
  - {op: uniform, in_place: uniform_, shape: uniform, probe: false, roles: {from: Setting, to: Setting}}
  - {op: random.from, in_place: random_.from, shape: random_integers, probe: false, roles: {from: Setting, to: Setting}}
  - {op: exponential, in_place: exponential_, shape: exponential, probe: false, roles: {lambd: Setting}}
  - {op: bernoulli.p, in_place: bernoulli_.float, shape: bernoulli, probe: false, roles: {p: Setting}}
  - {op: native_dropout, shape: dropout, probe: false, roles: {p: Setting}}
