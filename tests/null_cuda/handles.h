#pragma once

#include <vector>

#include "api.h"

/// What cuBLAS, cuDNN, cuFFT, cuSOLVER and cuSPARSE have in common.
namespace null_cuda {

struct Handle {
  cudaStream_t stream = nullptr;
  int math_mode = 0, pointer_mode = 0;
};

/// A parameter that only takes up its place.
using Unread = void*;

/// Any other status than zero is an error in every library.
inline int status_of(cudaError_t error) { return error == cudaSuccess ? 0 : 1; }

/// Making a handle allocates, so it spoils a capture.
int make_handle(Handle** handle);

inline int set_stream(Handle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

/// Answers a query.
template <class T, class Value>
int give(T* result, Value value) {
  *result = value;
  return 0;
}

/// Launches a library's kernel. Each address must be null or allocated.
int library_call(long& counter, const char* name, cudaStream_t stream, const std::vector<const void*>& addresses = {});

}  // namespace null_cuda

/// Defines a function that takes a handle first, and launches a kernel on its stream.
#define LAUNCHES(counter, name) \
  FAKE(name, Handle* handle) { return library_call(count.counter, #name, handle->stream); }

/// Applies a macro to a routine's names for float, double and their complex types.
#define IN_REAL_AND_COMPLEX(define, real, complex) define(S##real) define(D##real) define(C##complex) define(Z##complex)
#define IN_EACH_TYPE(define, name) IN_REAL_AND_COMPLEX(define, name, name)
