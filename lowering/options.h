#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace braid {

enum class TargetKind : uint8_t { Cpu, Cuda };
enum class CompileMode : uint8_t { Background, Sync, Off };
enum class DumpTopic : uint8_t { Graph, Passes, Schedule, Kernel, Fallback, Flush };

/// The BRAID_* environment variables.
struct Options {
  TargetKind target = TargetKind::Cpu;
  CompileMode compile = CompileMode::Background;
  std::string codegen;
  std::filesystem::path cache_dir;
  unsigned dump_topics = 0;
  bool check = false;
  /// The procedure is verified after every pass.
  bool verify = false;
};

/// Reads the environment on first use. Throws on a bad value, listing the good ones.
const Options& options();

/// The GPU that backs the device.
int8_t backing_device_index();

/// Throws once another GPU holds a braid tensor.
void choose_backing_device(int8_t index);

/// Makes the choice final.
void keep_backing_device();

inline bool dumping(DumpTopic topic) { return (options().dump_topics >> static_cast<unsigned>(topic) & 1U) != 0; }

/// Writes one entry to stderr in a single piece, so that threads do not interleave.
void dump(std::string_view title, std::string_view text);

}  // namespace braid
