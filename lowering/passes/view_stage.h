#pragma once

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"
#include "lowering/view.h"

namespace braid {

/// Builds a pointwise stage that a target's pass adds beside a call.
class ViewStage {
 public:
  /// `position` is that of the op whose work it does.
  ViewStage(View result, int position) : result_(std::move(result)) {
    stage_.positions = {position};
    for (const Sym& size : result_.sizes) stage_.axes.push_back({size});
  }

  /// The view has a stride for each dimension of the result.
  te::Term load(const View& view) {
    return {&stage_, stage_.add({te::Op::Load, te::compute_type(view.dtype), {-1, -1, -1}, access_to(view)})};
  }
  te::Term zero() { return {&stage_, stage_.constant(0, te::compute_type(result_.dtype))}; }

  te::Kernel storing(te::Term value, bool is_piece = false) {
    stage_.stores.push_back({access_to(result_), value.id, is_piece});
    return te::normalize(stage_);
  }

 private:
  int access_to(const View& view) { return stage_.add_access({view.buffer, view.dtype, view.offset, view.strides}); }

  View result_;
  te::Kernel stage_;
};

}  // namespace braid
