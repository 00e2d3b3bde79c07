# The ops that get a node class and an unboxed dispatcher kernel, and facts about some of the others.
# scripts/generate_nodes.py and generate_facts.py read this file; docs/internals/extending.md shows how to add a row.
#
#   op        the functional ATen overload
#   in_place  its in-place overload, which lowers to the same node
#   foreach   _foreach_ overloads that apply it, or its in-place form, to each tensor of their lists
#   shape     meta (the structured kernel's own function, and the default), learned, or a rule of ops/shape_rules.h
#   probe     false if running the op on tiny tensors of ones could fail where the real call would not, or if it
#             draws random numbers, or writes in place and is not pointwise
#   roles     what a number in an argument means, where the default is wrong: see Role in ops/operator.h
#   channels_last  true if its builtin was checked with any of its tensors in that layout, so a plan may move them.
#             That holds for the calls whose numbers are all pinned.
#
# These keys hold for every overload of the names in the row. The rules are those of ops/value_rules.h, and
# ops/op_facts.h explains the rest.
#
#   checks    the rule for the values in its tensors that it refuses. A row without it says that ATen's kernel accepts
#             them all, as the pointwise tag does. On the CPU, an op with neither a row nor that tag runs at once.
#   range     the rule for the bounds on the integers that it gives
#   computes  what kind of heavy call it is. backend/calls/ describes each kind, and targets implement them.
#   names     the argument that has a role in that description, where the two names differ
#   traits    the flags of OpFacts that hold for it
#   at_once   why it can never be deferred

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
  - {op: zero, in_place: zero_, shape: like_self, foreach: [zero], range: zeros}
  - {op: fill.Scalar, in_place: fill_.Scalar, shape: like_self, range: assignment}
  - {op: fill.Tensor, in_place: fill_.Tensor, shape: like_self, range: assignment}
  - {op: clone, shape: like_self, range: selection}
  - {op: cat, range: selection}
  - {op: flip, shape: like_self, range: selection}
  - {op: triu, in_place: triu_, roles: {diagonal: Operand}}
  - {op: tril, in_place: tril_, roles: {diagonal: Operand}}
  # Look-ups
  - {op: index.Tensor, probe: false, checks: list_of_indices, range: selection, traits: [masks_set_sizes, takes_host_tensors]}
  - {op: gather, probe: false, checks: index_along_dim, range: selection}
  - {op: embedding, shape: embedding, probe: false, checks: rows_of_table, range: selection}
  - {op: index_select, shape: index_select, probe: false, checks: index_along_dim, range: selection}
  # Arithmetic
  - {op: add.Tensor, in_place: add_.Tensor, foreach: [add.List, add.Tensor], range: sum}
  - {op: add.Scalar, in_place: add_.Scalar, shape: pointwise, foreach: [add.Scalar, add.ScalarList]}
  - {op: sub.Tensor, in_place: sub_.Tensor, foreach: [sub.List], range: difference}
  - {op: sub.Scalar, in_place: sub_.Scalar, shape: pointwise, foreach: [sub.Scalar, sub.ScalarList]}
  - {op: mul.Tensor, in_place: mul_.Tensor, foreach: [mul.List, mul.Tensor, mul.Scalar, mul.ScalarList], range: product}
  # ATen makes mul_.Scalar of mul.out with the number first, which rounds it. Python's mul_ does not.
  - {op: mul.Scalar, shape: pointwise}
  - {op: div.Tensor, in_place: div_.Tensor, foreach: [div.List, div.Tensor]}
  - {op: div.Scalar, in_place: div_.Scalar, shape: pointwise, foreach: [div.Scalar, div.ScalarList]}
  - {op: rsub.Tensor, shape: pointwise}
  - {op: rsub.Scalar, shape: pointwise}
  - {op: div.Tensor_mode, in_place: div_.Tensor_mode, roles: {other: Divisor}, checks: divisor_if_rounding, range: quotient}
  - {op: floor_divide, in_place: floor_divide_.Tensor, shape: pointwise, roles: {other: Divisor}, checks: divisor, range: quotient}
  - {op: remainder.Tensor, in_place: remainder_.Tensor, roles: {other: Divisor}, checks: divisor, range: remainder}
  - {op: remainder.Scalar, in_place: remainder_.Scalar, shape: pointwise, roles: {other: Divisor}}
  - {op: fmod.Tensor, in_place: fmod_.Tensor, roles: {other: Divisor}, checks: divisor}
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
  - {op: maximum, range: maximum}
  - {op: minimum, range: minimum}
  - {op: clamp, in_place: clamp_, range: clamp}
  - {op: clamp.Tensor, in_place: clamp_.Tensor}
  - {op: clamp_min, in_place: clamp_min_, range: clamp}
  - {op: clamp_max, in_place: clamp_max_, range: clamp}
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
  - {op: bitwise_and.Tensor, in_place: bitwise_and_.Tensor, range: masked}
  - {op: logical_and, in_place: logical_and_, shape: pointwise}
  - {op: bitwise_or.Tensor, in_place: bitwise_or_.Tensor}
  - {op: logical_or, in_place: logical_or_, shape: pointwise}
  - {op: bitwise_xor.Tensor, in_place: bitwise_xor_.Tensor}
  - {op: logical_xor, in_place: logical_xor_, shape: pointwise}
  - {op: bitwise_not, in_place: bitwise_not_}
  - {op: bitwise_left_shift.Tensor, in_place: bitwise_left_shift_.Tensor}
  - {op: bitwise_right_shift.Tensor, in_place: bitwise_right_shift_.Tensor, range: shifted_right}
  - {op: logical_not, in_place: logical_not_, shape: pointwise}
  # Conditions
  - {op: where.self, shape: pointwise, range: selection}
  - {op: masked_fill.Scalar, in_place: masked_fill_.Scalar, shape: contiguous, checks: fill_value, range: selection}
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
  - {op: amax, shape: reduction, range: selection}
  - {op: amin, shape: reduction, range: selection}
  - {op: any, shape: reduction}
  - {op: any.dim, shape: reduction}
  - {op: all, shape: reduction}
  - {op: all.dim, shape: reduction}
  - {op: isin.Tensor_Tensor, traits: [builtin_may_wait]}
  - {op: var.correction, shape: reduction}
  - {op: std.correction, shape: reduction}
  - {op: var_mean.correction, shape: reduction}
  - {op: std_mean.correction, shape: reduction}
  - {op: linalg_vector_norm, shape: reduction, roles: {ord: Attribute}, foreach: [norm.Scalar]}
  - {op: mse_loss, shape: pointwise_loss}
  - {op: mse_loss_backward, shape: contiguous}
  - {op: nll_loss_forward, probe: false, checks: classes}
  - {op: nll_loss_backward, probe: false, checks: classes}
  - {op: logsumexp, shape: reduction}
  - {op: max.dim, shape: reduction, range: values_and_positions}
  - {op: min.dim, shape: reduction, range: values_and_positions}
  - {op: argmax, shape: reduction, range: positions}
  - {op: argmin, shape: reduction, range: positions}
  # Scans
  - {op: cumsum, in_place: cumsum_, traits: [is_rowwise]}
  - {op: cumprod, in_place: cumprod_, traits: [is_rowwise]}
  - {op: cummax, shape: scan, range: values_and_positions, traits: [is_rowwise]}
  - {op: cummin, shape: scan, range: values_and_positions, traits: [is_rowwise]}
  - {op: logcumsumexp, shape: scan, traits: [is_rowwise]}
  # Normalizations
  - {op: native_group_norm, shape: group_norm, probe: false, roles: {N: Size, C: Size, HxW: Size}}
  - {op: native_group_norm_backward, shape: group_norm_backward, probe: false, roles: {N: Size, C: Size, HxW: Size}}
  - {op: _softmax}
  - {op: _log_softmax}
  - {op: _softmax_backward_data}
  - {op: _log_softmax_backward_data}
  - {op: native_layer_norm, shape: layer_norm}
  - {op: native_layer_norm_backward, shape: layer_norm_backward, probe: false}
  - {op: _fused_rms_norm, shape: rms_norm, traits: [is_of_one_device]}
  - {op: _fused_rms_norm_backward, shape: rms_norm_backward, probe: false, traits: [is_of_one_device]}
  - {op: native_batch_norm, shape: batch_norm, probe: false, traits: [writes_running_statistics]}
  - {op: native_batch_norm_backward, shape: batch_norm_backward, probe: false}

# Ops that run as builtins in all or most forms, declared so that new sizes need no flush.
builtin:
  # Products
  - {op: mm, computes: Product, names: {left: self, right: mat2}, traits: &product [is_capturable, fills_out]}
  - {op: addmm, computes: Product, names: {bias: self, left: mat1, right: mat2}, traits: *product}
  - {op: bmm, computes: Product, names: {left: self, right: mat2}, traits: *product}
  - {op: baddbmm, computes: Product, names: {bias: self, left: batch1, right: batch2}, traits: *product}
  - {op: _weight_int4pack_mm_for_cpu, shape: int4_product, probe: false, computes: Int4Product}
  - {op: linalg_cross, probe: false}
  # Scatters. A CUDA graph cannot hold index_put, which waits for the device to check its indices when it accumulates.
  - op: index_add
    in_place: index_add_
    probe: false
    checks: index_along_dim
    computes: ScatterOfSlices
    traits: [is_capturable]
  - op: index_put
    in_place: index_put_
    shape: index_put
    probe: false
    checks: list_of_indices
    computes: ScatterByList
    names: {source: values}
    traits: [takes_host_tensors]
  - op: _index_put_impl
    in_place: _index_put_impl_
    shape: index_put
    probe: false
    checks: list_of_indices
    computes: ScatterByList
    names: {source: values}
    traits: [takes_host_tensors]
  - {op: index_copy, in_place: index_copy_, probe: false, checks: index_along_dim, traits: [is_capturable]}
  - op: scatter.src
    in_place: scatter_.src
    probe: false
    checks: index_along_dim
    range: selection
    traits: [is_capturable, is_rowwise]
  - {op: scatter.value, in_place: scatter_.value, probe: false, checks: index_along_dim, range: selection}
  - op: scatter_add
    in_place: scatter_add_
    probe: false
    checks: index_along_dim
    computes: ScatterOfElements
    names: {source: src}
    traits: [is_capturable, is_rowwise]
  - op: scatter_reduce.two
    in_place: scatter_reduce_.two
    probe: false
    checks: index_along_dim
    computes: ScatterOfElements
    names: {source: src}
    traits: [is_rowwise]
  - op: embedding_dense_backward
    shape: embedding_backward
    probe: false
    roles: {num_weights: Size}
    checks: rows_of_table
    computes: EmbeddingGradient
    names: {source: grad_output, index: indices}
    traits: [is_capturable]
  # Sorts and scans
  - op: topk
    probe: false
    roles: {k: Size}
    range: values_and_positions
    computes: Selection
    traits: [is_capturable, is_rowwise]
  - {op: sort.stable, range: values_and_positions, traits: [is_rowwise]}
  # Distances between all pairs
  - {op: _cdist_forward, shape: cdist, probe: false, roles: {p: Setting}, computes: Distances}
  - {op: _cdist_backward, shape: cdist_backward, probe: false, roles: {p: Setting}, computes: DistanceGradients}
  # Convolutions. TorchScript's tracer writes _convolution.
  - {op: convolution, shape: convolution, probe: false, roles: {groups: Size}, computes: Convolution, traits: [is_capturable]}
  - {op: _convolution, shape: convolution, probe: false, roles: {groups: Size}, computes: Convolution}
  - op: convolution_backward
    shape: convolution_backward
    probe: false
    roles: {bias_sizes: Size, groups: Size}
    computes: ConvolutionGradients
    traits: [is_capturable]
  # Attention. The first two are the CPU's, and the others are CUDA's.
  - op: _scaled_dot_product_flash_attention_for_cpu
    shape: cpu_attention
    probe: false
    roles: &dropout {dropout_p: Setting}
    computes: Attention
    traits: &attention [is_capturable, is_of_one_device]
  - op: _scaled_dot_product_flash_attention_for_cpu_backward
    shape: cpu_attention_backward
    probe: false
    roles: *dropout
    computes: AttentionGradients
    traits: *attention
  - op: _scaled_dot_product_efficient_attention
    shape: efficient_attention
    probe: false
    roles: *dropout
    computes: Attention
    names: &bias {attn_mask: attn_bias}
    traits: *attention
  - op: _scaled_dot_product_efficient_attention_backward
    shape: efficient_attention_backward
    probe: false
    roles: *dropout
    computes: AttentionGradients
    names: {attn_mask: attn_bias, grad_out: grad_out_}
    traits: [is_capturable, is_of_one_device, repeats_draws, reads_dropout_state_on_host]
  - op: _scaled_dot_product_flash_attention
    shape: flash_attention
    probe: false
    roles: *dropout
    computes: Attention
    traits: *attention
  - op: _scaled_dot_product_flash_attention_backward
    shape: flash_attention_backward
    probe: false
    roles: {dropout_p: Setting, max_q: Size, max_k: Size}
    computes: AttentionGradients
    traits: *attention
  - op: _scaled_dot_product_cudnn_attention
    shape: cudnn_attention
    probe: false
    roles: *dropout
    computes: Attention
    names: *bias
    traits: *attention
  - op: _scaled_dot_product_cudnn_attention_backward
    shape: cudnn_attention_backward
    probe: false
    roles: {dropout_p: Setting, max_q: Size, max_k: Size}
    computes: AttentionGradients
    names: *bias
    traits: [is_capturable, is_of_one_device, repeats_draws]
  # Pooling. A window often follows the input's size, as in max_pool1d(x, x.size(2)).
  - op: max_pool2d_with_indices
    probe: false
    roles: &window {kernel_size: Setting, stride: Setting}
    channels_last: true
    traits: [is_capturable, fills_out_by_windows]
  - op: max_pool2d_with_indices_backward
    probe: false
    roles: *window
    channels_last: true
    traits: [is_capturable, fills_out_by_windows]
  - {op: max_pool3d_with_indices, shape: max_pool3d, probe: false, roles: *window, channels_last: true}
  - {op: max_pool3d_with_indices_backward, shape: max_pool3d_backward, probe: false, roles: *window, channels_last: true}
  - {op: avg_pool2d, probe: false, roles: *window, channels_last: true, traits: [is_capturable, fills_out_by_windows]}
  - {op: avg_pool2d_backward, probe: false, roles: *window, channels_last: true, traits: [is_capturable]}
  - {op: avg_pool3d, probe: false, roles: *window, channels_last: true}
  - {op: avg_pool3d_backward, probe: false, roles: *window, channels_last: true}
  - {op: adaptive_max_pool2d, probe: false, roles: {output_size: Size}, channels_last: true}
  - {op: adaptive_max_pool2d_backward, probe: false, channels_last: true}
  - {op: adaptive_max_pool3d, probe: false, roles: {output_size: Size}, channels_last: true}
  - {op: adaptive_max_pool3d_backward, probe: false}  # it reads its indices as if they were contiguous
  - op: _adaptive_avg_pool2d
    shape: adaptive_avg_pool2d
    probe: false
    roles: {output_size: Size}
    channels_last: true
    traits: [is_capturable]
  - op: _adaptive_avg_pool2d_backward
    shape: adaptive_avg_pool2d_backward
    probe: false
    channels_last: true
    traits: [is_capturable]
  - {op: _adaptive_avg_pool3d, shape: adaptive_avg_pool3d, probe: false, roles: {output_size: Size}, channels_last: true}
  - {op: _adaptive_avg_pool3d_backward, shape: adaptive_avg_pool3d_backward, probe: false, channels_last: true}
  # Upsampling
  - op: upsample_nearest1d
    probe: false
    channels_last: true
    roles: &line {output_size: Size, scales: Scale}
  - op: upsample_nearest1d_backward
    probe: false
    channels_last: true
    roles: &line_gradient {output_size: Size, input_size: Size, scales: Scale}
  - op: upsample_nearest2d
    probe: false
    channels_last: true
    roles: &image {output_size: Size, scales_h: Scale, scales_w: Scale}
    traits: [is_capturable, fills_out_by_windows]
  - op: upsample_nearest2d_backward
    probe: false
    channels_last: true
    roles: &image_gradient {output_size: Size, input_size: Size, scales_h: Scale, scales_w: Scale}
    traits: [is_capturable]
  - op: upsample_nearest3d
    probe: false
    channels_last: true
    roles: &volume {output_size: Size, scales_d: Scale, scales_h: Scale, scales_w: Scale}
  - op: upsample_nearest3d_backward
    probe: false
    channels_last: true
    roles: &volume_gradient {output_size: Size, input_size: Size, scales_d: Scale, scales_h: Scale, scales_w: Scale}
  - {op: upsample_linear1d, probe: false, channels_last: true, roles: *line}
  - {op: upsample_linear1d_backward, probe: false, channels_last: true, roles: *line_gradient}
  - {op: upsample_bilinear2d, probe: false, channels_last: true, roles: *image, traits: [is_capturable, fills_out_by_windows]}
  - {op: upsample_bilinear2d_backward, probe: false, channels_last: true, roles: *image_gradient}
  - {op: upsample_bicubic2d, probe: false, channels_last: true, roles: *image}
  - {op: upsample_bicubic2d_backward, probe: false, channels_last: true, roles: *image_gradient}
  - {op: upsample_trilinear3d, probe: false, channels_last: true, roles: *volume}
  - {op: upsample_trilinear3d_backward, probe: false, channels_last: true, roles: *volume_gradient}
  # Pads
  - {op: reflection_pad1d, probe: false}
  - {op: reflection_pad1d_backward, probe: false}
  - {op: reflection_pad2d, shape: reflection_pad2d, probe: false, traits: [is_capturable]}
  - {op: reflection_pad2d_backward, shape: reflection_pad2d_backward, probe: false}
  - {op: replication_pad1d, probe: false}
  - {op: replication_pad2d, probe: false}
  # Losses, gates and complex numbers
  - {op: smooth_l1_loss, shape: pointwise_loss, roles: {beta: Attribute}}
  - {op: smooth_l1_loss_backward, shape: contiguous, roles: {beta: Attribute}}
  - {op: huber_loss, shape: pointwise_loss, roles: {delta: Attribute}}
  - {op: huber_loss_backward, shape: contiguous, roles: {delta: Attribute}}
  - {op: glu, probe: false}
  - {op: polar, shape: pointwise}
  - {op: complex, shape: pointwise}
  - {op: angle, shape: angle}
  # Fourier transforms
  - {op: _fft_c2c, shape: complex_transform, probe: false}
  - {op: _fft_r2c, shape: transform_from_real, probe: false}
  - {op: _fft_c2r, shape: transform_to_real, probe: false, roles: {last_dim_size: Size}}
  # Factories
  - {op: arange, shape: arange, probe: false, roles: {end: Setting}, range: sequence, traits: [is_capturable]}
  - {op: arange.start, shape: arange, probe: false, roles: {start: Setting, end: Setting}}
  - {op: arange.start_step, shape: arange, probe: false, roles: {start: Setting, end: Setting, step: Setting}}
  - {op: linspace, shape: linspace, probe: false, roles: {start: Setting, end: Setting, steps: Size}}
  - {op: eye, shape: eye, probe: false, roles: {n: Size}}
  - {op: eye.m, shape: eye, probe: false, roles: {n: Size, m: Size}}
  # Random numbers. randn, rand and randint fill an empty tensor in place.
  - {op: randperm, shape: randperm, probe: false, roles: {n: Size}}
  - {op: randperm.generator, shape: randperm, probe: false, roles: {n: Size}}
  - op: normal_functional
    in_place: normal_
    shape: normal
    probe: false
    roles: {mean: Setting, std: Setting}
    checks: deviation
    traits: [is_capturable]
  - op: uniform
    in_place: uniform_
    shape: uniform
    probe: false
    roles: {from: Setting, to: Setting}
    traits: [is_capturable]
  - {op: random.from, in_place: random_.from, shape: random_integers, probe: false, roles: {from: Setting, to: Setting}}
  - {op: exponential, in_place: exponential_, shape: exponential, probe: false, roles: {lambd: Setting}}
  - op: bernoulli.p
    in_place: bernoulli_.float
    shape: bernoulli
    probe: false
    roles: {p: Setting}
    checks: probability
    traits: [is_capturable, takes_host_tensors]
  - {op: native_dropout, shape: dropout, probe: false, roles: {p: Setting}, traits: [is_capturable]}

# Ops that use the generic boxed node, or one that is written by hand. Each name stands for its in-place form too, and
# one that this torch lacks is ignored.
boxed:
  # Copies
  - ops: [_to_copy]
    range: selection
  - ops: [copy]
    range: assignment
  # Look-ups and losses
  - ops: [index_reduce]
    checks: index_along_dim
  - {ops: [index_fill], checks: signed_index_along_dim}
  - {ops: [nll_loss2d_forward, nll_loss2d_backward], checks: classes, traits: [is_capturable]}
  - ops: [binary_cross_entropy_backward]
  # Searches and selections
  - {ops: [searchsorted, bucketize], checks: sorter, range: insertion_points}
  - {ops: [kthvalue, median, nanmedian, mode], range: values_and_positions}
  # Pointwise ops that lack the tag in some overloads
  - ops: [_add_relu, _prelu_kernel, _prelu_kernel_backward,
          gcd, glu_backward, hardshrink, hardshrink_backward, heaviside, lcm, log_sigmoid_backward,
          log_sigmoid_forward, softshrink, softshrink_backward]
  # Reductions, scans and norms
  - ops: [_aminmax, _batch_norm_with_update, _cummax_helper, _cummin_helper, _logcumsumexp, _masked_softmax,
          _masked_softmax_backward, _pdist_backward, _pdist_forward, _weight_norm_interface,
          _weight_norm_interface_backward, aminmax, batch_norm_backward, count_nonzero, linalg__powsum, nansum, norm,
          renorm, trace]
  - {ops: [batch_norm_update_stats], traits: [writes_running_statistics]}
  # Products, and the linear algebra that reports nothing
  - {ops: [_addmm_activation], computes: Product, names: {bias: self, left: mat1, right: mat2}, traits: [is_capturable]}
  - {ops: [addmv], computes: Product, names: {bias: self, left: mat, right: vec}, traits: [is_capturable]}
  - {ops: [dot], computes: Product, names: {left: self, right: tensor}, traits: [is_capturable]}
  - ops: [_int_mm, _linalg_det, _linalg_slogdet, _native_multi_head_attention, _transformer_encoder_layer_fwd,
          _weight_int8pack_mm, addbmm, addr, linalg_qr, linalg_solve_triangular, vdot]
  # Images
  - ops: [_upsample_bicubic2d_aa, _upsample_bicubic2d_aa_backward, _upsample_bilinear2d_aa,
          _upsample_bilinear2d_aa_backward, _upsample_nearest_exact1d, _upsample_nearest_exact1d_backward,
          _upsample_nearest_exact2d, _upsample_nearest_exact2d_backward, _upsample_nearest_exact3d,
          _upsample_nearest_exact3d_backward, channel_shuffle, col2im, grid_sampler_2d,
          grid_sampler_2d_backward, grid_sampler_3d, grid_sampler_3d_backward, im2col, pixel_shuffle,
          pixel_unshuffle]
  # Pads and moves
  - ops: [_stack, narrow_copy, reflection_pad3d, reflection_pad3d_backward, replication_pad1d_backward,
          replication_pad2d_backward, replication_pad3d, replication_pad3d_backward, unfold_backward]
  # Factories and fills
  - ops: [cauchy, geometric, log_normal, logspace, tril_indices, triu_indices]
  - {ops: [range], traits: [is_taken_whole]}
  # Optimizers and loss scaling
  - ops: [_amp_foreach_non_finite_check_and_unscale, _amp_update_scale]
  - {ops: [_fused_adagrad], traits: [takes_host_tensors]}
  - {ops: [_fused_adam, _fused_adamw, _fused_sgd], traits: [is_capturable, takes_host_tensors]}

# As `boxed`, but a row makes no promise about the values that its ops accept. A name may have a * for a whole family.
other:
  # Ops that cannot wait
  - ops: [_assert_async, _assert_scalar, _assert_tensor_metadata, _linalg_check_errors]
    at_once: it exists to raise errors
  - ops: [_cudnn_rnn, _cudnn_rnn_backward, _cudnn_rnn_flatten_weight, _cudnn_init_dropout_state, _cudnn_ctc_loss,
          from_file, _fill_mem_eff_dropout_mask, "fbgemm_*"]
    at_once: it uses state outside its tensors
  - ops: ["_nested_*", "_to_sparse*"]
    at_once: it takes or gives a sparse or nested tensor
  - ops: [_ctc_loss_backward, histogram, _histogramdd_bin_edges, _unique, linalg_eig, linalg_eigvals, _linalg_eigvals]
    at_once: it reads values on the host
  # Composites that branch on the device, and those that take any tensor's address for the host's memory
  - {ops: [_linalg_check_errors, conj_physical_, kaiser_window, ldexp, linalg_lstsq, mode], traits: [is_taken_whole]}
  - ops: [_rowwise_prune, _saturate_weight_to_fp16, choose_qparams_optimized, "_sobol_engine_*", "fbgemm_*"]
    traits: [is_taken_whole]
  # Ops of one device or library
  - ops: ["*cudnn*", "*miopen*", "*mkldnn*", "*nnpack*", "*_for_cpu", "_scaled_dot_product_*", "*_flash_attention*",
          "*_efficient_attention*", "_thnn_fused_*"]
    traits: [is_of_one_device]
  - ops: [_thnn_fused_gru_cell, _thnn_fused_gru_cell_backward, _thnn_fused_lstm_cell, _thnn_fused_lstm_cell_backward_impl]
    traits: [is_capturable]
  - {ops: [_cudnn_attention_backward], traits: [repeats_draws]}
  - {ops: [_efficient_attention_backward], traits: [reads_dropout_state_on_host]}
  - ops: [cudnn_batch_norm, miopen_batch_norm, batch_norm_gather_stats, batch_norm_gather_stats_with_counts]
    traits: [writes_running_statistics]
  # The rest
  - ops: [_unsafe_index, _ctc_loss, _ctc_loss_backward, _cudnn_ctc_loss, _cudnn_rnn, _cudnn_rnn_backward]
    traits: [takes_host_tensors]
  - {ops: [_sparse_mm_reduce_impl], traits: [asks_about_gradients]}
  - ops: [index_add, index_put, _index_put_impl, index_copy, index_fill, scatter_add, masked_scatter, cumsum, cumprod, copy,
          bernoulli, normal, uniform, random, exponential]
    traits: [allocates_before_writing]
  - ops: [_to_copy, add, sub, rsub, mul, div, neg, abs, reciprocal, relu, pow, sqrt, rsqrt, exp, log, sin, cos, tanh, erf, sigmoid,
          silu]
    traits: [matches_its_builtin]
  - ops: [_adaptive_avg_pool2d, _adaptive_avg_pool2d_backward, upsample_bilinear2d, upsample_trilinear3d,
          upsample_trilinear3d_backward]
    traits: [rounds_by_layout]
  - {ops: [mv], computes: Product, names: {left: self, right: vec}}
