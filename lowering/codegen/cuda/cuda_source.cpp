#include "lowering/codegen/cuda/cuda_source.h"

#include <c10/util/StringUtil.h>

#include "lowering/codegen/cuda/cuda_loops.h"
#include "lowering/loops/print.h"

namespace braid {
namespace {

std::string header_of(const loops::Printed& printed, const CudaSchedule& schedule, std::vector<std::string>& types) {
  std::string text = "INLINE void BODY(const Place place";
  const auto add = [&](const std::string& type, const char* qualifier, const std::string& name) {
    types.push_back(type);
    text += c10::str(", ", type, qualifier, name);
  };
  for (const auto& [type, name] : printed.pointers) add(type, " __restrict__ ", name);
  for (size_t k = 0; k < printed.sizes.size(); ++k) add("i64", " ", c10::str("size", k));
  add("const i64*", " __restrict__ ", "scalars");
  add("unsigned*", " ", "counters");
  add("i64*", " ", "partials");
  text += c10::str(") {\n  VECTOR_TYPES(", schedule.lanes.count, ");\n  typedef unsigned",
                   schedule.has_wide_indices ? " long long" : "", " Index;\n");
  text +=
      "  const Index thread = threadIdx.x, block = place.block, blocks = place.blocks, split = place.split, "
      "splits = place.splits;\n";
  for (size_t k = 0; k < printed.sizes.size(); ++k) text += c10::str("  const Index n", k, " = size", k, ";\n");
  return text;
}

}  // namespace

CudaSource print_cuda_source(const te::Kernel& kernel, const CudaSchedule& schedule) {
  const CudaUnits units(kernel, schedule);
  const loops::Printed printed = loops::print(make_cuda_loops(kernel, schedule), kernel, "#pragma unroll");
  CudaSource source;
  source.body = header_of(printed, schedule, source.parameter_types) + printed.body + "}\n";
  source.sizes = printed.sizes;
  source.threads = schedule.outer_threads * schedule.inner_threads;
  source.has_barriers = kernel.reduces();
  const std::optional<int> band = kernel.band_axis();
  source.blocks = band ? units.outer / kernel.axes[*band].size : ceil_div(units.outer, schedule.outer_threads);
  if (schedule.can_split) {
    source.max_splits = ceil_div(units.inner, schedule.inner_threads * schedule.units_per_split);
    source.partial_bytes = partial_words(kernel, schedule) * static_cast<int64_t>(sizeof(int64_t));
  }
  return source;
}

}  // namespace braid
