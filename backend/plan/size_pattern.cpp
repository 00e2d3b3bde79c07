#include "backend/plan/size_pattern.h"

#include <map>
#include <tuple>

namespace braid {

bool SizePattern::matches(c10::IntArrayRef dims) const {
  for (size_t k = 0; k < dims.size(); ++k) {
    if (dims[k] != (sources_[k] == kConstant ? constants_[k] : dims[sources_[k]])) return false;
  }
  return true;
}

void SizePattern::observe(c10::IntArrayRef dims) {
  if (matches(dims)) return;
  std::map<std::tuple<int32_t, int64_t, int64_t>, int32_t> classes;
  for (int32_t k = 0; k < std::ssize(dims); ++k) {
    if (sources_[k] == kConstant && constants_[k] == dims[k]) continue;
    sources_[k] = classes.try_emplace({sources_[k], constants_[k], dims[k]}, k).first->second;
  }
}

std::vector<Sym> SizePattern::symbolize(c10::IntArrayRef dims, Tape& tape) const {
  std::vector<Sym> symbols;
  symbols.reserve(dims.size());
  for (size_t k = 0; k < dims.size(); ++k)
    symbols.push_back(sources_[k] == kConstant ? Sym(dims[k]) : tape.symbol(sources_[k], dims[k]));
  return symbols;
}

std::vector<int64_t> SizePattern::encode() const {
  std::vector<int64_t> words = constants_;
  for (size_t k = 0; k < words.size(); ++k) {
    if (sources_[k] != kConstant) words[k] = -1 - sources_[k];
  }
  return words;
}

}  // namespace braid
