#include "lowering/torchscript/stored_sizes.h"

#include <c10/core/ScalarType.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include <cstring>
#include <deque>
#include <map>

namespace braid {
namespace {

using torch::jit::PickleOpCode;

/// Lists the storages that a pickle refers to. LibTorch's unpickler cannot do that without building every object.
class StorageFinder {
 public:
  struct Storage {
    std::string key;
    size_t bytes;
  };

  explicit StorageFinder(std::string_view pickle) : rest_(pickle) {}

  std::vector<Storage> find() {
    std::vector<Storage> storages;
    for (auto code = read<PickleOpCode>(); code != PickleOpCode::STOP; code = read<PickleOpCode>()) {
      if (code == PickleOpCode::BINPERSID) storages.push_back(last_storage());
      follow(code);
    }
    return storages;
  }

 private:
  /// A string, a class's name or an integer. Any other value is an empty one.
  struct Value {
    std::string_view text = {};
    int64_t number = 0;
  };
  /// The last values before a reference: the fields of its tuple, and that tuple.
  enum Field : uint8_t { kClass, kKey, kDevice, kElements, kTuple, kFields };

  std::string_view take(size_t bytes) {
    TORCH_CHECK(bytes <= rest_.size(), "it is damaged: a pickle ends too early");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  template <class Number>
  Number read() {
    Number number;
    std::memcpy(&number, take(sizeof(Number)).data(), sizeof(Number));
    return number;
  }

  std::string_view line() { return take(std::min(rest_.find('\n'), rest_.size()) + 1); }

  void push(Value value) {
    recent_.pop_front();
    recent_.push_back(value);
  }

  /// Takes the operands of the codes that LibTorch's unpickler knows.
  void follow(PickleOpCode code) {
    using enum PickleOpCode;
    switch (code) {
      case PROTO:
        take(1);
        return;
      case BINPUT:
      case LONG_BINPUT:
        memo_[code == BINPUT ? read<uint8_t>() : read<uint32_t>()] = recent_.back();
        return;
      case BINGET:
      case LONG_BINGET:
        return push(memo_[code == BINGET ? read<uint8_t>() : read<uint32_t>()]);
      case GLOBAL:
        line();  // the module
        return push({line()});
      case BINUNICODE:
        return push({take(read<uint32_t>())});
      case BINUNICODE8:
        return push({take(read<uint64_t>())});
      case BININT1:
        return push({.number = read<uint8_t>()});
      case BININT2:
        return push({.number = read<uint16_t>()});
      case BININT:
        return push({.number = read<int32_t>()});
      case LONG1:
        take(1);  // the length, which is always that of an int64
        return push({.number = read<int64_t>()});
      case BINFLOAT:
        take(sizeof(double));
        return push({});
      default:
        return push({});
    }
  }

  Storage last_storage() const {
    for (int k = 0; k < static_cast<int>(c10::ScalarType::Undefined); ++k) {
      const auto dtype = static_cast<c10::ScalarType>(k);
      if (recent_[kClass].text != c10::str(c10::toString(dtype), "Storage\n")) continue;
      size_t bytes = 0;
      TORCH_CHECK(!__builtin_mul_overflow(recent_[kElements].number, c10::elementSize(dtype), &bytes),
                  "it is damaged: a storage has ", recent_[kElements].number, " elements");
      return {std::string(recent_[kKey].text), bytes};
    }
    TORCH_CHECK(false, "it is damaged: a storage has no known dtype");
  }

  std::string_view rest_;
  std::deque<Value> recent_ = std::deque<Value>(kFields);
  std::map<uint32_t, Value> memo_;
};

}  // namespace

void check_storages_are_whole(caffe2::serialize::PyTorchStreamReader& archive) {
  for (const std::string part : {"constants", "data"}) {
    const auto [pickle, size] = archive.getRecord(part + ".pkl");
    for (const auto& [key, bytes] : StorageFinder({static_cast<const char*>(pickle.get()), size}).find()) {
      const std::string record = c10::str(part, '/', key);
      const size_t present = archive.hasRecord(record) ? archive.getRecordSize(record) : 0;
      TORCH_CHECK(present >= bytes, "it is damaged: ", record, " has ", present, " bytes of its tensor's ", bytes);
    }
  }
}

}  // namespace braid
