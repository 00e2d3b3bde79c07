// A part of kernels.inc: linear algebra on small matrices, with one matrix in each lane.

/// As many matrices of a batch as a vector has lanes. Idle lanes repeat the last.
template <class Number>
struct MatrixLanes {
  using Vector = simd::Register<Number>;
  using Flags = simd::MaskOf<Vector>;
  static constexpr int kCount = simd::kLanesOf<Vector>;

  /// LAPACK rounds differently, and may find a zero where a pivot is below this share of the largest element.
  static constexpr Number kSmallestPivot = sizeof(Number) == sizeof(float) ? 0x1p-15 : 0x1p-40;
  /// Between this and its inverse, no step of a factorization overflows or loses bits to underflow.
  static constexpr Number kLargestScale = sizeof(Number) == sizeof(float) ? 0x1p60 : 0x1p500;

  template <int... kLane>
  Vector read(const Number* element, int64_t stride, simd::LaneList<kLane...> /*lanes*/) const {
    if (count == kCount) [[likely]]
      return Vector{element[kLane * stride]...};
    return simd::gather_some<Vector>(element, count, stride);
  }
  Vector read(const Batch<const Number>& batch, int64_t row, int64_t column) const {
    return read(batch.data + first * batch.matrix_stride + row * batch.row_stride + column * batch.column_stride,
                batch.matrix_stride, simd::kFirst<kCount>);
  }

  template <class Element, class Values>
  [[gnu::noinline]] void write_some(Element* place, int64_t stride, Values values) const {
    for (int64_t lane = 0; lane < count; ++lane) place[lane * stride] = static_cast<Element>(values[lane]);
  }
  template <class Element, class Values>
  void write(const Batch<Element>& batch, int64_t row, int64_t column, Values values) const {
    if (batch.data == nullptr) return;
    Element* place = batch.data + first * batch.matrix_stride + row * batch.row_stride + column * batch.column_stride;
    if (count < kCount) [[unlikely]]
      return write_some(place, batch.matrix_stride, values);
#pragma GCC unroll 16
    for (int lane = 0; lane < kCount; ++lane) place[lane * batch.matrix_stride] = static_cast<Element>(values[lane]);
  }

  static Flags is_in_range(Vector scale) { return (scale < kLargestScale) & (scale > 1 / kLargestScale); }

  static void swap_where(Flags swaps, Vector& a, Vector& b) {
    const Vector first_before = a;
    a = swaps ? b : a;
    b = swaps ? first_before : b;
  }

  int64_t first, count;
};

/// The LU factors of such matrices. With a kSize other than 0, loops are unrolled whole and they stay in registers.
template <class Number, int64_t kSize>
struct LuFactors {
  using Lanes = MatrixLanes<Number>;
  using Vector = typename Lanes::Vector;
  using Flags = typename Lanes::Flags;

  int64_t side() const { return kSize > 0 ? kSize : given_size; }

  LuFactors(const SmallMatrices<Number>& work, const Lanes& lanes) : given_size(work.size) {
    const int64_t size = side();
    Vector scale{};
#pragma GCC unroll 4
    for (int64_t row = 0; row < size; ++row) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < size; ++column) {
        a[row][column] = lanes.read(work.matrices, row, column);
        scale = simd::op_max(scale, simd::op_abs(a[row][column]));
      }
    }
    is_sound = Lanes::is_in_range(scale);
#pragma GCC unroll 4
    for (int64_t step = 0; step < size; ++step) {
      move_pivot_up(step);
      is_sound &= simd::op_abs(a[step][step]) > scale * Lanes::kSmallestPivot;
      inverse_pivots[step] = 1 / a[step][step];
#pragma GCC unroll 4
      for (int64_t row = step + 1; row < size; ++row) {
        const Vector factor = a[row][step] *= inverse_pivots[step];
#pragma GCC unroll 4
        for (int64_t column = step + 1; column < size; ++column) a[row][column] -= factor * a[step][column];
      }
    }
  }

  /// The pivot is the first of the largest elements that are left in its column.
  void move_pivot_up(int64_t step) {
    const int64_t size = side();
    Flags pivot = Flags{} + static_cast<int>(step);
    Vector largest = simd::op_abs(a[step][step]);
#pragma GCC unroll 4
    for (int64_t row = step + 1; row < size; ++row) {
      const Flags is_larger = simd::op_abs(a[row][step]) > largest;
      largest = is_larger ? simd::op_abs(a[row][step]) : largest;
      pivot = is_larger ? Flags{} + static_cast<int>(row) : pivot;
    }
    pivots[step] = pivot;
#pragma GCC unroll 4
    for (int64_t row = step + 1; row < size; ++row) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < size; ++column)
        Lanes::swap_where(pivot == static_cast<int>(row), a[step][column], a[row][column]);
    }
  }

  /// Turns a right-hand side into its solution.
  void solve(Vector* x) const {
    const int64_t size = side();
#pragma GCC unroll 4
    for (int64_t step = 0; step < size; ++step) {
#pragma GCC unroll 4
      for (int64_t row = step + 1; row < size; ++row)
        Lanes::swap_where(pivots[step] == static_cast<int>(row), x[step], x[row]);
    }
#pragma GCC unroll 4
    for (int64_t row = 1; row < size; ++row) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < row; ++column) x[row] -= a[row][column] * x[column];
    }
#pragma GCC unroll 4
    for (int64_t row = size - 1; row >= 0; --row) {
#pragma GCC unroll 4
      for (int64_t column = row + 1; column < size; ++column) x[row] -= a[row][column] * x[column];
      x[row] /= a[row][row];
    }
  }

  void write(const SmallMatrices<Number>& work, const Lanes& lanes) const {
    const int64_t size = side();
#pragma GCC unroll 4
    for (int64_t row = 0; row < size; ++row) {
      lanes.write(work.pivots, row, 0, pivots[row] + 1);  // LAPACK counts from 1
#pragma GCC unroll 4
      for (int64_t column = 0; column < size; ++column) lanes.write(work.factors, row, column, a[row][column]);
    }
  }

  Vector determinant() const {
    const int64_t size = side();
    Vector product = Vector{} + 1;
#pragma GCC unroll 4
    for (int64_t step = 0; step < size; ++step)
      product *= pivots[step] == static_cast<int>(step) ? a[step][step] : -a[step][step];
    return product;
  }

  const int64_t given_size;
  Vector a[kLargestSmallMatrix][kLargestSmallMatrix], inverse_pivots[kLargestSmallMatrix];
  Flags pivots[kLargestSmallMatrix], is_sound;
};

template <class Number, int64_t kSize>
[[gnu::flatten]] void solve_of_size(const SmallMatrices<Number> work, int64_t first, int64_t end) {
  using Lanes = MatrixLanes<Number>;
  using Vector = typename Lanes::Vector;
  for (; first < end; first += Lanes::kCount) {
    const Lanes lanes{first, least(Lanes::kCount, end - first)};
    const LuFactors<Number, kSize> factors(work, lanes);
    const int64_t size = factors.side();
    auto is_sound = factors.is_sound;
    if (work.factors.data != nullptr) factors.write(work, lanes);
    if (work.determinants.data != nullptr) {
      const Vector determinant = factors.determinant();
      is_sound &= Lanes::is_in_range(simd::op_abs(determinant));
      lanes.write(work.determinants, 0, 0, determinant);
    }
    for (int64_t column = 0; column < work.columns; ++column) {
      Vector x[kLargestSmallMatrix];
#pragma GCC unroll 4
      for (int64_t row = 0; row < size; ++row)
        x[row] = work.sides.data != nullptr ? lanes.read(work.sides, row, column)
                                            : Vector{} + static_cast<Number>(row == column);
      factors.solve(x);
#pragma GCC unroll 4
      for (int64_t row = 0; row < size; ++row) {
        is_sound &= simd::op_abs(x[row]) < Lanes::kLargestScale;
        lanes.write(work.solutions, row, column, x[row]);
      }
    }
    lanes.write(Batch<bool>{work.is_doubtful, 1}, 0, 0, ~is_sound);
  }
}

template <class Number>
void solve_small(const SmallMatrices<Number>& work, int64_t first, int64_t end) {
  if (work.size == 2) return solve_of_size<Number, 2>(work, first, end);
  if (work.size == 3) return solve_of_size<Number, 3>(work, first, end);
  if (work.size == 4) return solve_of_size<Number, 4>(work, first, end);
  solve_of_size<Number, 0>(work, first, end);
}

template <class Number>
[[gnu::flatten]] void cholesky_small(const SmallMatrices<Number>& work, int64_t first, int64_t end) {
  using Lanes = MatrixLanes<Number>;
  using Vector = typename Lanes::Vector;
  for (; first < end; first += Lanes::kCount) {
    const Lanes lanes{first, least(Lanes::kCount, end - first)};
    Vector lower[kLargestSmallMatrix][kLargestSmallMatrix];
    auto is_sound = ~typename Lanes::Flags{};
    for (int64_t row = 0; row < work.size; ++row) {
      for (int64_t column = 0; column <= row; ++column) {
        const Vector given = lanes.read(work.matrices, row, column);
        Vector rest = given;
        for (int64_t k = 0; k < column; ++k) rest -= lower[row][k] * lower[column][k];
        if (column == row) is_sound &= Lanes::is_in_range(given) & (rest > given * Lanes::kSmallestPivot);
        lower[row][column] = column == row ? simd::op_sqrt(rest) : rest / lower[column][column];
      }
      for (int64_t column = 0; column < work.size; ++column)
        lanes.write(work.factors, row, column, column <= row ? lower[row][column] : Vector{});
    }
    lanes.write(Batch<bool>{work.is_doubtful, 1}, 0, 0, ~is_sound);
  }
}

template <class Number>
[[gnu::flatten]] void substitute_small(const SmallMatrices<Number>& work, Substitution how, int64_t first,
                                       int64_t end) {
  using Lanes = MatrixLanes<Number>;
  using Vector = typename Lanes::Vector;
  for (; first < end; first += Lanes::kCount) {
    const Lanes lanes{first, least(Lanes::kCount, end - first)};
    Vector lower[kLargestSmallMatrix][kLargestSmallMatrix];
    auto is_sound = ~typename Lanes::Flags{};
    for (int64_t row = 0; row < work.size; ++row) {
      for (int64_t column = 0; column < row; ++column) lower[row][column] = lanes.read(work.matrices, row, column);
      lower[row][row] = how.has_unit_diagonal ? Vector{} + 1 : lanes.read(work.matrices, row, row);
      is_sound &= Lanes::is_in_range(simd::op_abs(lower[row][row]));
    }
    for (int64_t column = 0; column < work.columns; ++column) {
      Vector x[kLargestSmallMatrix];
      for (int64_t row = 0; row < work.size; ++row) x[row] = lanes.read(work.sides, row, column);
      for (int64_t row = 0; how.with_lower && row < work.size; ++row) {
        for (int64_t k = 0; k < row; ++k) x[row] -= lower[row][k] * x[k];
        x[row] /= lower[row][row];
      }
      for (int64_t row = work.size - 1; how.with_transpose && row >= 0; --row) {
        for (int64_t k = row + 1; k < work.size; ++k) x[row] -= lower[k][row] * x[k];
        x[row] /= lower[row][row];
      }
      for (int64_t row = 0; row < work.size; ++row) {
        is_sound &= simd::op_abs(x[row]) < Lanes::kLargestScale;
        lanes.write(work.solutions, row, column, x[row]);
      }
    }
    lanes.write(Batch<bool>{work.is_doubtful, 1}, 0, 0, ~is_sound);
  }
}
