#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include <bit>
#include <optional>

#include "ops/operator.h"

namespace braid {

/// Splits one call of an op into a key that decides its results' metadata (`words`), and what is bound at each run
/// (`tensors` and `scalars`). This is the hot path: it allocates nothing and copies no tensor, since a copy can take
/// the GIL.
class Signature {
 public:
  explicit Signature(const Operator& called) : op(called) {
    words.push_back(reinterpret_cast<int64_t>(&called));
    words.push_back(static_cast<int64_t>(c10::get_default_dtype_as_scalartype()));
  }

  /// Adds the schema's next argument.
  template <class T>
  void add(const T& argument) {
    role_ = op.role(argument_++);
    encode(argument);
  }

  static bool is_pinned(Role role, const c10::Scalar& number);
  /// A Long, or the bits of a Double.
  static int64_t bits_of(const c10::Scalar& number) {
    return number.isFloatingPoint() ? std::bit_cast<int64_t>(number.toDouble()) : number.toLong();
  }

  const Operator& op;
  c10::SmallVector<int64_t, 64> words;
  c10::SmallVector<c10::TensorImpl*, 8> tensors;
  c10::SmallVector<int64_t, 4> scalars;
  c10::GeneratorImpl* generator = nullptr;
  /// The range that each of its scalars falls in, a byte for each. Eager's checks treat all numbers of one range alike.
  uint64_t ranges = 0;
  /// Null if nothing in its arguments stops it from being deferred.
  const char* why_at_once = nullptr;
  /// It is one tensor's share of a _foreach_ op.
  bool is_of_list = false;

 private:
  enum Tag : int8_t { kNone = -1, kHostTensor = -2, kNumber = -3, kPinned = -4, kOther = -5 };

  void encode(const at::Tensor& tensor) {
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (!impl->key_set().has_all(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) || impl->_is_zerotensor()) {
      return encode_foreign(tensor);
    }
    tensors.push_back(impl);
    const c10::IntArrayRef sizes = impl->sizes();
    const c10::IntArrayRef strides = impl->strides();
    words.push_back(static_cast<int64_t>(impl->dtype().toScalarType()) | static_cast<int64_t>(sizes.size()) << 16 |
                    (impl->is_conj() ? 1 << 8 : 0) | (impl->is_neg() ? 1 << 9 : 0));
    for (size_t d = 0; d < sizes.size(); ++d) {
      words.push_back(sizes[d]);
      words.push_back(strides[d]);
    }
  }
  void encode_foreign(const at::Tensor& tensor);
  void encode_element(const at::Tensor& tensor);
  void encode(const at::ITensorListRef& list);
  void encode(const c10::Scalar& number);
  void encode(const c10::IValue& value);
  void encode(double number) { encode(c10::Scalar(number)); }
  void encode(int64_t number) {
    if (role_ == Role::Operand) return encode(c10::Scalar(number));
    words.append({kOther, number});
  }
  void encode(const c10::SymInt& number) { encode(number.expect_int()); }
  void encode(bool flag) { words.push_back(flag ? 1 : 0); }
  void encode(c10::IntArrayRef numbers) {
    words.push_back(std::ssize(numbers));
    words.append(numbers.begin(), numbers.end());
  }
  void encode(c10::SymIntArrayRef numbers) { encode(C10_AS_INTARRAYREF_SLOW(numbers)); }
  void encode(std::string_view text) {
    words.push_back(std::ssize(text));
    words.append(text.begin(), text.end());
  }
  void encode(c10::Device device) { words.append({static_cast<int64_t>(device.type()), device.index()}); }
  void encode(const at::Generator& source) {
    words.push_back(kOther);
    generator = source.unsafeGetGeneratorImpl();
  }
  template <class Enum>
  requires std::is_enum_v<Enum>
  void encode(Enum value) { words.push_back(static_cast<int64_t>(value)); }
  template <size_t kCount>
  void encode(const std::array<bool, kCount>& flags) {
    for (const bool flag : flags) encode(flag);
  }
  template <class T>
  void encode(const std::optional<T>& value) {
    if (value) return encode(*value);
    words.push_back(kNone);
  }
  template <class T>
  void encode(const c10::OptionalArrayRef<T>& value) {
    if (value) return encode(*value);
    words.push_back(kNone);
  }
  void encode(const c10::List<std::optional<at::Tensor>>& list) { encode(c10::IValue(list)); }

  void add_scalar(const c10::Scalar& number);
  bool fits_first_operand(const c10::Scalar& number) const;
  bool wraps_to_zero(const c10::Scalar& number) const;

  size_t argument_ = 0;
  Role role_ = Role::Attribute;
};

}  // namespace braid
