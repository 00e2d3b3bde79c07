#pragma once

#include <memory>
#include <tuple>

#include "backend/calls/attention.h"
#include "backend/calls/convolution.h"
#include "backend/calls/int4_product.h"
#include "backend/calls/product.h"
#include "backend/calls/scatter.h"
#include "backend/calls/selection.h"

namespace braid {

/// One way to compute a kind of call of backend/calls/. Several threads may use it at once.
template <class Call>
class Implementation {
 public:
  using Kind = Call;

  explicit Implementation(std::string given_name) : name(std::move(given_name)) {}
  virtual ~Implementation() = default;

  /// Whether it could take the call at some sizes. It must not guard on the sizes, or do arithmetic on them.
  virtual bool accepts(const Call& call) const = 0;
  /// For the sizes and strides that the call has with these values. Null passes it on to the next implementation. The
  /// views outlast what is returned.
  virtual std::unique_ptr<PreparedCall> prepare(const Call& call, c10::IntArrayRef values) const = 0;
  /// As Routine::column_dim, for one that applies epilogues.
  virtual std::optional<int64_t> column_dim(const Call& /*call*/) const { return std::nullopt; }
  /// As Routine::may_go_line_by_line.
  virtual bool may_go_line_by_line(const Call& /*call*/) const { return false; }

  /// `explain` shows it after the words "a call of".
  const std::string name;
};

template <class Call>
using ImplementationList = std::vector<std::shared_ptr<const Implementation<Call>>>;

/// A target's list for each kind of call. The first that prepares a call runs it, and ATen comes after the last.
class Implementations {
 public:
  /// At the end of the list of its kind.
  template <class Own>
  void add(std::shared_ptr<Own> implementation) {
    std::get<ImplementationList<typename Own::Kind>>(lists_).push_back(std::move(implementation));
  }

  template <class Visit>
  void for_each_list(const Visit& visit) const {
    std::apply([&](const auto&... list) { (visit(list), ...); }, lists_);
  }

 private:
  template <class... Calls>
  using Lists = std::tuple<ImplementationList<Calls>...>;

  Lists<calls::Product, calls::Int4Product, calls::Convolution, calls::ConvolutionGradients, calls::Attention,
        calls::AttentionGradients, calls::Scatter, calls::Selection>
      lists_;
};

}  // namespace braid
