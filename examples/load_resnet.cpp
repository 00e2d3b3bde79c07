// Runs the ResNet that load_resnet.py saved in a folder, and fails unless it gives Python's logits.

#include <ATen/Context.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/from_file.h>
#include <braid/archive.h>

#include <filesystem>
#include <iostream>

namespace {

at::Tensor read_floats(const std::filesystem::path& path) {
  const auto count = static_cast<int64_t>(std::filesystem::file_size(path) / sizeof(float));
  return at::from_file(path.string(), /*shared=*/false, count, at::kFloat);
}

bool gives_pythons_logits(const std::filesystem::path& folder) {
  const braid::Module model = braid::load(folder / "resnet.pt");
  const at::Tensor images = read_floats(folder / "images.f32").view({-1, 3, 224, 224}).to(at::Device("braid"));
  const at::Tensor expected = read_floats(folder / "logits.f32").view({images.size(0), -1});
  bool agrees = true;
  // The first call runs ATen's kernels; fused ones take over when they have been compiled.
  for (int call = 0; call < 3; ++call) {
    const at::Tensor logits = model.forward({images}).toTensor().cpu();
    std::cout << "largest difference from Python's logits: " << logits.sub(expected).abs().max().item<float>() << '\n';
    agrees = agrees && at::allclose(logits, expected, /*rtol=*/1e-4, /*atol=*/1e-4);
  }
  return agrees;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: load_resnet FOLDER\n";
    return 2;
  }
  // Python's logits are the CPU's, which a GPU's TF32 convolutions would miss.
  at::globalContext().setAllowTF32CuDNN(false);
  try {
    return gives_pythons_logits(argv[1]) ? 0 : 1;
  } catch (const c10::Error& error) {
    std::cerr << error.msg() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
