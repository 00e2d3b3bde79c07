#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Compiled kernels on disk, shared between processes. A file appears under its name only when it is whole, and ends
/// in a checksum of the rest, so that a damaged one is compiled again and never loaded.
namespace braid::kernel_cache {

/// BRAID_CACHE_DIR, or a temporary directory if that cannot be written or is not private to this user.
const std::filesystem::path& directory();

/// A C identifier that covers everything that changes a kernel's binary.
std::string key(std::string_view toolchain, std::string_view source);

/// A name in the directory that no other thread or process uses.
std::filesystem::path scratch_path(std::string_view suffix);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view contents);

/// The contents of an entry, if it is there and whole.
std::optional<std::string> read(const std::string& name);
/// Stores one binary under all the names.
void publish(std::string contents, const std::vector<std::string>& names);

}  // namespace braid::kernel_cache
