#include "backend/cuda/products/pad_products.h"

#include "backend/cuda/products/library_product.h"
#include "backend/execute/computed_factors.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/view_stage.h"

namespace braid {
namespace {

constexpr int64_t kAlignedBytes = 16;

int64_t element_bytes(const View& view) { return static_cast<int64_t>(c10::elementSize(view.dtype)); }

/// Whether a matrix's columns, and not its rows, are the runs that lie together in memory.
bool is_column_major(const View& matrix) { return matrix.strides[0].is(1); }

/// The size itself if it is aligned, so that `identical` tells whether an axis is padded.
Sym aligned(Sym size, int64_t elements) {
  const Sym excess = size % elements;
  return decide_at_most(excess, 0) ? size : size + elements - excess;
}

/// Rebuilds the steps, with stages around each padded product.
class ProductPadder {
 public:
  explicit ProductPadder(Procedure& procedure) : procedure_(procedure) {}

  void add(Step step) {
    for (const BufferUse& use : uses_of(step)) {
      if (use.writes) std::erase_if(copies_, [&](const Copy& copy) { return copy.source.buffer == use.buffer; });
    }
    procedure_.steps.push_back(std::move(step));
  }

  /// The description is of this step.
  void add_padded(CallStep& product, const calls::Product& described, const ProductSizes& sizes) {
    position_ = product.position;
    pad(calls::view_in(product.operands, described.left), {sizes.rows, sizes.depth});
    pad(calls::view_in(product.operands, described.right), {sizes.depth, sizes.columns});
    if (described.bias != nullptr) pad(calls::view_in(product.operands, *described.bias), {sizes.columns});
    const View wanted = product.results[0];
    const std::optional<View> wider = new_if_larger(wanted, {sizes.rows, sizes.columns});
    product.results[0] = wider.value_or(wanted);
    add(std::move(product));
    if (wider) add_stage(wanted, corner_of(*wider, wanted.sizes), /*is_piece=*/false);
  }

  /// Pads only the strides of the result and of the other factor. The weight then gets no copy, and can be streamed in
  /// blocks of which all but the last have aligned sizes.
  void add_around_weight(CallStep& product, const calls::Product& described, const ProductSizes& sizes, bool is_right) {
    position_ = product.position;
    View& other = calls::view_in(product.operands, is_right ? described.left : described.right);
    const Syms own_sizes = other.sizes;
    pad(other, is_right ? Syms{sizes.rows, sizes.depth} : Syms{sizes.depth, sizes.columns});
    other.sizes = own_sizes;
    const View wanted = product.results[0];
    const std::optional<View> wider = new_if_larger(wanted, {wanted.sizes[0], sizes.columns});
    const View written = product.results[0] = corner_of(wider.value_or(wanted), wanted.sizes);
    add(std::move(product));
    if (wider) add_stage(wanted, written, /*is_piece=*/false);
  }

 private:
  /// A padded copy that still has the values of its source.
  struct Copy {
    View source, padded;
  };

  static View transposed(View view) {
    std::ranges::reverse(view.sizes);
    std::ranges::reverse(view.strides);
    return view;
  }

  /// Finds a padded copy to reuse. Backward multiplies by the transposes of forward's operands, and uses a gradient
  /// twice.
  std::optional<View> earlier_copy(const View& operand, const Syms& sizes) const {
    for (const Copy& copy : copies_) {
      if (copy.source.buffer != operand.buffer) continue;
      for (const Copy& turned : {copy, Copy{transposed(copy.source), transposed(copy.padded)}}) {
        if (turned.source.encode() == operand.encode() && std::ranges::equal(turned.padded.sizes, sizes, same_size))
          return turned.padded;
      }
    }
    return std::nullopt;
  }
  static bool same_size(Sym a, Sym b) { return same(a, b); }

  /// A dense view of a new buffer that is adjacent along the same axis, unless the sizes are the view's own.
  std::optional<View> new_if_larger(const View& view, const Syms& sizes) {
    if (std::ranges::equal(view.sizes, sizes, &Sym::identical)) return std::nullopt;
    View larger{procedure_.add_buffer(product(sizes) * element_bytes(view)), view.dtype, sizes, {1}, 0};
    if (view.dim() == 2) larger.strides = is_column_major(view) ? Syms{1, sizes[0]} : Syms{sizes[1], 1};
    return larger;
  }

  static View corner_of(View view, const Syms& sizes) {
    view.sizes = sizes;
    return view;
  }

  /// For a 3 x 5 matrix that is padded to 4 x 8, the pieces are its own 3 x 5, the 1 x 8 below and the 3 x 3 beside.
  void pad(View& operand, const Syms& sizes) {
    if (const std::optional<View> earlier = earlier_copy(operand, sizes)) {
      operand = *earlier;
      return;
    }
    const std::optional<View> padded = new_if_larger(operand, sizes);
    if (!padded) return;
    copies_.push_back({operand, *padded});
    add_stage(corner_of(*padded, operand.sizes), operand, /*is_piece=*/true);
    View unfilled = *padded;
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (operand.sizes[d].identical(sizes[d])) continue;
      View border = unfilled;
      border.offset = operand.sizes[d] * border.strides[d];
      border.sizes[d] = sizes[d] - operand.sizes[d];
      add_stage(border, std::nullopt, /*is_piece=*/true);
      unfilled.sizes[d] = operand.sizes[d];
    }
    operand = *padded;
  }

  /// Copies a view of the same sizes, or writes zeros.
  void add_stage(const View& to, const std::optional<View>& from, bool is_piece) {
    ViewStage stage(to, position_);
    add(stage.storing(from ? stage.load(*from) : stage.zero(), is_piece));
  }

  Procedure& procedure_;
  std::vector<Copy> copies_;
  /// Of the product that is being padded.
  int position_ = 0;
};

/// Nothing unless it is one product that the library runs on tensor cores, with no bias or one value for each column.
std::optional<calls::Product> product_to_pad(const Step& step) {
  const auto* call = std::get_if<CallStep>(&step);
  const auto* typed = call != nullptr ? dynamic_cast<const TypedCall<calls::Product>*>(call->routine.get()) : nullptr;
  const auto* library = typed != nullptr ? dynamic_cast<const LibraryProduct*>(&typed->preferred()) : nullptr;
  const std::optional<calls::Product> product = library != nullptr ? described_as<calls::Product>(step) : std::nullopt;
  if (!product || product->is_batched() || !library->uses_tensor_cores(product->result.dtype)) return std::nullopt;
  const auto is_plain = [&](const Operand& operand) {
    return operand.view.dtype == product->result.dtype && !operand.view.has_math_bits();
  };
  const View* bias = product->bias;
  const bool has_fitting_bias = bias == nullptr || (bias->dim() == 1 && same(bias->sizes[0], product->columns()));
  return has_fitting_bias && std::ranges::all_of(call->operands, is_plain) ? product : std::nullopt;
}

bool is_wide_and_has_aligned_lines(const ComputedFactor& weight, const CostModel& costs) {
  const View& lines = weight.lines;
  return product(lines.sizes).hint() * element_bytes(lines) >= costs.streaming.wide_bytes &&
         divides(kAlignedBytes, lines.sizes[1] * element_bytes(lines));
}

}  // namespace

std::optional<ProductSizes> padding_that_pays(const View& left, const View& right, const CostModel& costs) {
  const ProductSizes given{left.sizes[0], left.sizes[1], right.sizes[1]};
  const Sym multiplications = given.rows * given.depth * given.columns;
  if (decide_at_most(multiplications, costs.padding.multiplications_per_launch)) return std::nullopt;

  // An axis is padded if some matrix is adjacent along it. The result always is along its columns.
  const int64_t elements = kAlignedBytes / element_bytes(left);
  ProductSizes padded{given.rows, given.depth, aligned(given.columns, elements)};
  if (is_column_major(left)) padded.rows = aligned(given.rows, elements);
  if (!is_column_major(left) || is_column_major(right)) padded.depth = aligned(given.depth, elements);

  const auto copied = [&](Sym ProductSizes::*first, Sym ProductSizes::*second) -> Sym {
    if ((padded.*first).identical(given.*first) && (padded.*second).identical(given.*second)) return 0;
    return given.*first * given.*second * element_bytes(left);
  };
  const Sym copied_bytes = copied(&ProductSizes::rows, &ProductSizes::depth) +
                           copied(&ProductSizes::depth, &ProductSizes::columns) +
                           copied(&ProductSizes::rows, &ProductSizes::columns);
  if (copied_bytes.is(0)) return std::nullopt;
  if (decide_at_most(multiplications,
                     copied_bytes * costs.padding.multiplications_per_byte + costs.padding.multiplications_per_launch))
    return std::nullopt;
  return padded;
}

void pad_products(Procedure& procedure, const CostModel& costs) {
  const auto gets_padding = [&](const Step& step) {
    const std::optional<calls::Product> product = product_to_pad(step);
    return product && padding_that_pays(product->left, product->right, costs);
  };
  if (std::ranges::none_of(procedure.steps, gets_padding)) return;
  const std::map<size_t, ComputedFactor> weights = find_computed_factors(procedure, /*few_rows=*/0, costs);
  ProductPadder padder(procedure);
  std::vector<Step> steps = std::exchange(procedure.steps, {});
  for (size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    const std::optional<calls::Product> product = product_to_pad(step);
    const auto sizes = product ? padding_that_pays(product->left, product->right, costs) : std::nullopt;
    const auto weight = weights.find(index);
    if (!product || !sizes) {
      padder.add(std::move(step));
    } else if (weight != weights.end() && is_wide_and_has_aligned_lines(weight->second, costs)) {
      padder.add_around_weight(std::get<CallStep>(step), *product, *sizes, weight->second.is_right);
    } else {
      padder.add_padded(std::get<CallStep>(step), *product, *sizes);
    }
  }
}

}  // namespace braid
