#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Compiled kernels on disk, shared between processes. A file appears under its name only when it is whole, and ends
/// in a checksum of the rest, so that a damaged one is compiled again and never loaded.
namespace braid::kernel_cache {

/// Where new files go: BRAID_CACHE_DIR, or a temporary directory while that is read-only, full, or not private to this
/// user. Each call looks again, since the cache may be deleted or fill up at any time.
const std::filesystem::path& directory();

/// A C identifier that covers everything that changes a kernel's binary.
std::string key(std::string_view toolchain, std::string_view source);

/// A name in the directory that no other thread or process uses. A file left there is deleted after some minutes.
std::filesystem::path scratch_path(std::string_view suffix);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view contents);

/// The file of an entry, if it is there, whole, and this user's alone.
std::optional<std::filesystem::path> find(const std::string& name);
/// The contents of such an entry.
std::optional<std::string> read(const std::string& name);
/// Whether BRAID_CACHE_DIR itself has such an entry. It creates nothing, and never warns.
bool is_kept(const std::string& name);
/// Stores one binary under all the names. A failure only warns: the caller still has the binary.
void publish(std::string contents, const std::vector<std::string>& names);

}  // namespace braid::kernel_cache
