#include "lowering/codegen/cpu/prologue_tile.h"

#include <ATen/ceil_div.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <numeric>
#include <set>

#include "lowering/codegen/cpu/instruction_set.h"
#include "lowering/codegen/cpu/vector/few_rows.h"
#include "lowering/cores.h"
#include "lowering/loops/spelling.h"

namespace braid {
namespace {

/// A shuffle of bytes reaches no further.
constexpr int64_t kShuffledBytes = 16;
/// Memory answers in about the time that a core takes to use this much.
constexpr int64_t kPrefetchedBytesAhead = 4096;
/// The processor keeps up by itself with a stream of which a tile takes less.
constexpr int64_t kFewestStreamedBytes = 8;

std::string listed(const std::vector<int64_t>& numbers) { return c10::Join(", ", numbers); }

/// Whether `repeated_bytes` can load so many.
bool can_be_repeated(int64_t bytes) {
  return bytes > 1 && bytes <= kShuffledBytes && std::has_single_bit(static_cast<uint64_t>(bytes));
}

}  // namespace

TilePrinter::TilePrinter(const MatrixFormula& formula, TileShape shape, std::optional<Code> code, bool rounds_quickly)
    : formula_(formula),
      kernel_(formula.kernel),
      shape_(shape),
      lanes_(float_lanes()),
      code_(code),
      rounds_quickly_(rounds_quickly),
      differs_by_lane_(differs_within(formula, lanes_)) {
  for (const te::Expr& expr : kernel_.exprs) {
    is_invariant_.push_back(
        std::ranges::all_of(expr.operands(), [&](int operand) -> bool { return is_invariant_[operand]; }) &&
        (!expr.has_access() || start_of(kernel_.accesses[expr.payload]).empty()));
  }
}

bool TilePrinter::suits(const MatrixFormula& formula, TileShape shape) {
  const int64_t length = formula.line_length();
  for (size_t axis = 0; axis < formula.kernel.axes.size(); ++axis) {
    const int64_t place = formula.place_value(axis);
    const int64_t tile = axis < formula.line_axes ? shape.lines * length : shape.positions;
    if (place % tile != 0 && tile % place != 0) return false;
  }
  const std::vector<bool> differs = differs_within(formula, kPrologueRun);
  return length % shape.positions == 0 && std::ranges::all_of(formula.kernel.exprs, [&](const te::Expr& expr) {
           if (expr.op == te::Op::Gather && differs[expr.args[0]]) {
             const Syms& strides = formula.kernel.accesses[expr.payload].strides;
             for (size_t axis = 0; axis < strides.size(); ++axis) {
               if (!strides[axis].is(0) && formula.place_value(axis) < kPrologueRun) return false;
             }
           }
           return expr.type != te::DType::Double || expr.op == te::Op::Scalar || expr.op == te::Op::Constant;
         });
}

std::string TilePrinter::define(const std::string& text, bool is_invariant) {
  const auto [known, is_new] = names_.try_emplace(text, c10::str('v', names_.size()));
  const std::string statement = c10::str("const auto ", known->second, " = ", text);
  if (is_new && is_invariant) before_loops_ += "  " + statement + ";\n";
  if (is_new && !is_invariant) add_statement(statement);
  return known->second;
}

/// Terms to be added, for the offset of the tile's first element. It is empty if that is 0 for all tiles.
std::string TilePrinter::start_of(const te::Access& access) const {
  std::string terms;
  for (size_t axis = 0; axis < kernel_.axes.size(); ++axis) {
    const bool is_of_lines = axis < formula_.line_axes, is_outermost = axis == 0 || axis == formula_.line_axes;
    const int64_t place = formula_.place_value(axis) / (is_of_lines ? formula_.line_length() : 1);
    const int64_t size = axis == 0 ? INT32_MAX : kernel_.axes[axis].size.hint();
    if (!access.moves_along(axis) || place * size <= (is_of_lines ? shape_.lines : shape_.positions)) continue;
    terms += c10::str(" + (i64)(", is_of_lines ? line_ : "position", " / ", place,
                      is_outermost ? "" : c10::str(" % ", size), ") * ", access.strides[axis].hint());
  }
  return terms;
}

std::string TilePrinter::address(int64_t access, int64_t offset) const {
  const te::Access& place = kernel_.accesses[access];
  return c10::str("(const ", loops::memory_type(place.dtype), "*)p", place.buffer, start_of(place), " + ", offset);
}

std::vector<int64_t> TilePrinter::offsets_of_lanes(const te::Access& access, int64_t element) const {
  std::vector<int64_t> offsets(lanes_);
  for (int64_t& offset : offsets) offset = access.offset.hint() + offset_at(formula_, access, element++);
  return offsets;
}

std::string TilePrinter::load(const te::Expr& expr, int64_t element, const std::string& shift) const {
  const te::Access& access = kernel_.accesses[expr.payload];
  std::vector<int64_t> offsets = offsets_of_lanes(access, element), adjacent(lanes_);
  const auto [first, last] = std::ranges::minmax(offsets);
  for (int64_t& offset : offsets) offset -= first;
  std::iota(adjacent.begin(), adjacent.end(), 0);
  const std::string start = address(expr.payload, first) + shift;
  if (first == last) return c10::str("load_one<", expr.type, ">(", start, ')');
  if (offsets == adjacent) return c10::str("load_adjacent<", expr.type, ">(", start, ", kLanes)");
  const auto bytes = (last - first + 1) * static_cast<int64_t>(c10::elementSize(access.dtype));
  if (expr.type == te::DType::Int && access.dtype != te::DType::Short && can_be_repeated(bytes))
    return c10::str("load_nearby<Int, ", bytes, ", ", listed(offsets), ">(", start, ')');
  return c10::str("load_at<", expr.type, ", ", listed(offsets), ">(", start, ')');
}

/// Adjacent ones are converted two vectors at a time.
std::optional<std::string> TilePrinter::float8_from_memory(const te::Expr& expr, int64_t element) const {
  const auto dtype = static_cast<te::DType>(expr.payload);
  if (expr.op != te::Op::FromBits || !te::is_readable_float8(dtype) || kernel_.exprs[expr.args[0]].op != te::Op::Load)
    return std::nullopt;
  const int64_t load = kernel_.exprs[expr.args[0]].payload, half = element / lanes_ % 2,
                first = element - half * lanes_;
  const te::Access& access = kernel_.accesses[load];
  const int64_t offset = offset_at(formula_, access, first);
  for (int64_t k = 0; k < 2 * lanes_; ++k) {
    if (access.dtype != te::DType::Char || offset_at(formula_, access, first + k) != offset + k) return std::nullopt;
  }
  return c10::str("load_float8<", loops::memory_type(dtype), ", ", half, ">(",
                  address(load, access.offset.hint() + offset), ')');
}

std::string TilePrinter::gather(const te::Expr& expr, Lanes& lanes) {
  const te::Access& access = kernel_.accesses[expr.payload];
  const std::string shift = value(expr.args[0], lanes);
  if (!differs_by_lane_[expr.args[0]]) return load(expr, lanes.element, c10::str(" + first_lane(", shift, ')'));
  const std::string start = address(expr.payload, offsets_of_lanes(access, lanes.element)[0]);
  const int64_t entries = access.gather_reach.hint() + 1;
  if (expr.type != te::DType::Float || entries > kCodeValues || access.gather_step.hint() != 1)
    return c10::str("load_gathered<", expr.type, ">(", start, ", kLanes, 0, ", shift, ')');
  const std::string table = define(c10::str("load_sixteen(", start, ", ", entries, ')'), start_of(access).empty());
  return c10::str("look_up_in(", table, ", convert<Int>(", shift, "))");
}

std::string TilePrinter::spelling(int id, Lanes& lanes) {
  const te::Expr& expr = kernel_.exprs[id];
  if (expr.op == te::Op::Load) return load(expr, lanes.element, "");
  if (expr.op == te::Op::Gather) return gather(expr, lanes);
  if (expr.op == te::Op::Index) {
    const te::Access& access = kernel_.accesses[expr.payload];
    return c10::str(expr.type, '{', listed(offsets_of_lanes(access, lanes.element)), "} + splat<", expr.type, ">(0",
                    start_of(access), ')');
  }
  if (std::optional<std::string> loaded = float8_from_memory(expr, lanes.element)) return std::move(*loaded);
  std::vector<std::string> operands;
  for (const int operand : expr.operands()) operands.push_back(value(operand, lanes));
  if (rounds_quickly_ && expr.op == te::Op::Narrow && static_cast<te::DType>(expr.payload) == c10::kBFloat16)
    return c10::str("round_ordinary_number(", operands[0], ')');
  if (expr.op == te::Op::Bound) return c10::str("bound(", c10::Join(", ", operands), ", kLanes)");
  return loops::computed_value(expr, operands);
}

std::string TilePrinter::value(int id, Lanes& lanes) {
  const auto known = lanes.values.find(id);
  if (known != lanes.values.end()) return known->second;
  std::string name = define(spelling(id, lanes), is_invariant_[id]);
  return lanes.values[id] = std::move(name);
}

/// Its entry number k is the element whose code has k for its low four bits.
std::string TilePrinter::computed_table(Lanes lanes) {
  const Code& code = code_.value();
  const auto entries = [&](std::vector<int64_t> numbers) {
    for (int64_t& number : numbers) number = code.lowest + ((number - code.lowest) & (kCodeValues - 1));
    Lanes with_codes = lanes;
    with_codes.values[code.expr] = define(c10::str("Int{", listed(numbers), '}'), /*is_invariant=*/true);
    return value(kernel_.stores[0].value, with_codes);
  };
  if (lanes_ == kCodeValues) {
    std::vector<int64_t> numbers(kCodeValues);
    std::iota(numbers.begin(), numbers.end(), 0);
    return c10::str("Sixteen{", entries(numbers), '}');
  }
  const std::string first = entries({0, 1, 2, 3, 8, 9, 10, 11}), second = entries({4, 5, 6, 7, 12, 13, 14, 15});
  return c10::str("planes_of(", first, ", ", second, ')');
}

int64_t TilePrinter::key_values() const {
  const te::Access& key = kernel_.accesses[kernel_.exprs[code_.value().key.value()].payload];
  return int64_t{1} << (CHAR_BIT * c10::elementSize(key.dtype));
}

std::string TilePrinter::making_of_tables() && {
  const te::Expr& key = kernel_.exprs[code_.value().key.value()];
  is_invariant_.assign(is_invariant_.size(), false);  // the key changes here, even if all tiles have the same
  const char* const type = loops::memory_type(kernel_.accesses[key.payload].dtype);
  const std::string loaded = define(c10::str("load_one<", key.type, ">((const ", type, "*)&key)"), false);
  const std::string table = computed_table({0, {{code_.value().key.value(), loaded}}});
  add_statement(c10::str("tables[key] = ", lanes_ == kCodeValues ? table : "to_store(" + table + ')'));
  return c10::str("  static ", lanes_ == kCodeValues ? "Sixteen" : "StoredPlanes", " tables[", key_values(), "];\n",
                  "  if (out == nullptr) {\n", before_loops_, "    for (int key = 0; key < ", key_values(),
                  "; ++key) {\n", in_loop(), "    }\n    return;\n  }\n");
}

std::string TilePrinter::table_for(int64_t run) {
  const std::optional<int>& key = code_.value().key;
  if (!key) return define(computed_table({run}), /*is_invariant=*/false);
  const int64_t access = kernel_.exprs[*key].payload;
  const std::string entry = c10::str("tables[*(const unsigned ", key_values() > UINT8_MAX + 1 ? "short" : "char", "*)(",
                                     address(access, offsets_of_lanes(kernel_.accesses[access], run)[0]), ")]");
  return define(lanes_ == kCodeValues ? entry : "from_store(" + entry + ')', /*is_invariant=*/false);
}

std::string TilePrinter::index_of_code(int64_t element) {
  Lanes lanes{element};
  return value(code_.value().expr, lanes);
}

std::string TilePrinter::codes_in_bytes(int64_t run) {
  if (const std::optional<std::vector<Nibble>> nibbles = nibbles_of(formula_, code_.value(), run, shape_.positions)) {
    const auto [first, last] = std::ranges::minmax(*nibbles, {}, &Nibble::number);
    const int64_t first_byte = first.number >> 1, bytes = (last.number >> 1) - first_byte + 1;
    // In the order of `pack_codes`: a byte's number has the bits of its element's, from the lowest, at these places.
    constexpr std::array kPlacesOfBits{1, 2, 4, 0, 3};
    std::vector<int64_t> numbers(kPrologueRun);
    for (size_t element = 0; element < numbers.size(); ++element) {
      size_t byte = 0;
      for (size_t bit = 0; bit < kPlacesOfBits.size(); ++bit) byte |= (element >> bit & 1) << kPlacesOfBits[bit];
      numbers[byte] = (*nibbles)[element].number - 2 * first_byte;
    }
    const std::string start = address(first.access, kernel_.accesses[first.access].offset.hint());
    if (can_be_repeated(bytes))
      return c10::str("load_codes<", bytes, ", ", listed(numbers), ">((const char*)(", start, ") + ", first_byte, ')');
  }
  std::vector<std::string> vectors;
  for (int64_t first = run; first < run + kPrologueRun; first += lanes_)
    vectors.push_back(index_of_code(first) + (code_.value().lowest != 0 ? " & 15" : ""));
  return c10::str("pack_codes(", c10::Join(", ", vectors), ')');
}

std::string TilePrinter::vector_at(int64_t line, int64_t position) {
  const int64_t element = line * formula_.line_length() + position, run = element - position % kPrologueRun;
  if (!code_) {
    Lanes lanes{element};
    return value(kernel_.stores[0].value, lanes);
  }
  const std::string table = table_for(run);
  const std::string codes = lanes_ == kCodeValues ? index_of_code(element) : codes_in_bytes(run);
  const std::string found = define(c10::str("look_up_in(", table, ", ", codes, ')'), /*is_invariant=*/false);
  return lanes_ == kCodeValues ? found : c10::str(found, ".parts[", position % kPrologueRun / lanes_, ']');
}

void TilePrinter::print_side_by_side(int64_t tiles, bool interleaves, c10::function_ref<void(int64_t)> print) {
  const auto first = std::ssize(in_loop_);
  std::vector<std::vector<std::string>> by_tile;
  for (int64_t k = 0; k < tiles; ++k) {
    line_ = c10::str("(line + ", k, " * spacing)");
    print(k);
    if (!interleaves) continue;
    by_tile.emplace_back(in_loop_.begin() + first, in_loop_.end());
    in_loop_.resize(first);
  }
  if (!interleaves) return;
  // The first tile also defines the values that all tiles share. Aligning the tiles at their ends keeps each statement
  // after its counterpart in the first tile.
  for (size_t to_come = by_tile[0].size(); to_come > 0; --to_come) {
    for (std::vector<std::string>& own : by_tile) {
      if (to_come <= own.size()) in_loop_.push_back(std::move(own[own.size() - to_come]));
    }
  }
}

void TilePrinter::add_prefetches(bool goes_on_into_next_line) {
  const int64_t length = formula_.line_length(), tiles_in_a_line = length / shape_.positions;
  for (const te::Expr& expr : kernel_.exprs) {
    if (expr.op != te::Op::Load) continue;
    const te::Access& access = kernel_.accesses[expr.payload];
    const auto width = static_cast<int64_t>(c10::elementSize(access.dtype));
    std::set<int64_t> in_tile;
    for (int64_t k = 0; k < shape_.lines * shape_.positions; ++k)
      in_tile.insert(offset_at(formula_, access, k / shape_.positions * length + k % shape_.positions) * width);
    // An access that advances little from line to line is in cache already, or the hardware prefetcher follows it.
    const int64_t bytes = std::ssize(in_tile) * width,
                  step = offset_at(formula_, access, shape_.lines * length) * width;
    if (step <= 0 || step * kCacheLineBytes < bytes * tiles_in_a_line) continue;
    const std::string start = c10::str("(const char*)(", address(expr.payload, access.offset.hint()), ") + ");
    if (goes_on_into_next_line && bytes < kFewestStreamedBytes) continue;
    const int64_t ahead = goes_on_into_next_line ? kFewRowsBytesAhead : at::round_up(kPrefetchedBytesAhead, step);
    for (auto next = in_tile.begin(); next != in_tile.end(); next = in_tile.lower_bound(*next + kCacheLineBytes))
      add_statement(c10::str("__builtin_prefetch(", start, *next + ahead, ')'));
  }
}

}  // namespace braid
