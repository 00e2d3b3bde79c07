// The cost of recording an op, and kernels' bandwidth beside that of a plain copy on the backing device.

#include <ATen/DeviceAccelerator.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rand.h>
#include <benchmark/benchmark.h>

#include <functional>

#include "backend/plan/planner.h"
#include "backend/target/backing.h"

namespace {

constexpr int64_t kRow = 1024;

c10::Device backing_device() { return braid::target().device(); }

void synchronize() { at::accelerator::synchronizeDevice(braid::braid_device().index()); }

/// The results die at once, so on braid this times recording and flushes that run nothing.
void add_eight_elements(benchmark::State& state, c10::Device (*device)()) {
  const at::Tensor x = at::rand({8}, device());
  constexpr int kWarmOps = 10'000;
  for (int op = 0; op < kWarmOps; ++op) benchmark::DoNotOptimize(x + x);
  braid::wait_for_planner();
  for (auto _ : state) benchmark::DoNotOptimize(x + x);
  synchronize();
}
BENCHMARK_CAPTURE(add_eight_elements, eager, backing_device);
BENCHMARK_CAPTURE(add_eight_elements, braid, braid::braid_device);

/// `work` reads `input` and writes `output`; `passes` counts the arrays of that size that it has to move.
void bandwidth(benchmark::State& state, c10::Device (*device)(), int64_t passes,
               const std::function<void(const at::Tensor& input, at::Tensor& output)>& work) {
  constexpr int kWarmRuns = 4;
  const int64_t rows = braid::target().device().is_cuda() ? 1 << 18 : 1 << 16;  // far larger than any cache
  const at::Tensor input = at::rand({rows, kRow}, device());
  at::Tensor output = at::rand({rows, kRow}, device());
  for (int run = 0; run < kWarmRuns; ++run) {
    work(input, output);
    synchronize();
    braid::wait_for_planner();
  }
  for (auto _ : state) {
    work(input, output);
    synchronize();
  }
  state.SetBytesProcessed(state.iterations() * passes * static_cast<int64_t>(input.nbytes()));
}

#define BANDWIDTH(name, device, passes, statement)                                                          \
  BENCHMARK_CAPTURE(bandwidth, name, device, passes, [](const at::Tensor& x, at::Tensor& y) { statement; }) \
      ->UseRealTime()                                                                                       \
      ->Unit(benchmark::kMillisecond)

BANDWIDTH(device_copy, backing_device, 2, y.copy_(x));
BANDWIDTH(pointwise, braid::braid_device, 2, y.copy_((x * 2 + 1).relu() * x));
BANDWIDTH(update_in_place, braid::braid_device, 3, y.mul_(0.9).add_(x, 0.1));
BANDWIDTH(row_sum, braid::braid_device, 1, y.select(1, 0).copy_(x.square().sum(1)));
BANDWIDTH(column_sum, braid::braid_device, 1, y.select(0, 0).copy_(x.sum(0)));
BANDWIDTH(softmax, braid::braid_device, 2, y.copy_(x.softmax(1)));
BANDWIDTH(layer_norm, braid::braid_device, 2, y.copy_(at::layer_norm(x, {kRow})));
BANDWIDTH(transpose, braid::braid_device, 2, y.view({kRow, -1}).copy_(x.t()));

}  // namespace

BENCHMARK_MAIN();
