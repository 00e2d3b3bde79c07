#include "lowering/torchscript/read_archive.h"

#include <c10/util/error.h>
#include <torch/csrc/jit/serialization/import.h>

#include <filesystem>
#include <fstream>

#include "lowering/torchscript/retarget.h"
#include "lowering/torchscript/stored_sizes.h"

namespace braid {
namespace {

/// A zip file ends with its directory's end record, and then a comment whose length closes that record.
bool has_zip_ending(std::istream& file, size_t file_size) {
  constexpr size_t kRecordSize = 22;
  std::string tail(std::min<size_t>(file_size, kRecordSize + UINT16_MAX), '\0');
  file.seekg(-std::ssize(tail), std::ios::end).read(tail.data(), std::ssize(tail));
  const size_t record = tail.rfind("PK\5\6");
  if (record == std::string::npos || record + kRecordSize > tail.size()) return false;
  const auto byte = [&](size_t k) { return static_cast<uint8_t>(tail[record + k]); };
  return record + kRecordSize + byte(20) + (byte(21) << 8) == tail.size();
}

void check_is_whole_zip(std::istream& file, size_t size) {
  constexpr std::string_view kZipMagic = "PK\3\4";
  TORCH_CHECK(size > 0, "it is empty");
  std::string head(std::min(size, kZipMagic.size()), '\0');
  file.read(head.data(), std::ssize(head));
  TORCH_CHECK(kZipMagic.starts_with(head), "it is not a TorchScript archive, nor any zip file");
  TORCH_CHECK(has_zip_ending(file, size), "it is truncated: the zip directory is missing after its ", size, " bytes");
}

void check_holds_torchscript(std::istream& file) {
  std::optional<caffe2::serialize::PyTorchStreamReader> reader;
  try {
    reader.emplace(&file);
  } catch (const c10::Error& error) {
    // The reader tells its causes apart by their text alone.
    const std::string& cause = error.msg();
    const auto says = [&](const char* words) { return cause.find(words) != std::string::npos; };
    TORCH_CHECK(!says("maximum supported version"), "it is too new for this PyTorch. ", cause);
    TORCH_CHECK(!says("PytorchStreamReader failed"), "it is damaged. ", cause);
    TORCH_CHECK(false, "it is a zip file, but not a TorchScript archive");
  }
  if (reader->hasRecord("constants.pkl")) return check_storages_are_whole(*reader);
  TORCH_CHECK(!reader->hasRecord("archive_format"),
              "it is not a TorchScript archive, but was written by torch.export.save; use torch.export.load");
  TORCH_CHECK(!reader->hasRecord("data.pkl"),
              "it is not a TorchScript archive, but was written by torch.save; use torch.load");
  TORCH_CHECK(false, "it is a zip file, but not a TorchScript archive");
}

torch::jit::Module checked_load(const std::string& path, c10::Device device) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file.is_open(), c10::utils::str_error(errno));
  TORCH_CHECK(!std::filesystem::is_directory(path), "it is a directory");
  check_is_whole_zip(file, std::filesystem::file_size(path));
  check_holds_torchscript(file);
  return torch::jit::load(file, device);
}

}  // namespace

c10::intrusive_ptr<c10::ivalue::Object> read_archive(const std::string& path, c10::Device device) {
  std::string cause;
  try {
    const torch::jit::Module module = checked_load(path, device);
    retarget(module, device);
    return module._ivalue();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    cause = error.msg();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  TORCH_CHECK_VALUE(false, "braid: cannot load '", path, "': ", cause);
}

}  // namespace braid
