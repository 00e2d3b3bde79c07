#pragma once

#include <c10/util/StringUtil.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "lowering/tensorexpr/ir.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {

/// Spells a kernel's expressions as C++ statements on short vectors, for the CPU and for CUDA. The two preludes
/// define the same names, and the caller writes the loops. The statements use:
///   i<axis>  the index of lane 0      lanes  how many lanes are real      p<access>  pointers
///   n<k>     the k-th of sizes()      scalars  the kernel's scalar table      active  whether any lane is real
class Printer {
 public:
  /// Lanes lie `lane_step` apart along `lane_axis`, which is -1 if the kernel has no axes.
  Printer(const te::Kernel& kernel, int lane_axis, int lane_step);

  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += c10::str(std::string(2 * scopes_.size(), ' '), parts..., '\n');
  }
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., " {");
    scopes_.push_back(scopes_.back());
  }
  void close();

  /// A literal, or the name of a size parameter.
  std::string size(Sym value);
  /// A size parameter even for a constant, so that kernels which differ only in it share their code.
  std::string parameter(Sym value);

  /// Declares the indices of `axes`, outermost first, from the flat index in `flat`.
  void bind_axes(const std::vector<int>& axes, const std::string& flat);
  void bind_axis(int axis, const std::string& value);
  /// Says that the caller has declared v<id> in this scope.
  void define(int id) { scopes_.back().defined[id] = true; }

  /// Where lane 0 of an access lies, at the indices that are bound.
  std::string address(int64_t access);
  /// Later loads and stores of the access go to adjacent elements at this address instead.
  void redirect(int64_t access, std::string address) { redirected_[access] = std::move(address); }
  /// Its lanes may be adjacent, but are not aligned.
  void move_lane_by_lane(int64_t access) { unaligned_.insert(access); }
  /// For an access that is only stored, on the CPU.
  void stream_past_cache(int64_t access) { streamed_.insert(access); }

  /// Prints whatever the roots need that can be computed here, which hoists it out of the loops that follow.
  void compute(const std::vector<int>& roots);
  void store(bool inside_sweep);

  /// The pointer parameters, in the order of Launch::pointers.
  std::vector<std::string> pointer_types() const;
  std::vector<std::string> pointer_names() const;
  std::string accumulator_type(int id, bool in_double = false) const;
  std::string identity(int id) const;

  const std::string& text() const { return text_; }
  const std::vector<Sym>& sizes() const { return sizes_; }

 private:
  struct Scope {
    std::vector<bool> defined, bound;
  };
  std::string spell(const te::Expr& expr);
  std::string position(const te::Access& access);
  /// Assumes: only floats of two bytes travel as their bits.
  std::string as_type(int64_t access, te::DType type, const std::string& address) const;
  std::string transfer(const char* verb, int64_t access, te::DType type, const std::string& value,
                       const std::string& shift = "");
  std::string spell_gather(const te::Expr& gather);

  const te::Kernel& kernel_;
  int lane_axis_, lane_step_;
  std::vector<bool> differs_by_lane_;
  std::vector<Scope> scopes_;
  std::map<int64_t, std::string> redirected_;
  std::set<int64_t> unaligned_, streamed_;
  std::vector<Sym> sizes_;
  std::string text_;
};

}  // namespace braid
