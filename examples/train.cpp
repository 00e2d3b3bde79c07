// Trains a small network with LibTorch, on the CPU and then on "braid", and fails unless the losses agree.
// Linking Braid::braid is all that the device needs.

#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <cmath>
#include <iostream>

namespace {

double train(torch::Device device) {
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(8, 64), torch::nn::GELU(), torch::nn::Linear(64, 1));
  model->to(device);
  const torch::Tensor inputs = torch::randn({256, 8}).to(device);
  const torch::Tensor targets = inputs.sin().sum(1, /*keepdim=*/true);
  torch::optim::AdamW optimizer(model->parameters(), 1e-2);
  double loss_value = 0;
  for (int step = 0; step <= 100; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nn::functional::mse_loss(model->forward(inputs), targets);
    loss.backward();
    optimizer.step();
    loss_value = loss.item<double>();
    if (step % 50 == 0) std::cout << device << " step " << step << " loss " << loss_value << '\n';
  }
  return loss_value;
}

}  // namespace

int main() {
  const double expected = train(torch::Device("cpu"));
  const double actual = train(torch::Device("braid"));
  return std::abs(actual - expected) <= 1e-2 * expected ? 0 : 1;
}
