#pragma once

#include <caffe2/serialize/inline_container.h>

namespace braid {

/// Throws if a storage of the archive has fewer bytes than its pickles say. LibTorch's loader believes them, and would
/// read past the end of what it was given.
void check_storages_are_whole(caffe2::serialize::PyTorchStreamReader& archive);

}  // namespace braid
