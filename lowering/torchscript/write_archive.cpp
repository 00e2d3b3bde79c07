#include "lowering/torchscript/write_archive.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <caffe2/serialize/versions.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/serialization/export.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <random>

namespace braid {
namespace {

/// Adds to `torch` the names that Python would have supplied.
struct SourceResolver final : torch::jit::NativeResolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(const std::string& name, torch::jit::GraphFunction& function,
                                                         const torch::jit::SourceRange& range) override {
    if (name == "annotate") return torch::jit::SpecialFormValue::create(torch::jit::prim::annotate);
    if (name == "RuntimeError") return std::make_shared<torch::jit::ExceptionValue>(name);
    return NativeResolver::resolveValue(name, function, range);
  }
};

torch::jit::Module compile_module(const ModuleSource& source) {
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  const auto new_module = [&](const char* class_name) {
    torch::jit::Module module(c10::QualifiedName("__torch__", class_name), unit, /*shouldMangle=*/true);
    module.register_attribute("training", c10::BoolType::get(), false);
    return module;
  };
  torch::jit::Module root = new_module("Program");
  for (const ModuleSource::Attribute& attribute : source.attributes) {
    const c10::QualifiedName name(attribute.name);
    torch::jit::Module owner = root;
    for (const std::string& child : c10::ArrayRef(name.atoms()).slice(0, name.atoms().size() - 1)) {
      if (!owner.hasattr(child)) owner.register_module(child, new_module("Weights"));
      owner = owner.attr(child).toModule();
    }
    const bool is_buffer = attribute.value.isTensor() && !attribute.is_parameter;
    owner.register_attribute(name.name(), attribute.type, attribute.value, attribute.is_parameter, is_buffer);
  }
  root.define(source.methods, std::make_shared<SourceResolver>());
  return root;
}

/// Returns the errno of the first write that failed, or 0.
int serialize_to(std::FILE* file, const torch::jit::Module& module) {
  int error = 0;
  // The writer is never told of a failure, since it would raise it again from its destructor.
  caffe2::serialize::PyTorchStreamWriter writer([&](const void* data, size_t bytes) {
    if (error == 0 && std::fwrite(data, 1, bytes, file) != bytes) error = errno;
    return bytes;
  });
  writer.setMinVersion(caffe2::serialize::kProducedFileFormatVersion);
  torch::jit::ScriptModuleSerializer(writer).serialize(module, {}, /*bytecode_format=*/false,
                                                       /*save_mobile_debug_info=*/false);
  writer.writeEndOfFile();
  return error;
}

}  // namespace

void write_archive(const ModuleSource& source, const std::string& path) {
  namespace fs = std::filesystem;
  const torch::jit::Module module = compile_module(source);
  const auto check = [&](int error) {
    TORCH_CHECK(error == 0, "braid: cannot write '", path, "': ", c10::utils::str_error(error));
  };
  // A link is written through, and a file that is replaced keeps its permissions.
  std::error_code unknown;
  const fs::file_status earlier = fs::status(path, unknown);
  TORCH_CHECK(!fs::exists(earlier) || fs::is_regular_file(earlier), "braid: cannot write '", path,
              "': it is not a regular file");
  const fs::path target = fs::exists(earlier) ? fs::canonical(path) : fs::path(path);
  const fs::path partial = target.parent_path() / c10::str(".braid-", std::random_device()(), ".partial");
  std::FILE* file = std::fopen(partial.c_str(), "wbxe");
  check(file != nullptr ? 0 : errno);
  const auto clean_up = c10::make_scope_exit([&] {
    std::fclose(file);
    std::remove(partial.c_str());
  });
  if (fs::exists(earlier)) fs::permissions(partial, earlier.permissions());
  check(serialize_to(file, module));
  check(std::fflush(file) == 0 && fsync(fileno(file)) == 0 ? 0 : errno);
  // TorchScript can print code that it cannot parse. Loading to the meta device finds that out and keeps no weights.
  torch::jit::load(partial.string(), c10::Device(c10::kMeta));
  check(std::rename(partial.c_str(), target.c_str()) == 0 ? 0 : errno);
}

}  // namespace braid
