#pragma once

#include "backend/cpu/products/array.h"
#include "backend/execute/frame.h"
#include "backend/execute/implementation.h"

/// What the implementations that run on Braid's own kernels share.
namespace braid {

std::string name_of_own_kernels();

template <class Call>
class OwnKernels : public Implementation<Call> {
 public:
  OwnKernels() : Implementation<Call>(name_of_own_kernels()) {}
};

/// Its runs are counted, and show in profiles under its name.
class OwnCall : public PreparedCall {
 public:
  explicit OwnCall(const char* profile_name) : profile_name_(profile_name) {}
  bool run(Frame& frame) final;

 private:
  virtual bool compute(Frame& frame) = 0;

  const char* profile_name_;
};

/// Whether each view is null, or is non-empty and has no conjugate or negative bit.
bool are_plain(std::initializer_list<const View*> views);
/// The same, and with a dtype that the kernels support.
bool are_plain_floats(std::initializer_list<const View*> views);

/// One of a call's tensors, with the sizes and strides for which the call is prepared.
class PreparedArray {
 public:
  /// A null view gives an array that is absent.
  PreparedArray(const View* view, c10::IntArrayRef values);

  /// Its data is that of the last run, if any.
  const Array& shape() const { return array_; }
  const Array& in(const Frame& frame);
  /// Gives it these sizes, with a stride of 0 in the dimensions that it lacks or that have size 1.
  PreparedArray& broadcast_to(c10::IntArrayRef sizes);

 private:
  const View* view_;
  Array array_;
};

/// As calls::SizeOf.
inline auto sizes_in(c10::IntArrayRef values) {
  return [values](Sym size) { return size.in(values); };
}

}  // namespace braid
