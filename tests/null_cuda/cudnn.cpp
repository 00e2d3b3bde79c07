// cuDNN. Every graph has one engine, and nothing needs a workspace.

#include <cudnn.h>

#include <algorithm>

#include "handles.h"

namespace null_cuda {
namespace {

/// Of a tensor or a filter. Only the layout of a recurrent layer's weights is ever read back.
struct Shape {
  std::vector<int> sizes;
};

struct Recurrent {
  cudnnRNNMode_t cell;
  int directions, element_bytes, input_size, hidden_size, output_size, layers;

  int gates() const { return cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1; }

  /// A layer and direction has a matrix for each gate's input, one for each gate's state, and perhaps a projection.
  std::vector<int> matrix_sizes(int pseudo_layer, int matrix) const {
    if (matrix == 2 * gates()) return {1, output_size, output_size == hidden_size ? 0 : hidden_size};
    const int layer_input = pseudo_layer < directions ? input_size : directions * output_size;
    return {1, hidden_size, matrix < gates() ? layer_input : output_size};
  }

  /// Each layer and direction has its matrices, and then its biases.
  size_t matrix_offset(int pseudo_layer, int matrix) const {
    if (matrix == 0) return pseudo_layer == 0 ? 0 : bias_offset(pseudo_layer - 1, 2 * gates());
    const std::vector<int> sizes = matrix_sizes(pseudo_layer, matrix - 1);
    return matrix_offset(pseudo_layer, matrix - 1) + size_t{1} * sizes[1] * sizes[2] * element_bytes;
  }

  size_t bias_offset(int pseudo_layer, int bias) const {
    return matrix_offset(pseudo_layer, 2 * gates() + 1) + size_t{1} * bias * hidden_size * element_bytes;
  }
};

/// For descriptors whose contents do not matter.
int make_blank(void** descriptor) { return give(descriptor, &count); }

}  // namespace

#define CUDNN(name) LAUNCHES(cudnn_calls, cudnn##name)
#define IGNORED(name) DOES_NOTHING(cudnn##name)
#define BLANK_DESCRIPTOR(kind)                                                              \
  FAKE(cudnnCreate##kind##Descriptor, void** descriptor) { return make_blank(descriptor); } \
  IGNORED(Destroy##kind##Descriptor)
// clang-format off
CUDNN(BackendExecute) CUDNN(BatchNormalizationForwardTrainingEx) CUDNN(BatchNormalizationBackwardEx)
CUDNN(BatchNormalizationForwardInference) CUDNN(RNNForward) CUDNN(RNNBackwardData_v8) CUDNN(RNNBackwardWeights_v8)
CUDNN(SpatialTfGridGeneratorForward) CUDNN(SpatialTfGridGeneratorBackward) CUDNN(SpatialTfSamplerForward)
CUDNN(SpatialTfSamplerBackward) CUDNN(CTCLoss) CUDNN(CTCLoss_v8)
BLANK_DESCRIPTOR(Dropout) BLANK_DESCRIPTOR(RNNData) BLANK_DESCRIPTOR(SpatialTransformer) BLANK_DESCRIPTOR(CTCLoss)
IGNORED(Destroy) IGNORED(BackendDestroyDescriptor) IGNORED(BackendSetAttribute) IGNORED(BackendFinalize)
IGNORED(SetTensorNdDescriptor) IGNORED(SetDropoutDescriptor) IGNORED(RestoreDropoutDescriptor)
IGNORED(SetRNNDataDescriptor) IGNORED(SetSpatialTransformerNdDescriptor) IGNORED(SetCTCLossDescriptorEx)
IGNORED(SetCTCLossDescriptor_v9)

FAKE(cudnnCreate, Handle** handle) { return make_handle(handle); }
// clang-format on
FAKE(cudnnSetStream, Handle* handle, cudaStream_t stream) { return set_stream(handle, stream); }
FAKE(cudnnGetStream, Handle* handle, cudaStream_t* stream) { return give(stream, handle->stream); }

FAKE(cudnnBackendCreateDescriptor, cudnnBackendDescriptorType_t type, void** descriptor) {
  const std::lock_guard lock(mutex());
  count.cudnn_plans += type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? 1 : 0;
  return make_blank(descriptor);
}

FAKE(cudnnBackendGetAttribute, Unread, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
     int64_t wanted, int64_t* found, void* values) {
  const bool is_engine = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
  if (found != nullptr) *found = type == CUDNN_TYPE_INT64 || is_engine ? 1 : 0;
  if (type == CUDNN_TYPE_INT64 && wanted > 0)
    *static_cast<int64_t*>(values) = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT ? 1 : 0;
  if (type == CUDNN_TYPE_INT32 && wanted > 0) *static_cast<int32_t*>(values) = 0;
  return 0;
}

FAKE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Unread, int, int, Unread, Unread, Unread, Unread, Unread,
     size_t* bytes) {
  return give(bytes, 0);
}

FAKE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Unread, int, int, Unread, Unread, Unread, Unread, Unread,
     Unread, Unread, size_t* bytes) {
  return give(bytes, 0);
}

FAKE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, Unread, int, int, Unread, Unread, size_t* bytes) {
  return give(bytes, 0);
}

FAKE(cudnnGetCTCLossWorkspaceSize, Unread, Unread, Unread, Unread, Unread, Unread, int, Unread, size_t* bytes) {
  return give(bytes, 0);
}

FAKE(cudnnGetCTCLossWorkspaceSize_v8, Unread, int, Unread, Unread, Unread, size_t* bytes) { return give(bytes, 0); }

// Recurrent layers.

FAKE(cudnnCreateTensorDescriptor, Shape** shape) { return give(shape, new Shape); }

FAKE(cudnnDestroyTensorDescriptor, Shape* shape) {
  delete shape;
  return 0;
}

FAKE(cudnnGetTensorNdDescriptor, Shape* shape, int /*most_dims*/, int* /*dtype*/, int* dims, int* sizes) {
  std::copy(shape->sizes.begin(), shape->sizes.end(), sizes);
  return give(dims, static_cast<int>(shape->sizes.size()));
}

FAKE(cudnnCreateRNNDescriptor, Recurrent** layer) { return give(layer, new Recurrent); }

FAKE(cudnnDestroyRNNDescriptor, Recurrent* layer) {
  delete layer;
  return 0;
}

FAKE(cudnnSetRNNDescriptor_v8, Recurrent* layer, int /*algorithm*/, cudnnRNNMode_t cell, int /*bias_mode*/,
     cudnnDirectionMode_t direction, int /*input_mode*/, cudnnDataType_t dtype, int /*precision*/, int /*math*/,
     int input_size, int hidden_size, int output_size, int layers) {
  const int element_bytes = dtype == CUDNN_DATA_DOUBLE ? 8 : dtype == CUDNN_DATA_FLOAT ? 4 : 2;
  const int directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
  return give(layer, Recurrent{cell, directions, element_bytes, input_size, hidden_size, output_size, layers});
}

FAKE(cudnnGetRNNWeightSpaceSize, Unread, Recurrent* layer, size_t* bytes) {
  return give(bytes, layer->matrix_offset(layer->layers * layer->directions, 0));
}

FAKE(cudnnGetRNNWeightParams, Unread, Recurrent* layer, int pseudo_layer, size_t /*bytes*/, char* weights, int matrix,
     Shape* matrix_shape, void** matrix_address, Shape* bias_shape, void** bias_address) {
  if (matrix_address != nullptr) *matrix_address = weights + layer->matrix_offset(pseudo_layer, matrix);
  if (matrix_shape != nullptr) matrix_shape->sizes = layer->matrix_sizes(pseudo_layer, matrix);
  if (bias_address != nullptr) *bias_address = weights + layer->bias_offset(pseudo_layer, matrix);
  if (bias_shape != nullptr) bias_shape->sizes = {1, layer->hidden_size, 1};
  return 0;
}

FAKE(cudnnGetRNNTempSpaceSizes, Unread, Unread, int, Unread, size_t* workspace_bytes, size_t* reserve_bytes) {
  if (reserve_bytes != nullptr) *reserve_bytes = 0;
  return give(workspace_bytes, 0);
}

FAKE(cudnnDropoutGetStatesSize, Unread, size_t* bytes) { return give(bytes, 1); }

}  // namespace null_cuda
