#include "lowering/codegen/build/kernel_cache.h"

#include <c10/util/StringUtil.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include "lowering/codegen/build/host_compiler.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

/// The file is sparse, so its size costs nothing.
fs::path plant_in_cache(const std::string& name, uintmax_t bytes, std::chrono::minutes age) {
  const fs::path path = kernel_cache::directory() / name;
  kernel_cache::write_file(path, "");
  fs::resize_file(path, bytes);
  fs::last_write_time(path, fs::file_time_type::clock::now() - age);
  return path;
}

TEST(KernelCache, ARunningProcessTrimsWhatWasUsedLongestAgo) {
  using std::chrono::hours;
  kernel_cache::publish("old, but in use", {"braid_in_use"});
  fs::last_write_time(kernel_cache::directory() / "braid_in_use", fs::file_time_type::clock::now() - hours(9000));
  EXPECT_EQ(kernel_cache::read("braid_in_use"), "old, but in use");
  const fs::path unused = plant_in_cache("braid_unused", 600 << 20, hours(8000));
  const fs::path abandoned = plant_in_cache("braid_scratch_abandoned", 1, hours(1));
  const fs::path being_written = plant_in_cache("braid_scratch_being_written", 1, hours(0));
  const fs::path foreign = plant_in_cache("notes.txt", 600 << 20, hours(9000));

  kernel_cache::publish(std::string(16 << 20, 'x'), {"braid_large"});
  kernel_cache::publish("next", {"braid_next"});
  EXPECT_FALSE(fs::remove(unused));
  EXPECT_FALSE(fs::remove(abandoned));
  EXPECT_TRUE(fs::remove(being_written));
  EXPECT_TRUE(fs::remove(foreign));
  for (const char* name : {"braid_in_use", "braid_large", "braid_next"})
    EXPECT_TRUE(fs::remove(kernel_cache::directory() / name)) << name;
}

TEST(KernelCache, AnEntryThatIsDamagedOrOpenToOthersIsNotRead) {
  const fs::path path = kernel_cache::directory() / "braid_entry";
  kernel_cache::publish("code", {"braid_entry"});
  const std::string whole = kernel_cache::read_file(path);
  for (size_t k = 0; k < whole.size(); ++k) {
    std::string flipped = whole;
    flipped[k] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, k)}) {
      kernel_cache::write_file(path, damaged);
      EXPECT_EQ(kernel_cache::read("braid_entry"), std::nullopt) << k;
    }
  }
  kernel_cache::write_file(path, whole);
  EXPECT_EQ(kernel_cache::read("braid_entry"), "code");
  fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(kernel_cache::read("braid_entry"), std::nullopt);
  fs::remove(path);
}

struct ConstantKernel {
  ConstantKernel(HostCompiler& compiler, const std::string& value) {
    const std::string source = c10::str("extern \"C\" int KERNEL() { return ", value, "; }\n");
    compiler.build({{&source, &entry, &hold}});
    Dl_info info{};
    dladdr(entry, &info);
    file = info.dli_fname;
  }
  int operator()() const { return reinterpret_cast<int (*)()>(entry)(); }
  bool is_loaded() const {
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
    return library != nullptr && dlclose(library) == 0;
  }

  void* entry = nullptr;
  std::shared_ptr<void> hold;
  std::string file;
};

TEST(HostCompiler, UnloadsTheOldestKernelsThatNothingHolds) {
  HostCompiler compiler("", {}, /*most_idle_kernels=*/1);
  const ConstantKernel held(compiler, "1");
  ConstantKernel older(compiler, "2");
  ConstantKernel newer(compiler, "3");
  older.hold = newer.hold = nullptr;
  EXPECT_EQ(ConstantKernel(compiler, "1")(), 1);
  EXPECT_FALSE(older.is_loaded());
  EXPECT_TRUE(newer.is_loaded());
  EXPECT_EQ(held(), 1);
  EXPECT_EQ(ConstantKernel(compiler, "2")(), 2);
}

TEST(HostCompiler, TheKeyCoversFlagsAndPrelude) {
  HostCompiler first("const int a = 1;", {"-DB=10"});
  HostCompiler other_prelude("const int a = 2;", {"-DB=10"});
  HostCompiler other_flags("const int a = 1;", {"-DB=20"});
  EXPECT_EQ(ConstantKernel(first, "a + B")(), 11);
  EXPECT_EQ(ConstantKernel(other_prelude, "a + B")(), 12);
  EXPECT_EQ(ConstantKernel(other_flags, "a + B")(), 21);
}

TEST(HostCompiler, OneBadSourceDoesNotStopTheNext) {
  HostCompiler compiler("", {});
  EXPECT_THROW(ConstantKernel(compiler, "undeclared"), c10::Error);
  EXPECT_EQ(ConstantKernel(compiler, "4")(), 4);
}

}  // namespace
}  // namespace braid
