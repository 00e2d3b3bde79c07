#include "lowering/passes/procedure.h"

#include <algorithm>
#include <numeric>
#include <ostream>

#include "lowering/passes/lifetimes.h"
#include "lowering/tensorexpr/prologue.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {

Procedure::Procedure(std::vector<Buffer> storages) : buffers(std::move(storages)), final_buffers(buffers.size()) {
  std::iota(final_buffers.begin(), final_buffers.end(), 0);
}

Procedure Procedure::on_storages(std::vector<Buffer> storages) {
  for (Buffer& storage : storages) storage.is_kept = storage.is_input && storage.is_live;
  return Procedure(std::move(storages));
}

int Procedure::add_buffer(Sym bytes) {
  buffers.push_back({bytes});
  return static_cast<int>(buffers.size()) - 1;
}

int Procedure::add_buffer_like(int other, Sym bytes) {
  const int origin = buffers[other].stands_for;
  buffers.push_back({.bytes = bytes, .stands_for = origin >= 0 ? origin : other});
  return static_cast<int>(buffers.size()) - 1;
}

bool Procedure::covers(const te::Kernel& kernel, const te::Store& store) const {
  const te::Access& access = kernel.accesses[store.access];
  if (kernel.footprint(access) != buffers[access.buffer].bytes.hint()) return false;
  const Sym elements = kernel.count(false) * (kernel.moves_along_reduced(access) ? kernel.count(true) : 1);
  return same(elements * static_cast<int64_t>(c10::elementSize(access.dtype)), buffers[access.buffer].bytes);
}

bool has_prologue(const CallStep& call, const Operand& operand) {
  if (!call.prologue) return false;
  const te::Kernel& kernel = call.prologue->formula.kernel;
  return std::ranges::any_of(kernel.stores, [&](const te::Store& store) {
    return &operand == &call.operands[kernel.accesses[store.access].buffer];
  });
}

std::vector<BufferUse> uses_of(const Step& step) {
  std::vector<BufferUse> uses;
  if (const auto* kernel = std::get_if<te::Kernel>(&step)) {
    for (const te::Expr& expr : kernel->exprs) {
      if (expr.reads_memory()) uses.push_back({kernel->accesses[expr.payload].buffer, false});
    }
    for (const te::Store& store : kernel->stores)
      uses.push_back({kernel->accesses[store.access].buffer, true, store.is_piece});
    return uses;
  }
  const auto& call = std::get<CallStep>(step);
  for (const Operand& operand : call.operands) {
    if (!has_prologue(call, operand)) uses.push_back({operand.view.buffer, false});
    if (operand.is_written) uses.push_back({operand.view.buffer, true});
  }
  for (const View& result : call.results) {
    if (result.buffer >= 0) uses.push_back({result.buffer, true});
  }
  return uses;
}

void replace_buffer(Step& step, int from, int to) {
  const auto replace = [&](int& buffer) { buffer = buffer == from ? to : buffer; };
  if (auto* kernel = std::get_if<te::Kernel>(&step)) {
    for (te::Access& access : kernel->accesses) replace(access.buffer);
    return;
  }
  auto& call = std::get<CallStep>(step);
  for (Operand& operand : call.operands) replace(operand.view.buffer);
  for (View& result : call.results) replace(result.buffer);
}

BufferUsers::BufferUsers(const std::vector<Step>& steps, size_t buffers) : readers(buffers), writers(buffers) {
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const BufferUse& use : uses_of(steps[index])) {
      std::vector<size_t>& users = (use.writes ? writers : readers)[use.buffer];
      if (users.empty() || users.back() != index) users.push_back(index);
    }
  }
}

bool BufferUsers::sources_change(const te::Kernel& kernel, size_t from, size_t until) const {
  return std::ranges::any_of(kernel.exprs, [&](const te::Expr& expr) {
    if (!expr.reads_memory()) return false;
    const std::vector<size_t>& steps = writers[kernel.accesses[expr.payload].buffer];
    const auto next = std::ranges::upper_bound(steps, from);
    return next != steps.end() && *next < until;
  });
}

Renaming::Renaming(Procedure& procedure) : procedure_(procedure), current_(procedure.buffers.size()) {
  std::iota(current_.begin(), current_.end(), 0);
  origin_ = current_;
}

void Renaming::apply(Step& step) const {
  if (auto* kernel = std::get_if<te::Kernel>(&step)) {
    for (te::Access& access : kernel->accesses) {
      if (access.buffer >= 0) access.buffer = current_[access.buffer];
    }
    return;
  }
  for (Operand& operand : std::get<CallStep>(step).operands) operand.view.buffer = current_[operand.view.buffer];
}

int Renaming::relocate(int buffer) {
  const int fresh = procedure_.add_buffer_like(buffer, procedure_.buffers[buffer].bytes);
  origin_.resize(procedure_.buffers.size());
  origin_[fresh] = origin_[buffer];
  current_[origin_[buffer]] = fresh;
  Buffer &old = procedure_.buffers[buffer], &next = procedure_.buffers[fresh];
  std::swap(old.is_live, next.is_live);
  next.is_kept = old.is_kept;
  if (old.is_kept) next.moves_to = std::exchange(old.moves_to, fresh);
  return fresh;
}

void Renaming::finish() {
  for (int& buffer : procedure_.final_buffers) buffer = current_[buffer];
}

void for_each_stretch(Procedure& procedure, c10::function_ref<void(Procedure&)> pass) {
  if (procedure.loops.empty()) return pass(procedure);
  // From where each border was to where it is now.
  std::map<size_t, size_t> borders{{procedure.steps.size(), 0}};
  for (const Loop& loop : procedure.loops) borders.insert({{loop.begin, 0}, {loop.end, 0}});
  const std::vector<Lifetime> lifetimes = lifetimes_of(procedure);
  std::vector<Step> steps;
  size_t begin = 0;
  for (auto& [end, new_end] : borders) {
    Procedure stretch(procedure.buffers);
    for (size_t buffer = 0; buffer < lifetimes.size(); ++buffer) {
      const Lifetime& lifetime = lifetimes[buffer];
      stretch.buffers[buffer].is_input |= lifetime.first < begin;
      stretch.buffers[buffer].is_live |= lifetime.last >= end || lifetime.ends_with_loop.has_value();
    }
    for (; begin < end; ++begin) stretch.steps.push_back(std::move(procedure.steps[begin]));
    if (!stretch.steps.empty()) pass(stretch);
    std::ranges::move(stretch.steps, std::back_inserter(steps));
    procedure.buffers.insert(procedure.buffers.end(), stretch.buffers.begin() + std::ssize(procedure.buffers),
                             stretch.buffers.end());
    new_end = steps.size();
  }
  procedure.steps = std::move(steps);
  for (Loop& loop : procedure.loops) std::tie(loop.begin, loop.end) = std::pair(borders[loop.begin], borders[loop.end]);
  std::erase_if(procedure.loops, [](const Loop& loop) { return loop.begin == loop.end; });
}

int add_load(te::Kernel& kernel, const te::Access& access) {
  return kernel.add({te::Op::Load, te::compute_type(access.dtype), {-1, -1, -1}, kernel.add_access(access)});
}

te::Kernel copy_stage(std::vector<te::Axis> axes, const te::Access& from, const te::Access& to,
                      const te::Kernel& cause) {
  te::Kernel copy;
  copy.axes = std::move(axes);
  copy.positions = cause.positions;
  const int value = add_load(copy, from);
  copy.stores.push_back({copy.add_access(to), value});
  return te::normalize(copy);
}

void redirect_store(te::Kernel& stage, const te::Access& destination) {
  stage.stores[0].access = stage.add_access(destination);
  stage = te::normalize(stage);
}

void merge_positions(te::Kernel& into, const te::Kernel& from) {
  std::vector<int> merged;
  std::ranges::set_union(into.positions, from.positions, std::back_inserter(merged));
  into.positions = std::move(merged);
}

std::ostream& operator<<(std::ostream& out, const Procedure& procedure) {
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    for (auto loop = procedure.loops.rbegin(); loop != procedure.loops.rend(); ++loop) {
      if (loop->begin == index) out << "for each of " << loop->count << " blocks, up to " << loop->counter << " {\n";
    }
    const Step& step = procedure.steps[index];
    if (const auto* call = std::get_if<CallStep>(&step)) {
      out << "call #" << call->position << " of " << call->routine->name()
          << (call->has_epilogue ? ", with the next kernel as its epilogue\n" : "\n");
      for (const Operand& operand : call->operands)
        out << (operand.is_written ? "  updates " : "  reads ") << operand.view << '\n';
      if (call->prologue) out << "  computes operands from the others by the " << call->prologue->formula.kernel;
      for (const View& result : call->results) {
        if (result.buffer >= 0) out << "  writes " << result << '\n';
      }
    } else {
      out << std::get<te::Kernel>(step);
    }
    for (auto ended = std::ranges::count(procedure.loops, index + 1, &Loop::end); ended > 0; --ended) out << "}\n";
  }
  return out;
}

}  // namespace braid
