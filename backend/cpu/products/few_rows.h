#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// VectorKernels::add_few_rows for any number of rows.
void add_rows_in_passes(Destination left, const Block& right, Destination sums, int64_t rows, int64_t terms,
                        int64_t columns);

/// Whether packing the right factor would cost more than multiplying by it, and it can be read where it lies.
bool has_few_rows(const Product& product);
int64_t threads_for_few_rows(const Product& product);
void multiply_few_rows(const Product& product, PartDone done);

}  // namespace braid
