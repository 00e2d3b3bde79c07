#include "lowering/codegen/cpu/cpu_source.h"

#include <c10/util/StringUtil.h>

#include "lowering/codegen/cpu/cpu_loops.h"
#include "lowering/loops/print.h"

namespace braid {

CpuSource print_cpu_source(const te::Kernel& kernel, const CpuSchedule& schedule) {
  loops::Printed printed = loops::print(make_cpu_loops(kernel, schedule), kernel, "#pragma GCC unroll");
  std::string text =
      "extern \"C\" void KERNEL(void* const* pointers, const i64* sizes, const i64* scalars, Index begin, Index end,\n"
      "                       Index split, Index splits, i64* partials) {\n";
  text += schedule.lane_bytes == 1 ? "  BYTE_VECTOR_TYPES;\n"
                                   : c10::str("  VECTOR_TYPES(kVectorBytes / ", schedule.lane_bytes, ");\n");
  for (size_t k = 0; k < printed.pointers.size(); ++k) {
    const auto& [type, name] = printed.pointers[k];
    text += c10::str("  ", type, " const ", name, " = (", type, ")pointers[", k, "];\n");
  }
  for (size_t k = 0; k < printed.sizes.size(); ++k) text += c10::str("  const Index n", k, " = sizes[", k, "];\n");
  if (schedule.takes_any_length) printed.sizes[0] = schedule.lane_axis >= 0 ? kernel.axes[schedule.lane_axis].size : 1;
  return {text + printed.body + "}\n", std::move(printed.sizes)};
}

}  // namespace braid
