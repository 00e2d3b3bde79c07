#include "backend/archive/archive_memory.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace braid {
namespace {

/// The bytes of its storage between a place's first and last elements.
struct Extent {
  explicit Extent(const Place& place)
      : begin(place.offset * static_cast<int64_t>(c10::elementSize(place.layout.dtype))),
        end(begin + place.layout.storage_bytes()) {}
  bool contains(const Extent& other) const { return begin <= other.begin && other.end <= end; }
  bool meets(const Extent& other) const { return std::max(begin, other.begin) < std::min(end, other.end); }

  int64_t begin, end;
};

enum class Packing : uint8_t { Dense, Gaps, MayOverlap };

Packing packing_of(const Layout& layout) {
  Packing packing = Packing::Dense;
  int64_t reach = 1;
  for (const int64_t d : layout.stride_order()) {
    if (layout.sizes[d] <= 1 || layout.numel() == 0) continue;
    if (layout.strides[d] < reach) return Packing::MayOverlap;
    if (layout.strides[d] > reach) packing = Packing::Gaps;
    reach += (layout.sizes[d] - 1) * layout.strides[d];
  }
  return packing;
}

std::string spelled(c10::IntArrayRef numbers) {
  return numbers.empty() ? "annotate(List[int], [])" : c10::str(numbers);
}
int code_of(c10::ScalarType dtype) { return static_cast<int>(dtype); }
int64_t width_of(c10::ScalarType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }

std::string new_tensor(const Layout& layout) {
  return c10::str("torch.empty_strided(", spelled(layout.sizes), ", ", spelled(layout.strides),
                  ", dtype=", code_of(layout.dtype), ", device=device)");
}

std::string strides_differ(const std::string& tensor, const Layout& layout) {
  std::vector<std::string> tests;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.sizes[d] > 1) tests.push_back(c10::str("torch.stride(", tensor, ", ", d, ") != ", layout.strides[d]));
  }
  return tests.empty() ? "False" : c10::Join(" or ", tests);
}

std::string strided_view(const std::string& base, const Layout& layout, int64_t offset) {
  return c10::str("torch.as_strided(", base, ", ", spelled(layout.sizes), ", ", spelled(layout.strides),
                  offset == 0 ? "" : c10::str(", torch.storage_offset(", base, ") + ", offset), ")");
}

/// Applies the layout's conjugate and negative bits, which converts between a tensor's values and those in its memory.
std::string with_bits_flipped(std::string tensor, const Layout& layout) {
  if (layout.is_conj) tensor = c10::str("torch._conj(", tensor, ")");
  return layout.is_neg ? c10::str("torch._neg_view(", tensor, ")") : tensor;
}

Layout flat_layout(c10::ScalarType dtype, int64_t bytes) { return {dtype, {bytes / width_of(dtype)}, {1}}; }

/// A flat layout of this many bytes: in `dtype` if its size divides them, and otherwise in plain bytes.
Layout whole_storage(c10::ScalarType dtype, int64_t bytes) {
  return flat_layout(bytes % width_of(dtype) == 0 ? dtype : c10::kByte, bytes);
}

}  // namespace

ArchiveMemory::ArchiveMemory(const Recording& recording, const NamedTensors& names, MethodText& text)
    : recording_(recording),
      text_(text),
      regions_(recording.trace.slots.size()),
      accesses_(regions_.size()),
      is_written_(regions_.size()),
      errors_(regions_.size()) {
  for (const Recording::Foreign& foreign : recording.foreign) {
    TORCH_CHECK(has_same_values(foreign.tensor, foreign.copy), "a tensor on ", foreign.copy.device(),
                " has changed since it was traced");
  }
  const auto add_access = [&](const Place& place) {
    if (place.layout.numel() > 0) accesses_[place.slot].push_back(place);
  };
  for (const Trace::Entry& entry : recording.trace.entries) {
    const c10::ArrayRef<Trace::Operand> operands = recording.trace.operands_of(entry);
    for (size_t k = 0; k < operands.size(); ++k) {
      add_access({operands[k].slot, entry.call->operands[k], operands[k].offset});
      if (entry.call->is_written[k]) is_written_[operands[k].slot] = true;
    }
  }
  for (const Recording::Output& output : recording.results()) add_access(output.place);
  for (int slot = 0; slot < std::ssize(regions_); ++slot) add_inputs(slot);
  for (int slot = 0; slot < std::ssize(regions_); ++slot) add_weights(slot, names);
  // With no input or weight to take the device from, add an empty tensor, which `map_location` and `to` will move.
  if (device_source_.empty()) device_source_ = text_.attribute({"", at::empty({0}), c10::TensorType::get()});
  text_.line("device = ", device_source_, ".device");
}

void ArchiveMemory::require_strides(Region& region, const std::string& what) {
  text_.raise_if(strides_differ(region.variable, region.place.layout),
                 c10::str(what, " must have the strides ", region.place.layout.strides, ", as it had when traced"));
  region.has_recorded_strides = true;
}

void ArchiveMemory::add_inputs(int slot) {
  for (size_t index = 0; index < recording_.inputs.size(); ++index) {
    const Place& place = recording_.inputs[index];
    if (place.slot != slot) continue;
    const std::string what = c10::str("input ", index);
    const auto meets = [&](const auto& other) {
      return other.place.slot == slot && Extent(other.place).meets(Extent(place));
    };
    TORCH_CHECK(std::ranges::none_of(regions_[slot], meets) && std::ranges::none_of(recording_.captured, meets), what,
                " shared memory with another input or a weight when it was traced, so their uses cannot be told apart; "
                "trace with a clone");
    const std::string input = text_.bind("inputs[", index, "]");
    if (device_source_.empty()) device_source_ = input;
    text_.raise_if(c10::str("torch.size(", input, ") != ", spelled(place.layout.sizes), " or ", input,
                            ".dtype != ", code_of(place.layout.dtype)),
                   c10::str(what, " must be a ", c10::getDtypeNames(place.layout.dtype).first, " tensor of size ",
                            place.layout.sizes, ", as it was when traced"));
    Region& region = regions_[slot].emplace_back(Region{place, input});
    const bool is_pinned = std::ranges::count(recording_.pinned_slots, slot) > 0;
    if (is_written_[slot] || is_pinned || packing_of(place.layout) == Packing::MayOverlap)
      require_strides(region, what);
    if (!is_pinned) continue;
    text_.raise_if(c10::str("torch.storage_offset(", input, ") != ", place.offset),
                   c10::str(what, " must have the storage offset ", place.offset, ", as it had when traced"));
  }
}

void ArchiveMemory::add_weight(const Place& place, const at::Tensor& values, std::string name, bool is_parameter) {
  const std::string what = name.empty() ? "a weight" : name;
  const at::Tensor copy = values.detach().cpu();
  const std::string weight = text_.bind(text_.attribute({std::move(name), copy, c10::TensorType::get(), is_parameter}));
  if (device_source_.empty()) device_source_ = weight;
  Region& region = regions_[place.slot].emplace_back(Region{place, weight});
  if (is_written_[place.slot]) require_strides(region, what);
}

void ArchiveMemory::add_weights(int slot, const NamedTensors& names) {
  std::vector<const Recording::Captured*> held;
  for (const Recording::Captured& captured : recording_.captured) {
    if (captured.place.slot == slot) held.push_back(&captured);
  }
  if (held.empty() || accesses_[slot].empty()) return;
  const at::Tensor& first = held[0]->current();
  const auto shift_of = [](const Recording::Captured& each) {
    return (each.current().storage_offset() - each.place.offset) * width_of(each.place.layout.dtype);
  };
  const int64_t shift = shift_of(*held[0]);
  for (const Recording::Captured* each : held) {
    TORCH_CHECK(is_plain_braid_tensor(each->current()) && Layout::of(each->current()) == each->place.layout &&
                    each->current().is_alias_of(first) && shift_of(*each) == shift,
                "a weight's device, dtype, size or place in memory has changed since it was traced");
  }

  // The user's own tensors are saved if some of them, with no overlap, hold all that is used.
  std::ranges::stable_sort(held, std::greater(), [](const auto* each) { return each->place.layout.storage_bytes(); });
  std::vector<const Recording::Captured*> chosen;
  for (const Recording::Captured* each : held) {
    const Layout& layout = each->place.layout;
    const auto meets = [&](const auto* other) { return Extent(other->place).meets(Extent(each->place)); };
    if (packing_of(layout) == Packing::Dense && !layout.is_conj && !layout.is_neg &&
        std::ranges::none_of(chosen, meets))
      chosen.push_back(each);
  }
  const auto is_covered = [&](const Place& access) {
    const auto holds = [&](const Place& place) { return Extent(place).contains(Extent(access)); };
    return std::ranges::any_of(chosen, holds, &Recording::Captured::place) ||
           std::ranges::any_of(regions_[slot], holds, &Region::place);
  };
  if (std::ranges::all_of(accesses_[slot], is_covered)) {
    for (const Recording::Captured* each : chosen) {
      const auto named =
          std::ranges::find_if(names, [&](const auto& pair) { return pair.second.is_same(each->current()); });
      add_weight(each->place, each->current(), named == names.end() ? "" : named->first,
                 each->current().requires_grad());
    }
    return;
  }
  const int64_t bytes = recording_.trace.slots[slot].bytes;
  TORCH_CHECK(shift == 0 && static_cast<int64_t>(first.storage().nbytes()) >= bytes,
              "a weight's place in memory has changed since it was traced");
  const Layout layout = whole_storage(first.scalar_type(), bytes);
  add_weight({slot, layout, 0}, tensor_on(first.storage(), layout, 0), "", false);
}

void ArchiveMemory::add_result(int slot, const Layout& layout, std::string variable) {
  regions_[slot] = {{{slot, layout, 0}, std::move(variable)}};
}

void ArchiveMemory::add_missing_result(int slot, std::string error) { errors_[slot] = std::move(error); }

ArchiveMemory::Region& ArchiveMemory::region_of(const Place& place) {
  std::vector<Region>& regions = regions_[place.slot];
  const Trace::Slot& slot = recording_.trace.slots[place.slot];
  if (regions.empty() && !slot.is_input) {
    const Layout& layout = place.layout;
    const bool fills = packing_of(layout) == Packing::Dense && layout.storage_bytes() == slot.bytes &&
                       !layout.is_conj && !layout.is_neg;
    const Layout whole = fills ? layout : whole_storage(layout.dtype, slot.bytes);
    regions.push_back({{place.slot, whole, 0}, text_.bind(new_tensor(whole)), true});
  }
  const auto found =
      std::ranges::find_if(regions, [&](const Region& region) { return Extent(region.place).contains(Extent(place)); });
  TORCH_CHECK(found != regions.end(), "it reaches memory outside the tensor that it was given");
  return *found;
}

void ArchiveMemory::conform(Region& region) {
  if (std::exchange(region.has_recorded_strides, true)) return;
  const Layout& layout = region.place.layout;
  const std::string& tensor = region.variable;
  if (packing_of(layout) != Packing::Dense) {
    text_.line("if ", strides_differ(tensor, layout), ":");
    return text_.line("  ", tensor, " = torch.copy_(", new_tensor(layout), ", ", tensor, ")");
  }
  c10::DimVector order = layout.stride_order();
  std::ranges::reverse(order);
  if (std::ranges::is_sorted(order)) return text_.line(tensor, " = torch.contiguous(", tensor, ")");
  c10::DimVector inverse(order.size());
  for (int64_t d = 0; d < std::ssize(order); ++d) inverse[order[d]] = d;
  text_.line(tensor, " = torch.permute(torch.contiguous(torch.permute(", tensor, ", ", spelled(order), ")), ",
             spelled(inverse), ")");
}

/// TorchScript has no view with another dtype, so this is a copy.
std::string ArchiveMemory::reinterpret(const Region& region, const std::string& raw, const Place& place,
                                       bool is_written) {
  const auto copy_as = [](const std::string& tensor, c10::ScalarType dtype) {
    return c10::str("torch.view_copy(", tensor, ", ", code_of(dtype), ")");
  };
  const Extent whole(region.place);
  const Extent part(place);
  const c10::ScalarType own_dtype = region.place.layout.dtype;
  const std::string flat = text_.bind(strided_view(raw, flat_layout(own_dtype, whole.end - whole.begin), 0));
  const std::string bytes =
      text_.bind(copy_as(c10::str("torch.resolve_neg(torch.resolve_conj(", flat, "))"), c10::kByte));
  const std::string window =
      text_.bind("torch.narrow(", bytes, ", 0, ", part.begin - whole.begin, ", ", part.end - part.begin, ")");
  std::string typed = text_.bind(copy_as(c10::str("torch.clone(", window, ")"), place.layout.dtype));
  if (is_written) {
    write_backs_.push_back(c10::str("torch.copy_(", window, ", ", copy_as(typed, c10::kByte), ")"));
    write_backs_.push_back(c10::str("torch.copy_(", flat, ", ", copy_as(bytes, own_dtype), ")"));
  }
  return typed;
}

std::string ArchiveMemory::tensor_at(const Place& place, bool is_written) {
  TORCH_CHECK(errors_[place.slot].empty(), errors_[place.slot]);
  const std::vector<Region>& regions = regions_[place.slot];
  const auto same = std::ranges::find_if(regions, [&](const Region& region) {
    return region.place.layout == place.layout && region.place.offset == place.offset;
  });
  if (same != regions.end()) return same->variable;
  if (place.layout.numel() == 0) return text_.bind(new_tensor(place.layout));
  Region& region = region_of(place);
  if (region.place.layout == place.layout) return region.variable;
  conform(region);
  const std::string raw = with_bits_flipped(region.variable, region.place.layout);
  const bool same_dtype = region.place.layout.dtype == place.layout.dtype;
  const std::string view = same_dtype ? strided_view(raw, place.layout, place.offset - region.place.offset)
                                      : strided_view(reinterpret(region, raw, place, is_written), place.layout, 0);
  return text_.bind(with_bits_flipped(view, place.layout));
}

void ArchiveMemory::finish_writes() {
  TORCH_CHECK(write_backs_.size() <= 2, "it writes to more than one view that changes a dtype");
  for (const std::string& line : std::exchange(write_backs_, {})) text_.line(line);
}

}  // namespace braid
