// NCCL. Ranks do not talk: each acts as if all the others held what it holds, and a reduction gives its own input.

#include <array>

#include "handles.h"
#include "memory.h"
#include "streams.h"
#include "values.h"

namespace null_cuda {
namespace {

struct Communicator {
  int ranks, rank, device;
};

struct UniqueId {
  std::array<char, 128> bytes;
};

/// ncclDataType_t: integers of 8, 32 and 64 bits, signed and not; half, float and double; bfloat16; two float8 types.
size_t bytes_of(size_t elements, int dtype) {
  constexpr std::array<size_t, 12> kElementBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return elements * kElementBytes.at(dtype);
}

int make_communicator(Communicator** made, int ranks, int rank) {
  return status_of(context_call([&] { *made = new Communicator{ranks, rank, current_device()}; }));
}

/// Copies `bytes` from the input to each of `copies` places in the output. Either may be null.
int collective(const char* name, const Communicator& communicator, cudaStream_t handle, const void* input, void* output,
               size_t bytes, int copies = 1) {
  const auto launch_collective = [&] {
    Stream& stream = stream_of(handle);
    require(stream.device == communicator.device, cudaErrorInvalidResourceHandle);
    for (const auto& [address, extent] : {std::pair(input, bytes), {output, bytes * copies}}) {
      if (address == nullptr || extent == 0) continue;
      check_device_range(address, extent);
      require(find(memory().mapped, address)->second.device == communicator.device, cudaErrorInvalidDevice);
    }
    const auto work = [=] {
      ++count.collectives_done;
      for (int copy = 0; copy < copies && input != nullptr && output != nullptr; ++copy)
        move_bytes(static_cast<char*>(output) + copy * bytes, input, bytes);
    };
    submit(stream, {count.collectives, name, work, {input, output}});
  };
  return status_of(api_call(launch_collective, name));
}

}  // namespace

FAKE(ncclGetUniqueId, UniqueId* id) { return give(id, UniqueId()); }

FAKE(ncclCommInitRank, Communicator** made, int ranks, UniqueId /*id*/, int rank) {
  return make_communicator(made, ranks, rank);
}

FAKE(ncclCommInitRankConfig, Communicator** made, int ranks, UniqueId /*id*/, int rank) {
  return make_communicator(made, ranks, rank);
}

/// With no word from the others, the new group is taken to be as large as the old.
FAKE(ncclCommSplit, Communicator* parent, int color, int key, Communicator** made) {
  return color < 0 ? give(made, nullptr) : make_communicator(made, parent->ranks, key);
}

FAKE(ncclCommCount, Communicator* communicator, int* ranks) { return give(ranks, communicator->ranks); }
FAKE(ncclCommUserRank, Communicator* communicator, int* rank) { return give(rank, communicator->rank); }
FAKE(ncclCommGetAsyncError, Communicator* /*communicator*/, int* error) { return give(error, 0); }
DOES_NOTHING(ncclCommAbort)
DOES_NOTHING(ncclCommDestroy)
DOES_NOTHING(ncclCommFinalize)
DOES_NOTHING(ncclGroupStart)
DOES_NOTHING(ncclGroupEnd)

FAKE(ncclAllReduce, const void* input, void* output, size_t elements, int dtype, int /*reduction*/,
     Communicator* communicator, cudaStream_t stream) {
  return collective("ncclAllReduce", *communicator, stream, input, output, bytes_of(elements, dtype));
}

FAKE(ncclReduce, const void* input, void* output, size_t elements, int dtype, int /*reduction*/, int /*root*/,
     Communicator* communicator, cudaStream_t stream) {
  return collective("ncclReduce", *communicator, stream, input, output, bytes_of(elements, dtype));
}

FAKE(ncclBroadcast, const void* input, void* output, size_t elements, int dtype, int /*root*/,
     Communicator* communicator, cudaStream_t stream) {
  return collective("ncclBroadcast", *communicator, stream, input, output, bytes_of(elements, dtype));
}

FAKE(ncclBcast, void* buffer, size_t elements, int dtype, int root, Communicator* communicator, cudaStream_t stream) {
  return fake_ncclBroadcast(buffer, buffer, elements, dtype, root, communicator, stream);
}

FAKE(ncclAllGather, const void* input, void* output, size_t elements, int dtype, Communicator* communicator,
     cudaStream_t stream) {
  return collective("ncclAllGather", *communicator, stream, input, output, bytes_of(elements, dtype),
                    communicator->ranks);
}

FAKE(ncclReduceScatter, const char* input, void* output, size_t elements, int dtype, int /*reduction*/,
     Communicator* communicator, cudaStream_t stream) {
  const size_t bytes = bytes_of(elements, dtype);
  return collective("ncclReduceScatter", *communicator, stream, input + communicator->rank * bytes, output, bytes);
}

FAKE(ncclAlltoAll, const char* input, void* output, size_t elements, int dtype, Communicator* communicator,
     cudaStream_t stream) {
  const size_t bytes = bytes_of(elements, dtype);
  return collective("ncclAlltoAll", *communicator, stream, input + communicator->rank * bytes, output, bytes,
                    communicator->ranks);
}

FAKE(ncclSend, const void* input, size_t elements, int dtype, int /*peer*/, Communicator* communicator,
     cudaStream_t stream) {
  return collective("ncclSend", *communicator, stream, input, nullptr, bytes_of(elements, dtype));
}

FAKE(ncclRecv, void* output, size_t elements, int dtype, int /*peer*/, Communicator* communicator,
     cudaStream_t stream) {
  return collective("ncclRecv", *communicator, stream, nullptr, output, bytes_of(elements, dtype));
}

}  // namespace null_cuda
