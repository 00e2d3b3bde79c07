#pragma once

#include <cstdint>

/// The part of MKL's interface for Fourier transforms that Braid calls. LibTorch exports the functions where it is
/// built with MKL, but ships no header for them. The numbers are fixed by that interface.
namespace braid::dfti {

struct Descriptor;
using Status = int64_t;

enum Parameter : int {
  kForwardScale = 4,
  kBackwardScale = 5,
  kNumberOfTransforms = 7,
  kConjugateEvenStorage = 10,
  kPlacement = 11,
  kInputStrides = 12,
  kOutputStrides = 13,
  kInputDistance = 14,
  kOutputDistance = 15,
};
enum Value : int { kComplex = 32, kReal = 33, kComplexComplex = 39, kNotInPlace = 44 };

constexpr int64_t kMostDims = 7;

}  // namespace braid::dfti

// They are weak, and so null with another LibTorch.
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] braid::dfti::Status DftiCreateDescriptor_s_1d(braid::dfti::Descriptor**, braid::dfti::Value, int64_t);
[[gnu::weak]] braid::dfti::Status DftiCreateDescriptor_d_1d(braid::dfti::Descriptor**, braid::dfti::Value, int64_t);
[[gnu::weak]] braid::dfti::Status DftiCreateDescriptor_s_md(braid::dfti::Descriptor**, braid::dfti::Value, int64_t,
                                                            const int64_t*);
[[gnu::weak]] braid::dfti::Status DftiCreateDescriptor_d_md(braid::dfti::Descriptor**, braid::dfti::Value, int64_t,
                                                            const int64_t*);
[[gnu::weak]] braid::dfti::Status DftiSetValue(braid::dfti::Descriptor*, braid::dfti::Parameter, ...);
[[gnu::weak]] braid::dfti::Status DftiCommitDescriptor(braid::dfti::Descriptor*);
[[gnu::weak]] braid::dfti::Status DftiComputeForward(braid::dfti::Descriptor*, void*, ...);
[[gnu::weak]] braid::dfti::Status DftiComputeBackward(braid::dfti::Descriptor*, void*, ...);
[[gnu::weak]] braid::dfti::Status DftiFreeDescriptor(braid::dfti::Descriptor**);
[[gnu::weak]] const char* DftiErrorMessage(braid::dfti::Status);
}
#pragma GCC visibility pop

namespace braid::dfti {

inline bool is_present() { return &DftiCommitDescriptor != nullptr; }

}  // namespace braid::dfti
