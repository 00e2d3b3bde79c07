#include "lowering/codegen/build/kernel_cache.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <c10/util/hash.h>
#include <c10/util/tempfile.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <random>
#include <sstream>

#include "lowering/options.h"

namespace braid::kernel_cache {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxBytes = 512 << 20;
constexpr uintmax_t kDiskBlockBytes = 4096;
constexpr uintmax_t kBytesBetweenTrims = 16 << 20;
/// With less room than this, a compile could run out of it.
constexpr uintmax_t kFewestFreeBytes = 16 << 20;
/// No compile takes this long, so an older scratch file has no owner.
constexpr auto kScratchLifetime = std::chrono::minutes(10);
constexpr std::string_view kEntryPrefix = "braid_";
constexpr std::string_view kScratchPrefix = "braid_scratch_";

/// Starts full, so that a process trims before its first write.
std::atomic<uintmax_t> bytes_since_trim{kBytesBetweenTrims};

std::string checksum(std::string_view contents) {
  const size_t hash = std::hash<std::string_view>()(contents);
  return {reinterpret_cast<const char*>(&hash), sizeof(hash)};
}

bool is_private(const fs::path& path, mode_t kind) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == kind && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

const char* why_unusable(const fs::path& path) {
  std::error_code error;
  // It is private from its first moment, or a process that starts beside this one could refuse it.
  fs::create_directories((path / "").parent_path().parent_path(), error);
  mkdir(path.c_str(), S_IRWXU);
  const fs::file_status status = fs::status(path, error);
  if (!fs::is_directory(status)) return "cannot be created";
  if (!is_private(path, S_IFDIR)) return "can be written by other users";
  if ((status.permissions() & fs::perms::owner_write) == fs::perms::none || access(path.c_str(), W_OK) != 0)
    return "is read-only";
  const fs::space_info space = fs::space(path, error);
  return space.capacity > 0 && space.available < kFewestFreeBytes ? "is full" : nullptr;
}

/// Deletes abandoned scratch files, and the entries beyond the size limit that were used longest ago. Other processes
/// may be doing the same.
void trim(const fs::path& path) {
  std::error_code error;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(path, error)) {
    const std::string name = file.path().filename();
    if (!name.starts_with(kEntryPrefix)) continue;
    const fs::file_time_type used = file.last_write_time(error);
    if (error) continue;
    if (name.starts_with(kScratchPrefix)) {
      if (fs::file_time_type::clock::now() - used > kScratchLifetime) fs::remove(file, error);
    } else if (const uintmax_t bytes = file.file_size(error); !error) {
      entries.emplace_back(used, std::max(bytes, kDiskBlockBytes) / std::max<uintmax_t>(file.hard_link_count(error), 1),
                           file.path());
    }
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [used, bytes, file] : entries) {
    total += bytes;
    if (total > kMaxBytes) fs::remove(file, error);
  }
}

const fs::path& temporary_directory() {
  static struct Temporary {
    c10::TempDir directory = c10::make_tempdir("braid-");
    pid_t owner = getpid();
    ~Temporary() {
      std::error_code ignored;
      if (owner == getpid()) fs::remove_all(directory.name, ignored);
      directory.name.clear();
    }
  } temporary;
  static const fs::path& path = *new fs::path(temporary.directory.name);  // leaked: compile threads use it during exit
  return path;
}

void warn_not_kept(const std::string& problem) {
  TORCH_WARN_ONCE("braid: the kernel cache ", options().cache_dir, ' ', problem,
                  ", so new kernels will not be kept. Set BRAID_CACHE_DIR.");
}

struct WholeEntry {
  fs::path path;
  std::string contents;
};

std::optional<WholeEntry> read_from(const fs::path& folder, const std::string& name) {
  const fs::path path = folder / name;
  if (!is_private(folder, S_IFDIR) || !is_private(path, S_IFREG)) return std::nullopt;
  std::string contents = read_file(path);
  if (contents.size() <= sizeof(size_t)) return std::nullopt;
  const std::string stored = contents.substr(contents.size() - sizeof(size_t));
  contents.resize(contents.size() - sizeof(size_t));
  if (stored != checksum(contents)) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // for trim
  return WholeEntry{path, std::move(contents)};
}

/// A cache that cannot be written still serves what it has.
std::optional<WholeEntry> read_entry(const std::string& name) {
  std::optional<WholeEntry> entry = read_from(options().cache_dir, name);
  return entry ? entry : read_from(directory(), name);
}

}  // namespace

const fs::path& directory() {
  const char* problem = why_unusable(options().cache_dir);
  if (problem == nullptr) return options().cache_dir;
  const fs::path& temporary = temporary_directory();
  const char* next_problem = why_unusable(temporary);
  TORCH_CHECK(next_problem == nullptr, "the kernel cache ", options().cache_dir, ' ', problem, ", and ", temporary, ' ',
              next_problem);
  warn_not_kept(problem);
  return temporary;
}

std::string key(std::string_view toolchain, std::string_view source) {
  return c10::str(kEntryPrefix, c10::sha1(c10::str(BRAID_VERSION, '\n', toolchain, '\n', source)).str());
}

fs::path scratch_path(std::string_view suffix) {
  const fs::path& folder = directory();
  if (bytes_since_trim >= kBytesBetweenTrims) {
    bytes_since_trim = 0;
    trim(folder);
  }
  std::random_device random;
  return folder / c10::str(kScratchPrefix, random(), '_', random(), suffix);
}

std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(contents).str();
}

void write_file(const fs::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  if (file) return;
  const std::string cause = c10::utils::str_error(errno);
  std::remove(path.c_str());
  TORCH_CHECK(false, "cannot write ", path, ": ", cause);
}

std::optional<fs::path> find(const std::string& name) {
  std::optional<WholeEntry> entry = read_entry(name);
  return entry ? std::optional(std::move(entry->path)) : std::nullopt;
}

std::optional<std::string> read(const std::string& name) {
  std::optional<WholeEntry> entry = read_entry(name);
  return entry ? std::optional(std::move(entry->contents)) : std::nullopt;
}

bool is_kept(const std::string& name) { return read_from(options().cache_dir, name).has_value(); }

void publish(std::string contents, const std::vector<std::string>& names) try {
  contents += checksum(contents);
  const fs::path whole = scratch_path("");
  const auto remove_whole = c10::make_scope_exit([&] { std::remove(whole.c_str()); });
  write_file(whole, contents);
  fs::permissions(whole, fs::perms::owner_all);
  bytes_since_trim += contents.size();
  const fs::path link = whole.string() + ".link";
  for (const std::string& name : names) {
    fs::create_hard_link(whole, link);
    fs::rename(link, whole.parent_path() / name);
  }
} catch (const c10::Error& error) {
  warn_not_kept(c10::str("failed (", error.msg(), ")"));
} catch (const fs::filesystem_error& error) {
  warn_not_kept(c10::str("failed (", error.what(), ")"));
}

}  // namespace braid::kernel_cache
