// A part of kernels.inc: the gates of recurrent cells, and their gradients.

[[gnu::always_inline]] inline Floats logistic(Floats x) { return 1 / (1 + exponential(-x)); }

/// Calls `work(read, write)` for each vector of the units. Both take a row, and the number of a gate in it.
template <class Work>
[[gnu::always_inline]] inline void for_each_vector(const CellRow& row, const Work& work) {
  for (int64_t unit = 0; unit < row.units; unit += kLanes) {
    const int64_t rest = row.units - unit;
    work([&](const float* from, int gate = 0) { return load_up_to(from + gate * row.gate_stride + unit, rest); },
         [&](float* to, int gate, Floats values) { store_up_to(to + gate * row.gate_stride + unit, values, rest); });
  }
}

/// In PyTorch's order.
enum LstmGate { kInputGate, kForgetGate, kCellGate, kOutputGate };
enum GruGate { kResetGate, kUpdateGate, kNewGate };

[[gnu::flatten]] void advance_lstm(const CellRow& row, const CellStep& step) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats input = logistic(read(row.gates, kInputGate)), forget = logistic(read(row.gates, kForgetGate));
    const Floats candidate = simd::op_tanh(read(row.gates, kCellGate)), output = logistic(read(row.gates, kOutputGate));
    const Floats earlier = read(step.state), cell = multiply_add(forget, earlier, input * candidate);
    write(step.state, 0, cell);
    write(step.out, 0, output * simd::op_tanh(cell));
    if (row.kept == nullptr) return;
    write(row.kept, 0, earlier);
    write(row.gates, kInputGate, input);
    write(row.gates, kForgetGate, forget);
    write(row.gates, kCellGate, candidate);
    write(row.gates, kOutputGate, output);
  });
}

[[gnu::flatten]] void lstm_gradients(const CellRow& row, const CellGradients& of) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats input = read(row.gates, kInputGate), forget = read(row.gates, kForgetGate);
    const Floats candidate = read(row.gates, kCellGate), output = read(row.gates, kOutputGate);
    const Floats earlier = read(row.kept), squashed = simd::op_tanh(multiply_add(forget, earlier, input * candidate));
    const Floats of_out = read(of.out), of_cell = read(of.state) + of_out * output * (1 - squashed * squashed);
    write(of.input_gates, kInputGate, of_cell * candidate * (1 - input) * input);
    write(of.input_gates, kForgetGate, of_cell * earlier * (1 - forget) * forget);
    write(of.input_gates, kCellGate, of_cell * input * (1 - candidate * candidate));
    write(of.input_gates, kOutputGate, of_out * squashed * (1 - output) * output);
    write(of.state, 0, of_cell * forget);
  });
}

[[gnu::flatten]] void advance_gru(const CellRow& row, const CellStep& step) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats reset = logistic(read(row.gates, kResetGate) + read(step.hidden_gates, kResetGate));
    const Floats update = logistic(read(row.gates, kUpdateGate) + read(step.hidden_gates, kUpdateGate));
    const Floats share = read(step.hidden_gates, kNewGate);
    const Floats candidate = simd::op_tanh(multiply_add(reset, share, read(row.gates, kNewGate)));
    write(step.out, 0, multiply_add(read(step.state) - candidate, update, candidate));
    if (row.kept == nullptr) return;
    write(row.kept, 0, share);
    write(row.gates, kResetGate, reset);
    write(row.gates, kUpdateGate, update);
    write(row.gates, kNewGate, candidate);
  });
}

[[gnu::flatten]] void gru_gradients(const CellRow& row, const CellGradients& of) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats reset = read(row.gates, kResetGate), update = read(row.gates, kUpdateGate);
    const Floats candidate = read(row.gates, kNewGate), of_out = read(of.out);
    const Floats of_new = of_out * (1 - update) * (1 - candidate * candidate);
    const Floats of_reset = of_new * read(row.kept) * (1 - reset) * reset;
    const Floats of_update = of_out * (read(of.earlier_hidden) - candidate) * (1 - update) * update;
    write(of.input_gates, kResetGate, of_reset);
    write(of.input_gates, kUpdateGate, of_update);
    write(of.input_gates, kNewGate, of_new);
    write(of.hidden_gates, kResetGate, of_reset);
    write(of.hidden_gates, kUpdateGate, of_update);
    write(of.hidden_gates, kNewGate, of_new * reset);
    write(of.state, 0, of_out * update);
  });
}

template <bool kIsRelu>
[[gnu::flatten]] void advance_plain_cell(const CellRow& row, const CellStep& step) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats sum = read(row.gates), out = kIsRelu ? (sum < 0 ? Floats{} : sum) : simd::op_tanh(sum);
    write(row.gates, 0, out);
    write(step.out, 0, out);
  });
}

template <bool kIsRelu>
[[gnu::flatten]] void plain_cell_gradients(const CellRow& row, const CellGradients& of) {
  for_each_vector(row, [&](auto read, auto write) {
    const Floats out = read(row.gates), of_out = read(of.out);
    write(of.input_gates, 0, kIsRelu ? (out <= 0 ? Floats{} : of_out) : of_out * (1 - out * out));
  });
}
