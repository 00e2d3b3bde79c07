#include "cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace null_cuda {
namespace {

/// The section ".nv.info.NAME" describes a kernel in records that start like this.
struct Record {
  static constexpr uint8_t kHasPayload = 4, kParameter = 0x17;
  uint8_t format, tag;
  /// The bytes of the payload, if one follows.
  uint16_t value;
};

struct ParameterPayload {
  uint32_t index;
  uint16_t ordinal, offset, flags;
  uint16_t more_flags : 2, bytes : 14;
};

}  // namespace

std::string copy_cubin(const void* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return {};
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  return {static_cast<const char*>(image), header->e_shoff + size_t{header->e_shnum} * header->e_shentsize};
}

std::optional<std::vector<size_t>> parameter_bytes_of(const std::string& cubin, const std::string& kernel) {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(cubin.data());
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(cubin.data() + header->e_shoff);
  const char* names = cubin.data() + sections[header->e_shstrndx].sh_offset;
  const auto* info = std::find_if(sections, sections + header->e_shnum, [&](const Elf64_Shdr& section) {
    return ".nv.info." + kernel == names + section.sh_name;
  });
  if (info == sections + header->e_shnum) return std::nullopt;
  std::vector<size_t> bytes;
  for (size_t at = 0; at < info->sh_size;) {
    const auto* record = reinterpret_cast<const Record*>(cubin.data() + info->sh_offset + at);
    const bool has_payload = record->format == Record::kHasPayload;
    if (has_payload && record->tag == Record::kParameter) {
      const auto* parameter = reinterpret_cast<const ParameterPayload*>(record + 1);
      bytes.resize(std::max<size_t>(bytes.size(), parameter->ordinal + 1));
      bytes[parameter->ordinal] = parameter->bytes;
    }
    at += sizeof(Record) + (has_payload ? record->value : 0);
  }
  return bytes;
}

}  // namespace null_cuda
