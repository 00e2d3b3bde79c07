#include "lowering/codegen/kernel_cache.h"

#include <c10/util/Exception.h>
#include <c10/util/hash.h>
#include <c10/util/tempfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>

#include "lowering/options.h"

namespace braid::kernel_cache {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxBytes = 512 << 20;
constexpr std::string_view kEntryPrefix = "braid_";

std::string checksum(std::string_view contents) {
  const size_t hash = std::hash<std::string_view>()(contents);
  return {reinterpret_cast<const char*>(&hash), sizeof(hash)};
}

const char* why_unusable(const fs::path& path) {
  std::error_code ignored;
  if (fs::create_directories(path, ignored)) fs::permissions(path, fs::perms::owner_all, ignored);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return "cannot be created";
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "can be written by other users";
  return access(path.c_str(), W_OK) == 0 ? nullptr : "is read-only";
}

/// Deletes the oldest entries beyond the size limit. Other processes may be doing the same.
void trim(const fs::path& path) {
  std::error_code error;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  for (const fs::directory_entry& file : fs::directory_iterator(path, error)) {
    if (!file.path().filename().string().starts_with(kEntryPrefix)) continue;
    const uintmax_t share = file.file_size(error) / std::max<uintmax_t>(file.hard_link_count(error), 1);
    if (!error) files.emplace_back(file.last_write_time(error), share, file.path());
  }
  std::ranges::sort(files, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, bytes, file] : files) {
    total += bytes;
    if (total > kMaxBytes) fs::remove(file, error);
  }
}

fs::path choose_directory() {
  const fs::path& wanted = options().cache_dir;
  const char* problem = why_unusable(wanted);
  if (problem == nullptr) {
    trim(wanted);
    return wanted;
  }
  TORCH_WARN("braid: the kernel cache ", wanted, ' ', problem, ", so kernels will not be kept. Set BRAID_CACHE_DIR.");
  static struct Temporary {
    c10::TempDir directory = c10::make_tempdir("braid-");
    pid_t owner = getpid();
    ~Temporary() {
      std::error_code ignored;
      if (owner == getpid()) fs::remove_all(directory.name, ignored);
      directory.name.clear();
    }
  } temporary;
  return temporary.directory.name;
}

}  // namespace

const fs::path& directory() {
  static const fs::path& path = *new fs::path(choose_directory());  // leaked: compile threads use it during exit
  return path;
}

std::string key(std::string_view toolchain, std::string_view source) {
  return c10::str(kEntryPrefix, c10::sha1(c10::str(BRAID_VERSION, '\n', toolchain, '\n', source)).str());
}

fs::path scratch_path(std::string_view suffix) {
  std::random_device random;
  return directory() / c10::str(kEntryPrefix, "scratch_", random(), '_', random(), suffix);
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
  TORCH_CHECK(file, "cannot write ", path);
}

std::optional<std::string> read(const std::string& name) {
  std::string contents = read_file(directory() / name);
  if (contents.size() <= sizeof(size_t)) return std::nullopt;
  const std::string stored = contents.substr(contents.size() - sizeof(size_t));
  contents.resize(contents.size() - sizeof(size_t));
  return stored == checksum(contents) ? std::optional(std::move(contents)) : std::nullopt;
}

void publish(std::string contents, const std::vector<std::string>& names) {
  contents += checksum(contents);
  const fs::path whole = scratch_path("");
  write_file(whole, contents);
  fs::permissions(whole, fs::perms::owner_all);
  for (const std::string& name : names) {
    const fs::path link = scratch_path("");
    fs::create_hard_link(whole, link);
    fs::rename(link, directory() / name);
  }
  fs::remove(whole);
}

}  // namespace braid::kernel_cache
