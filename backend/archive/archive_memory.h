#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backend/archive/archive_text.h"
#include "backend/program/program.h"

namespace braid {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// Writes the TorchScript that gives a tensor for each Place of a recording. A recording addresses storages, while an
/// archive has only tensors, whose strides and offsets depend on its caller and on the device that runs it. So each
/// Place lies in a region that one variable holds, and that variable gets the recorded strides before a view is taken
/// of it.
class ArchiveMemory {
 public:
  /// Writes the lines that check `inputs`, read the weights and define `device`. Copies the weights to the CPU.
  ArchiveMemory(const Recording& recording, const NamedTensors& names, MethodText& text);

  void add_result(int slot, const Layout& layout, std::string variable);
  /// Declares a result that the archive cannot compute. A later use of the slot throws `error`.
  void add_missing_result(int slot, std::string error);

  /// Returns a tensor on the place. After an op has written to it, call `finish_writes`.
  std::string tensor_at(const Place& place, bool is_written);
  void finish_writes();

 private:
  struct Region {
    Place place;
    std::string variable;
    bool has_recorded_strides = false;
  };

  void add_inputs(int slot);
  void add_weights(int slot, const NamedTensors& names);
  void add_weight(const Place& place, const at::Tensor& values, std::string name, bool is_parameter);
  void require_strides(Region& region, const std::string& what);
  Region& region_of(const Place& place);
  void conform(Region& region);
  std::string reinterpret(const Region& region, const std::string& raw, const Place& place, bool is_written);

  const Recording& recording_;
  MethodText& text_;
  // By slot.
  std::vector<std::vector<Region>> regions_;
  std::vector<std::vector<Place>> accesses_;
  std::vector<bool> is_written_;
  std::vector<std::string> errors_;
  /// Lines that carry a write to a reinterpreted copy back to its region.
  std::vector<std::string> write_backs_;
  std::string device_source_;
};

}  // namespace braid
