#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// Whether packing the right factor would cost more than multiplying by it, and it can be read where it lies.
bool has_few_rows(const Product& product);
int64_t threads_for_few_rows(const Product& product);
void multiply_few_rows(const Product& product, PartDone done);

}  // namespace braid
