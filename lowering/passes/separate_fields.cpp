// Take a step of an ODE on n points in space:
//
//     k = stack([y - x, x * z, x * y], -1);  next = u + dt * k;  x, y, z = next.unbind(-1)
//
// The stack stores with a stride of 3, the sum walks 3n adjacent elements, and its readers load with a stride of 3. No
// two of those share a loop. With a buffer for each field of k and of next, the sum is written out three times, and all
// the stages are loops over n that fuse.

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

bool stays_in_one_field(const Access& access, int64_t fields) {
  return std::ranges::all_of(access.strides, [&](const Sym& stride) { return stride.hint() % fields == 0; });
}

/// From one lane to the next, at best. Tiny axes get no lanes. It is 0 if the access moves along no other.
int64_t finest_stride(const Kernel& kernel, const Access& access, const CostModel& costs) {
  int64_t finest = 0;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    const int64_t stride = te::is_tiny(kernel.axes[axis], costs) ? 0 : std::abs(access.strides[axis].hint());
    finest = finest == 0 || (stride > 0 && stride < finest) ? stride : finest;
  }
  return finest;
}

/// The length of the records that the access takes apart, or 0.
int64_t fields_of(const Kernel& kernel, const Access& access, const CostModel& costs) {
  const int64_t stride = finest_stride(kernel, access, costs);
  return stride > 1 && stride <= costs.fields.most_fields ? stride : 0;
}

/// The kernel, unrolled until each of its accesses to the buffer stays in one field.
std::optional<Kernel> field_by_field(Kernel kernel, int buffer, int64_t fields) {
  for (int64_t copies = 1;;) {
    const auto wanders = [&](const Access& access) {
      return access.buffer == buffer && !stays_in_one_field(access, fields);
    };
    const auto access = std::ranges::find_if(kernel.accesses, wanders);
    if (access == kernel.accesses.end()) return kernel;
    const auto* const stride =
        std::ranges::find_if(access->strides, [&](const Sym& each) { return each.hint() % fields != 0; });
    const auto axis = static_cast<size_t>(stride - access->strides.begin());
    const Sym size = kernel.axes[axis].size;
    const int64_t count = std::min(size.hint(), fields / std::gcd(fields, stride->hint()));
    copies *= count;
    if (kernel.axes[axis].reduced || kernel.twin != 0 || copies > fields || size.hint() % count != 0)
      return std::nullopt;
    if (!(count == size.hint() ? same(size, count) : divides(count, size))) return std::nullopt;
    if (count < size.hint()) te::split_axis(kernel, axis, count);
    kernel.axes[axis].size = count;
    kernel = te::unroll_axis(kernel, axis);
  }
}

/// Buffers that get their fields separated together, since the same stages go through their records.
struct Family {
  int64_t fields;
  std::set<int> buffers = {};
  /// By step: all their users, unrolled.
  std::map<size_t, Kernel> users = {};
};

class FieldSeparator {
 public:
  FieldSeparator(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), costs_(costs), users_(procedure), is_tried_(procedure.buffers.size()) {}

  void separate_all() {
    for (size_t index = 0; index < procedure_.steps.size(); ++index) {
      const auto* kernel = std::get_if<Kernel>(&procedure_.steps[index]);
      for (size_t k = 0; kernel != nullptr && k < kernel->accesses.size(); ++k) {
        const int64_t fields = fields_of(*kernel, kernel->accesses[k], costs_);
        if (fields == 0 || !is_untried(kernel->accesses[k].buffer)) continue;
        Family family = family_of(kernel->accesses[k].buffer, fields);
        if (pays(family)) separate(family);
      }
    }
  }

 private:
  bool is_untried(int buffer) const { return buffer >= 0 && buffer < std::ssize(is_tried_) && !is_tried_[buffer]; }

  Family family_of(int first, int64_t fields) {
    Family family{fields};
    for (std::vector<int> waiting{first}; !waiting.empty();) {
      const int buffer = waiting.back();
      waiting.pop_back();
      if (!is_untried(buffer)) continue;
      is_tried_[buffer] = true;
      std::map<size_t, Kernel> users = unrolled_users(buffer, family);
      if (!users.empty()) family.buffers.insert(buffer);
      for (auto& [index, user] : users) {
        for (const Access& access : user.accesses) {
          if (fields_of(user, access, costs_) == fields) waiting.push_back(access.buffer);
        }
        family.users.insert_or_assign(index, std::move(user));
      }
    }
    return family;
  }

  /// Empty unless the buffer can join the family.
  std::map<size_t, Kernel> unrolled_users(int buffer, const Family& family) const {
    const Buffer& records = procedure_.buffers[buffer];
    if (records.predates_run() || records.is_live) return {};
    std::map<size_t, Kernel> users;
    std::set<te::DType> dtypes;
    for (const std::vector<size_t>* steps : {&users_.writers[buffer], &users_.readers[buffer]}) {
      for (const size_t index : *steps) {
        const auto known = family.users.find(index);
        const auto* kernel =
            known != family.users.end() ? &known->second : std::get_if<Kernel>(&procedure_.steps[index]);
        std::optional<Kernel> user = kernel != nullptr ? field_by_field(*kernel, buffer, family.fields) : std::nullopt;
        if (!user) return {};
        for (const Access& access : user->accesses) {
          if (access.buffer != buffer) continue;
          if (access.is_gathered() || access.offset.varies()) return {};
          dtypes.insert(access.dtype);
        }
        users.insert_or_assign(index, std::move(*user));
      }
    }
    if (dtypes.size() != 1) return {};
    const int64_t record_bytes = family.fields * static_cast<int64_t>(c10::elementSize(*dtypes.begin()));
    if (records.bytes.hint() < costs_.fields.fewest_records * record_bytes || !divides(record_bytes, records.bytes))
      return {};
    return users;
  }

  /// Whether fewer bytes are left to be moved lane by lane. A field of another buffer still is.
  bool pays(const Family& family) const {
    const auto strided_bytes = [&](const Kernel& kernel, const Access& access) {
      return finest_stride(kernel, access, costs_) > 1 ? kernel.footprint(access) : 0;
    };
    int64_t saved = 0;
    for (const auto& [index, user] : family.users) {
      const auto& original = std::get<Kernel>(procedure_.steps[index]);
      for (const Access& access : original.accesses) saved += strided_bytes(original, access);
      for (const Access& access : user.accesses)
        saved -= family.buffers.contains(access.buffer) ? 0 : strided_bytes(user, access);
    }
    return saved > 0;
  }

  void separate(Family& family) {
    std::map<int, int> first_fields;
    for (const int buffer : family.buffers) {
      first_fields[buffer] = static_cast<int>(procedure_.buffers.size());
      for (int64_t field = 0; field < family.fields; ++field) {
        const int added = procedure_.add_buffer_like(buffer, procedure_.buffers[buffer].bytes / family.fields);
        procedure_.buffers[added].is_block = procedure_.buffers[buffer].is_block;
      }
    }
    // Guarded, since each field is a buffer of its own.
    const auto records_in = [&](Sym elements, int64_t field) {
      TORCH_INTERNAL_ASSERT(same(elements % family.fields, field));
      return elements / family.fields;
    };
    for (auto& [index, user] : family.users) {
      for (Access& access : user.accesses) {
        if (!family.buffers.contains(access.buffer)) continue;
        const int64_t field = access.offset.hint() % family.fields;
        access.buffer = first_fields[access.buffer] + static_cast<int>(field);
        access.offset = records_in(access.offset, field);
        for (Sym& stride : access.strides) stride = same(stride, family.fields) ? 1 : records_in(stride, 0);
      }
      procedure_.steps[index] = te::normalize(user);
    }
  }

  Procedure& procedure_;
  const CostModel& costs_;
  const BufferUsers users_;
  std::vector<bool> is_tried_;
};

}  // namespace

void separate_fields(Procedure& procedure, const CostModel& costs) { FieldSeparator(procedure, costs).separate_all(); }

}  // namespace braid
