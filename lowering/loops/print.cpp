#include "lowering/loops/print.h"

#include <c10/util/StringUtil.h>

#include "lowering/loops/spelling.h"

namespace braid::loops {
namespace {

/// Values are named v<k>, accumulators a<k> and pointers p<k>.
class Printer {
 public:
  Printer(const Nest& nest, const te::Kernel& kernel, const char* unrolling_pragma)
      : kernel_(kernel), nest_(nest), spell_(kernel, nest), unrolling_pragma_(unrolling_pragma) {}

  Printed print_all() && {
    for (const Statement& statement : nest_.body) std::visit(*this, statement.does);
    Printed printed{std::move(text_), {}, spell_.sizes()};
    for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
      if (kernel_.accesses[access].buffer < 0) continue;
      printed.pointers.push_back(
          {c10::str(kernel_.is_stored(access) ? "" : "const ", memory_type(kernel_.accesses[access].dtype), '*'),
           c10::str('p', access)});
    }
    return printed;
  }

  void operator()(const Let& let) { line("const Index ", let.name, " = ", let.value, ';'); }
  void operator()(const BindAxis& bind) { (*this)(Let{name_of_axis(bind.axis), bind.value}); }
  void operator()(const Loop& loop) {
    if (loop.unrolling) line(unrolling_pragma_, *loop.unrolling == Loop::kWhole ? "" : c10::str(' ', *loop.unrolling));
    const std::string& counter = loop.counter;
    block(loop.body, "for (Index ", counter, " = ", loop.first, "; ", counter, " < ", loop.end, "; ", counter,
          " += ", loop.step, ") ");
  }
  void operator()(const When& when) {
    when.condition.is(1) ? block(when.body) : block(when.body, "if (", when.condition, ") ");
  }
  void operator()(const Leave& leave) {
    constexpr std::array kWords{"continue", "break", "return"};
    line("if (", leave.condition, ") ", kWords[static_cast<size_t>(leave.what)], ';');
  }
  void operator()(const Barrier& barrier) {
    constexpr std::array kLines{"__syncthreads();", "if (!finishes_last(counters, place)) return;",
                                "finish_streaming();"};
    line(kLines[static_cast<size_t>(barrier.kind)]);
  }

  void operator()(const Compute& compute) { define(compute.value, spell_.value(kernel_.exprs[compute.value])); }
  void operator()(const Store& store) {
    line(spell_.transfer("store", kernel_.stores[store.store].access, type_of(store.value),
                         c10::str(", v", store.value)),
         ';');
  }
  void operator()(const StorePair& pair) {
    const te::Store &first = kernel_.stores[pair.first_store], &second = kernel_.stores[pair.first_store + 1];
    line("store_pair<", type_of(first.value), ">(", spell_.address(first.access), ", v", first.value, ", ",
         spell_.address(second.access), ", v", second.value, ", lanes);");
  }
  void operator()(const Prefetch& prefetch) {
    line("__builtin_prefetch(", spell_.address(prefetch.access), " + ", prefetch.elements_ahead, ");");
  }
  void operator()(const DeclareStash& stash) {
    line(type_of(stash.value), " stash", stash.value, '[', stash.slots, "];");
  }
  void operator()(const Stash& stash) { line("stash", stash.value, '[', stash.slot, "] = v", stash.value, ';'); }
  void operator()(const Fetch& fetch) { define(fetch.value, "stash", fetch.value, '[', fetch.slot, ']'); }
  void operator()(const DeclarePatch& patch) {
    line("alignas(kVectorBytes) Word<sizeof(*p", patch.access, ")> patch", patch.access, '[', patch.rows * patch.width,
         "];");
    patch_widths_[patch.access] = patch.width;
  }
  void operator()(const MovePatch& move) {
    const Index stride = kernel_.accesses[move.access].strides[nest_.lane_axis];
    line("move_patch<", move.is_inwards, ">((Word<sizeof(*p", move.access, ")>*)(", spell_.address(move.access), "), ",
         stride, ", ", move.along_lanes, ", ", move.rows, ", patch", move.access, ", ", patch_widths_.at(move.access),
         ");");
  }

  void operator()(const DeclareAccumulators& accumulators) {
    const int id = accumulators.reduction;
    line("Accumulator<", type_of(id), ", ", fold_of(id),
         accumulators.accumulation != nullptr ? c10::str(", ", accumulators.accumulation) : "", "> a", id, '[',
         accumulators.slots, "];");
    if (accumulators.settles) line(type_of(id), " settled", id, '[', accumulators.slots, "];");
    if (accumulators.bundle > 1) line(type_of(id), " bundle", id, '[', accumulators.bundle, "];");
    accumulators_.insert_or_assign(id, accumulators);
  }
  void operator()(const Accumulate& step) {
    using enum Accumulate::Action;
    const int id = step.reduction, operand = kernel_.exprs[id].args[0];
    const std::string place = c10::str(id, '[', spell_.index(step.slot), ']'), own = 'a' + place;
    switch (step.action) {
      case Start:
        if (accumulators_.at(id).settles) line("settled", place, " = ", type_of(id), "{};");
        return line(own, ".start(", identity_of(id), ");");
      case Add:
        return line(own, ".add(v", operand, ");");
      case AddFirstLanes:
      case AddLanesFrom:
        return line(own, step.action == AddFirstLanes ? ".add(first_lanes(v" : ".add(lanes_from(v", operand, ", ",
                    step.number, ", ", identity_of(id), "));");
      case Bundle:
        return line("bundle", id, '[', step.number, "] = v", operand, ';');
      case AddBundle:
        return line(own, ".add(fold_bundle<", fold_of(id), ", ", accumulators_.at(id).bundle, ">(bundle", id, "));");
      case Settle:
        return line("settle(", own, ".total, settled", place, ");");
      case AddSettled:
        return line(own, ".add(settled", place, ");");
      case FinishEachLane:
      case FinishAllLanes:
        return define(id, own, step.action == FinishEachLane ? ".each_lane()" : ".all_lanes()");
    }
  }
  void operator()(const FoldThreads& fold) {
    line('a', fold.reduction, fold.joins_lanes ? "[0].fold_all_lanes<" : "[0].fold_each_lane<", fold.threads, ", ",
         fold.group_bits, ">();");
  }
  void operator()(const Exchange& exchange) {
    line('a', exchange.reduction, '[', exchange.slot, exchange.saves ? "].save<" : "].merge<", exchange.lanes,
         ">(partials + ", exchange.word, ", ", exchange.element,
         exchange.saves ? "" : ", " + identity_of(exchange.reduction), ");");
  }
  void operator()(const SumBand& step) {
    const te::Store& store = kernel_.stores[step.store];
    const std::string sum = c10::str("band", step.store, '[', spell_.index(step.slot), ']');
    switch (step.action) {
      case SumBand::Action::Declare:
        return line(type_of(store.value), ' ', sum, " = {};");
      case SumBand::Action::Add:
        return line(sum, " = op_add(", sum, ", v", store.value, ");");
      case SumBand::Action::Fold:
        return line(sum, " = fold_threads<fold_add, ", step.threads, ", ", step.group_bits, ">(", sum, ");");
      case SumBand::Action::Store:
        return line(spell_.transfer("store", store.access, type_of(store.value), ", " + sum), ';');
    }
  }

  void operator()(const DeclareScan& declared) {
    const te::Expr& scan = kernel_.exprs[declared.scan];
    line(scan.folds(te::Folding::Wide) ? "WideScanner<" : "Scanner<", scan.type, ", scan_",
         te::traits(scan.op).spelling, ", ", declared.threads_on_a_line, "> a", declared.scan, '[', declared.slots,
         "];");
  }
  void operator()(const AdvanceScan& step) {
    define(step.scan, 'a', step.scan, '[', step.slot, "].next(v", c10::Join(", v", kernel_.exprs[step.scan].operands()),
           ')');
  }

 private:
  te::DType type_of(int value) const { return kernel_.exprs[value].type; }
  std::string identity_of(int reduction) const { return literal(te::identity_of(kernel_.exprs[reduction])); }
  std::string fold_of(int reduction) const {
    return c10::str("fold_", te::traits(kernel_.exprs[reduction].op).spelling);
  }

  void put(const Index& index) { text_ += spell_.index(index); }
  void put(te::DType type) { text_ += c10::toString(type); }
  template <class Part>
  void put(const Part& part) {
    if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text_ += std::to_string(part);
    } else {
      text_ += part;
    }
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * depth_, ' ');
    (put(parts), ...);
    text_ += '\n';
  }
  template <class... Parts>
  void define(int value, const Parts&... parts) {
    line("const ", type_of(value), " v", value, " = ", parts..., ';');
  }
  template <class... Parts>
  void block(const Block& body, const Parts&... opening) {
    line(opening..., '{');
    ++depth_;
    for (const Statement& statement : body) std::visit(*this, statement.does);
    --depth_;
    line('}');
  }

  const te::Kernel& kernel_;
  const Nest& nest_;
  Speller spell_;
  const char* unrolling_pragma_;
  /// By reduction, and by access.
  std::map<int, DeclareAccumulators> accumulators_;
  std::map<int, int64_t> patch_widths_;
  size_t depth_ = 1;
  std::string text_;
};

}  // namespace

Printed print(const Nest& nest, const te::Kernel& kernel, const char* unrolling_pragma) {
  return Printer(nest, kernel, unrolling_pragma).print_all();
}

}  // namespace braid::loops
