#pragma once

#include <ATen/core/ivalue.h>

#include <string>

namespace braid {

/// Loads a TorchScript module to run on a lazy device. LibTorch's loader upgrades the operators of an old archive.
/// A file that cannot be loaded raises c10::ValueError with the cause.
c10::intrusive_ptr<c10::ivalue::Object> read_archive(const std::string& path, c10::Device device);

}  // namespace braid
