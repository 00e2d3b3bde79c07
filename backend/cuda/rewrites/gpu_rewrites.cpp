#include "backend/cuda/rewrites/gpu_rewrites.h"

#include "backend/cuda/rewrites/wide_dropout.h"

namespace braid {

Rewrites gpu_rewrites(ProductLibrary& products, const Settings& settings) {
  Rewrites rewrites = product_rewrites(products, settings);
  rewrites.passes.push_back({"draw wide masks apart", draw_wide_masks_apart});
  return rewrites;
}

}  // namespace braid
