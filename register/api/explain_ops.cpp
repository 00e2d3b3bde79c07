// The ops behind torch.braid.explain. An explanation goes to Python as dicts and lists, whose keys are the fields in
// python/torch_braid/_explain/findings.py.

#include "backend/explain/explain.h"
#include "backend/explain/python_stack.h"
#include "backend/record/recorder.h"
#include "register/registrations.h"

namespace braid {
namespace {

c10::IValue python_record(std::initializer_list<std::pair<const char*, c10::IValue>> fields) {
  c10::impl::GenericDict record(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [name, value] : fields) record.insert(name, value);
  return record;
}

template <class Items>
c10::IValue python_list(const Items& items);

c10::IValue to_python(const SourceLine& line) {
  return line.file == nullptr ? c10::IValue() : python_record({{"file", *line.file}, {"number", line.number}});
}

c10::IValue to_python(const ModuleCall& module) {
  return python_record({{"name", module.name}, {"class_name", module.class_name}});
}

c10::IValue to_python(const Explanation::Site& site) {
  const Origin& origin = site.origin;
  return python_record(
      {{"line", to_python(origin.line)},
       {"caller", to_python(origin.caller)},
       {"modules", python_list(origin.modules != nullptr ? *origin.modules : std::vector<ModuleCall>())},
       {"is_gradient", origin.is_gradient},
       {"ops", site.ops},
       {"python_seconds", site.python_seconds},
       {"recording_seconds", site.recording_seconds},
       {"learning_seconds", site.learning_seconds},
       {"elsewhere_seconds", site.elsewhere_seconds}});
}

c10::IValue to_python(const Explanation::Total& total) {
  return python_record({{"count", total.count}, {"seconds", total.seconds}});
}

c10::IValue to_python(const Explanation::Op& op) {
  return python_record({{"name", op.name}, {"signature", op.signature}, {"site", op.site}});
}

c10::IValue to_python(const Explanation::Buffer& buffer) {
  return python_record(
      {{"label", buffer.label}, {"bytes", buffer.bytes}, {"is_input", buffer.is_input}, {"is_live", buffer.is_live}});
}

c10::IValue to_python(const std::pair<const std::string, Explanation::Work>& entry) {
  const auto& [computed_by, work] = entry;
  return python_record({{"computed_by", computed_by}, {"runs", to_python(work.runs)}, {"operations", work.operations}});
}

c10::IValue to_python(const Explanation::Step& step) {
  c10::Dict<std::string, int64_t> uncaptured;
  for (const auto& [obstacle, runs] : step.uncaptured) uncaptured.insert(obstacle, runs);
  c10::Dict<int64_t, double> seconds_by_site;
  for (const auto& [site, seconds] : step.seconds_by_site) seconds_by_site.insert(site, seconds);
  return python_record({{"is_kernel", step.is_kernel},
                        {"is_interpreted", step.is_interpreted},
                        {"ops", step.ops},
                        {"reads", step.reads},
                        {"writes", step.writes},
                        {"refusal", step.refusal},
                        {"source", step.source},
                        {"launches", step.launches},
                        {"blocks", step.blocks},
                        {"calls", step.calls},
                        {"seconds", step.seconds},
                        {"bytes", step.bytes},
                        {"uncaptured", uncaptured},
                        {"products", step.products},
                        {"work", python_list(step.work)},
                        {"seconds_by_site", seconds_by_site}});
}

c10::IValue to_python(const Explanation::WideValue& value) {
  return python_record({{"buffer", value.buffer},
                        {"op", value.op},
                        {"bytes", value.bytes},
                        {"blocks", value.blocks},
                        {"why_whole", value.why_whole}});
}

c10::IValue to_python(const Compile& compile) {
  return python_record({{"cause", compile.cause},
                        {"seconds", compile.seconds},
                        {"kernels", compile.kernels},
                        {"failed", compile.failed}});
}

c10::IValue to_python(const Explanation::Plan& plan) {
  return python_record({{"graph", plan.graph},
                        {"why_unplanned", plan.why_unplanned},
                        {"ops", python_list(plan.ops)},
                        {"buffers", python_list(plan.buffers)},
                        {"steps", python_list(plan.steps)},
                        {"compiles", python_list(plan.compiles)},
                        {"wide_values", python_list(plan.wide_values)},
                        {"peak_bytes", plan.peak_bytes},
                        {"peak_bytes_as_recorded", plan.peak_bytes_as_recorded},
                        {"runs", plan.runs},
                        {"sizes_vary", plan.sizes_vary}});
}

c10::IValue to_python(const std::pair<const Explanation::Flush, Explanation::FlushCosts>& entry) {
  const auto& [forced, costs] = entry;
  return python_record({{"site", forced.site},
                        {"reason", forced.reason},
                        {"plan", forced.plan == Explanation::kUnlisted ? c10::IValue() : forced.plan},
                        {"total", to_python(costs.runs)},
                        {"overhead_seconds", costs.overhead_seconds},
                        {"carried_bytes", costs.carried_bytes},
                        {"compiles", costs.compiles}});
}

c10::IValue to_python(const std::pair<const Explanation::ImmediateOp, Explanation::Total>& entry) {
  const auto& [op, total] = entry;
  return python_record({{"site", op.site}, {"name", op.name}, {"reason", op.reason}, {"total", to_python(total)}});
}

c10::IValue to_python(const Explanation& explanation) {
  return python_record({{"plans", python_list(explanation.plans)},
                        {"sites", python_list(explanation.sites)},
                        {"flushes", python_list(explanation.flushes)},
                        {"immediate_ops", python_list(explanation.immediate_ops)},
                        {"unlisted_runs", to_python(explanation.unlisted_runs)},
                        {"compile_seconds", explanation.compile_seconds},
                        {"measuring_seconds", explanation.measuring_seconds}});
}

template <class Items>
c10::IValue python_list(const Items& items) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const auto& item : items) list.push_back(to_python(item));
  return list;
}

template <Explanation (*kGet)(int64_t)>
void explanation_kernel(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  stack->back() = to_python(kGet(stack->back().toInt()));
}

}  // namespace

void define_explain_ops(torch::Library& library) {
  library.def("_start_explaining", [](std::vector<std::string> internal, std::vector<std::string> libraries) {
    flush("an explain block begins");
    // Or its graphs would run unplanned, and beside a compiler.
    wait_for_planner();
    set_code_folders({std::move(internal), std::move(libraries)});
    return start_explaining();
  });
  library.def("_read_explanation(int number) -> Any",
              torch::CppFunction::makeFromBoxedFunction<&explanation_kernel<&read_explanation>>());
  library.def("_stop_explaining(int number) -> Any",
              torch::CppFunction::makeFromBoxedFunction<&explanation_kernel<&stop_explaining>>());
  library.def("_flush_for_explanation", [] { flush("the explain block ends"); });
}

}  // namespace braid
