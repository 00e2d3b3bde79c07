// The loops of tile_loops.h, for the instruction set that this is compiled for.

// The library is written to compile quickly, and generated kernels compile it with no warnings either.
#pragma GCC system_header
#include "library.inc"

constexpr int kLanes = kVectorBytes / sizeof(float);
typedef unsigned BoolLane;

// Tiles

struct Extent {
  i64 rows, width;
};
// A value that is the same in all rows has one, and one that is the same in all lanes has one vector.
INLINE Extent extent_of(const Instruction& in, const Block& block) {
  return {in.spans_rows ? block.rows : 1, in.spans_lanes ? (block.width + kLanes - 1) / kLanes * kLanes : kLanes};
}

INLINE bool has_whole_vectors(const Block& block, const Place& place) {
  return place.lane_stride == 1 && block.width % kLanes == 0;
}
template <class T> INLINE T* start_of(const Place& place) { return (T*)place.base + place.first; }
template <class T> INLINE Tile in_memory(const Place& place) {
  return {(char*)start_of<T>(place), place.row_stride * (i64)sizeof(T), 1};
}

// Decides where the instruction's result goes.
template <class T> INLINE Tile make_result(const Instruction& in, const Block& block, Extent extent) {
  if (in.destination >= 0 && has_whole_vectors(block, block.places[in.destination]))
    return block.tiles[in.result] = in_memory<T>(block.places[in.destination]);
  return block.tiles[in.result] = {block.scratch + in.home, in.spans_rows ? extent.width * (i64)sizeof(T) : 0, in.spans_lanes};
}

// Goes along one row of a tile.
template <class V> struct Cursor {
  METHOD Cursor(const Tile& tile, i64 row) : at(tile.data + row * tile.row_bytes), step(tile.lane_step * sizeof(V)) {}
  METHOD V next() { return load_raw<V>((at += step) - step); }
  const char* at;
  i64 step;
};
template <class V> INLINE void put(char* to, V value) { __builtin_memcpy(to, &value, sizeof(V)); }

// Ops

template <class... T> constexpr int kLanesFor = ((sizeof(T) == 8) || ...) ? kLanes / 2 : kLanes;

template <class T> INLINE bool is_one_run(const Tile& tile, Extent extent) {
  return tile.row_bytes == tile.lane_step * extent.width * (i64)sizeof(T);
}

template <class F, class R, class... V> INLINE void map_row(char* to, i64 width, Cursor<V>... operands) {
  const char* const end = to + width * sizeof(Lane<R>);
  do put<R>(to, F::apply(operands.next()...));
  while ((to += sizeof(R)) != end);
}
template <class F, class R, class... T, int... k> INLINE void map_tiles(const Instruction& in, const Block& block, LaneList<k...>) {
  constexpr int N = kLanesFor<R, T...>;
  const Tile operands[] = {block.tiles[in.operands[k]]...};
  Extent extent = extent_of(in, block);
  const Tile result = make_result<R>(in, block, extent);
  if (is_one_run<R>(result, extent) && (is_one_run<T>(operands[k], extent) && ...)) extent = {1, extent.rows * extent.width};
  for (i64 row = 0; row < extent.rows; ++row)
    map_row<F, Vec<R, N>>(result.data + row * result.row_bytes, extent.width, Cursor<Vec<T, N>>(operands[k], row)...);
}
// F::apply gives lanes of R from lanes of each T.
template <class F, class R, class... T> static void map(const Instruction& in, const Block& block) {
  map_tiles<F, R, T...>(in, block, kFirst<sizeof...(T)>);
}

#define EXACT_UNARY_OPS(_) _(Neg, neg) _(Abs, abs)
#define BINARY_OPS(_) _(Add, add) _(Sub, sub) _(Mul, mul) _(Min, min) _(Max, max)
#define DIVISIONS(_) _(Div, div) _(Fmod, fmod)
#define COMPARISONS(_) _(Eq, eq) _(Ne, ne) _(Lt, lt) _(Le, le)
#define BITWISE_OPS(_) _(And, and) _(Or, or) _(Xor, xor) _(ShiftLeft, shift_left) _(ShiftRight, shift_right)
#define FLOATING_UNARY_OPS(_) \
  _(Floor, floor) _(Ceil, ceil) _(Trunc, trunc) _(Rint, rint) _(Sqrt, sqrt) _(Exp, exp) _(Exp2, exp2) _(Expm1, expm1) \
  _(Log, log) _(Log2, log2) _(Log10, log10) _(Log1p, log1p) _(Sin, sin) _(Cos, cos) _(Tan, tan) _(Asin, asin) \
  _(Acos, acos) _(Atan, atan) _(Sinh, sinh) _(Cosh, cosh) _(Tanh, tanh) _(Erf, erf) _(Erfc, erfc)
#define FLOATING_BINARY_OPS(_) _(CopySign, copysign) _(Pow, pow) _(Atan2, atan2)

#define FUNCTION(name, spelling) \
  struct name##Function { template <class... V> INLINE auto apply(V... operands) { return op_##spelling(operands...); } };
EXACT_UNARY_OPS(FUNCTION) BINARY_OPS(FUNCTION) DIVISIONS(FUNCTION) COMPARISONS(FUNCTION) BITWISE_OPS(FUNCTION)
FLOATING_UNARY_OPS(FUNCTION) FLOATING_BINARY_OPS(FUNCTION) FUNCTION(Not, not) FUNCTION(Fma, fma) FUNCTION(Select, select)
struct BoundFunction { template <class V> INLINE V apply(V index, V low, V high) { return bound(index, low, high, 0); } };
template <class T> struct CastFunction { template <class V> INLINE auto apply(V x) { return convert<Like<V, T>>(x); } };
template <class T> struct NarrowFunction { template <class V> INLINE V apply(V x) { return narrow<T>(x); } };
template <class T> struct BitsFunction { template <class V> INLINE auto apply(V x) { return bits<T>(x); } };
template <class T> struct FromBitsFunction { template <class V> INLINE auto apply(V x) { return from_bits<T>(x); } };

#define FIND_UNARY(name, spelling) if (op == te::Op::name) return map<name##Function, T, T>;
#define FIND_BINARY(name, spelling) if (op == te::Op::name) return map<name##Function, T, T, T>;
#define FIND_COMPARISON(name, spelling) if (op == te::Op::name) return map<name##Function, BoolLane, T, T>;
template <class T> static Loop find_op(te::Op op) {
  BINARY_OPS(FIND_BINARY) COMPARISONS(FIND_COMPARISON)
  if (op == te::Op::Select) return map<SelectFunction, T, BoolLane, T, T>;
  if constexpr (!kSame<T, BoolLane>) { EXACT_UNARY_OPS(FIND_UNARY) DIVISIONS(FIND_BINARY) }
  if constexpr (kIsFloating<Register<T>>) {
    FLOATING_UNARY_OPS(FIND_UNARY) FLOATING_BINARY_OPS(FIND_BINARY)
    if (op == te::Op::Fma) return map<FmaFunction, T, T, T, T>;
  } else {
    BITWISE_OPS(FIND_BINARY) FIND_UNARY(Not, not)
  }
  if constexpr (kSame<T, i64>) {
    if (op == te::Op::Bound) return map<BoundFunction, T, T, T, T>;
  }
  return nullptr;
}

// Sources and stores. T is the type of the lanes, and M that of the elements in memory.

template <class V> INLINE V vector_of(i64 number) {
  if constexpr (kIsFloating<V>) return splat<V>(bit_cast<double>(number));
  else return splat<V>(number);
}
template <class T> static void spread(const Instruction& in, const Block& block) {
  char* const to = make_result<T>(in, block, {1, kLanes}).data;
  for (Index done = 0; done < kLanes * sizeof(T); done += kVectorBytes) put(to + done, vector_of<Register<T>>(in.number));
}

// Calls `make(row, column, lanes)` for each vector of the result that has real lanes, and clears the others.
template <class V, class Make> INLINE void fill(const Instruction& in, const Block& block, Make make) {
  constexpr i64 N = kLanesOf<V>;
  const Extent extent = extent_of(in, block);
  const Tile result = make_result<Lane<V>>(in, block, extent);
  const i64 width = in.spans_lanes ? block.width : kLanes;
  for (i64 row = 0; row < extent.rows; ++row) {
    char* to = result.data + row * result.row_bytes;
    i64 column = 0;
    for (; column + N <= width; column += N, to += sizeof(V)) put<V>(to, make(row, column, N));
    for (; column < extent.width; column += N, to += sizeof(V)) put<V>(to, column < width ? make(row, column, width - column) : V{});
  }
}
#define ALWAYS_INLINE __attribute__((always_inline))

// `start(row)` is the address of a row's first element.
template <class T, class M, class Start> INLINE void load_rows(const Instruction& in, const Block& block, Start start) {
  typedef Register<T> V;
  const i64 stride = block.places[in.access].lane_stride;
  if (stride == 0) fill<V>(in, block, [&](i64 row, i64, Index) ALWAYS_INLINE { return load_one<V>(start(row)); });
  else if (stride == 1) fill<V>(in, block, [&](i64 row, i64 column, Index lanes) ALWAYS_INLINE { return load_adjacent<V>(start(row) + column, lanes); });
  else if (stride == 2 && kSame<T, M>) fill<V>(in, block, [&](i64 row, i64 column, Index lanes) ALWAYS_INLINE { return load_strided<V>(start(row) + column * 2, lanes, 2); });
  else fill<V>(in, block, [&](i64 row, i64 column, Index lanes) ALWAYS_INLINE { return load_strided<V>(start(row) + column * stride, lanes, stride); });
}

// Whether the block's rows are adjacent in memory and its lanes are not, and there are enough to move in squares.
INLINE bool is_transposed(const Instruction& in, const Block& block, const Place& place) {
  constexpr i64 kFewestRows = 4;
  return in.spans_rows && place.row_stride == 1 && place.lane_stride > 1 && block.rows >= kFewestRows;
}

template <class T, class M> static void load(const Instruction& in, const Block& block) {
  const Place place = block.places[in.access];
  if constexpr (kSame<T, M>) {
    if (in.may_stay_in_memory && has_whole_vectors(block, place)) {
      block.tiles[in.result] = in_memory<T>(place);
      return;
    }
    if (is_transposed(in, block, place) && block.width % kLanes == 0) {
      typedef Word<sizeof(T)> W;
      const Tile result = make_result<T>(in, block, extent_of(in, block));
      return move_patch<true>(start_of<W>(place), place.lane_stride, block.width, block.rows, (W*)result.data, result.row_bytes / (i64)sizeof(W));
    }
  }
  load_rows<T, M>(in, block, [=](i64 row) ALWAYS_INLINE { return start_of<const M>(place) + row * place.row_stride; });
}

template <class T, class M> static void look_up(const Instruction& in, const Block& block) {
  const Place place = block.places[in.access];
  const Tile shifts = block.tiles[in.operands[0]];
  const auto shifts_in = [=](i64 row) ALWAYS_INLINE { return (const i64*)(shifts.data + row * shifts.row_bytes); };
  const auto start = [=](i64 row) ALWAYS_INLINE { return start_of<const M>(place) + row * place.row_stride; };
  if (shifts.lane_step == 0) return load_rows<T, M>(in, block, [=](i64 row) ALWAYS_INLINE { return start(row) + *shifts_in(row); });
  typedef Vec<T, kLanesFor<i64>> V;
  fill<V>(in, block, [&](i64 row, i64 column, Index lanes) ALWAYS_INLINE {
    return load_gathered<V>(start(row) + column * place.lane_stride, lanes, place.lane_stride, load_raw<Register<i64>>(shifts_in(row) + column));
  });
}

template <class T> static void count(const Instruction& in, const Block& block) {
  const Place place = block.places[in.access];
  fill<Register<T>>(in, block, [&](i64 row, i64 column, Index) ALWAYS_INLINE {
    return ramp<Register<T>>(place.first + row * place.row_stride + column * place.lane_stride, place.lane_stride);
  });
}

template <class T, class M> static void store(const Instruction& in, const Block& block) {
  typedef Register<T> V;
  constexpr i64 N = kLanesOf<V>;
  const Place place = block.places[in.access];
  const Tile values = block.tiles[in.operands[0]];
  if (in.destination >= 0 && values.data == (char*)start_of<M>(place)) return;  // the value was computed there
  const i64 rows = in.spans_rows ? block.rows : 1, width = block.width, stride = place.lane_stride;
  if constexpr (kSame<T, M>) {
    typedef Word<sizeof(T)> W;
    if (is_transposed(in, block, place) && values.lane_step == 1)
      return move_patch<false>(start_of<W>(place), stride, width, rows, (W*)values.data, values.row_bytes / (i64)sizeof(W));
  }
  for (i64 row = 0; row < rows; ++row) {
    M* const to = start_of<M>(place) + row * place.row_stride;
    Cursor<V> from(values, row);
    if (!in.spans_lanes) store_one(to, from.next());
    else if (stride != 1) {
      for (i64 column = 0; column < width; column += N) store_strided(to + column * stride, from.next(), least(N, width - column), stride);
    } else {
      i64 column = 0;
      for (; column + N <= width; column += N) store_adjacent(to + column, from.next(), N);
      if (column < width) store_adjacent(to + column, from.next(), width - column);
    }
  }
}

template <class T> static void store_two(const Instruction& in, const Block& block) {
  typedef Register<T> V;
  constexpr i64 N = kLanesOf<V>;
  const Place first = block.places[in.access], second = block.places[in.second_access];
  const i64 rows = in.spans_rows ? block.rows : 1, width = block.width;
  for (i64 row = 0; row < rows; ++row) {
    T* const x_at = start_of<T>(first) + row * first.row_stride;
    T* const y_at = start_of<T>(second) + row * second.row_stride;
    Cursor<V> x(block.tiles[in.operands[0]], row), y(block.tiles[in.operands[1]], row);
    for (i64 column = 0; column < width; column += N)
      store_pair(x_at + 2 * column, x.next(), y_at + 2 * column, y.next(), least(N, width - column));
  }
}

// Reductions. Each accumulator takes its terms in the order in which a generated kernel gives them.

// Along the lanes each row has one accumulator, and otherwise each vector of the width.
template <class V, class Fold, bool kIsAlongLanes, Accumulation kHow> struct Reducing {
  typedef Accumulator<V, Fold, kHow> A;
  static constexpr i64 N = kLanesOf<V>;

  INLINE A* accumulators(const Instruction& in, const Block& block) { return (A*)(block.scratch + in.accumulators); }
  INLINE i64 slots(const Instruction& in, const Block& block) {
    return kIsAlongLanes ? extent_of(in, block).rows : extent_of(in, block).width / N;
  }

  static void start(const Instruction& in, const Block& block) {
    A* const all = accumulators(in, block);
    for (i64 slot = slots(in, block); slot-- > 0;) all[slot].start(vector_of<V>(in.number));
  }
  static void add(const Instruction& in, const Block& block) {
    const Tile terms = block.tiles[in.operands[0]];
    const i64 rows = block.rows, width = block.width, count = slots(in, block);
    A* const all = accumulators(in, block);
    for (i64 slot = 0; slot < count; ++slot) {
      A total = all[slot];
      if constexpr (kIsAlongLanes) {
        Cursor<V> from(terms, slot);
        i64 column = 0;
        for (; column + N <= width; column += N) total.add(from.next());
        if (column < width) total.add(first_lanes(from.next(), width - column, vector_of<V>(in.number)));
      } else {
        const char* from = terms.data + slot * terms.lane_step * sizeof(V);
        for (i64 row = 0; row < rows; ++row, from += terms.row_bytes) total.add(load_raw<V>(from));
      }
      all[slot] = total;
    }
  }
  static void finish(const Instruction& in, const Block& block) {
    const A* const all = accumulators(in, block);
    char* to = make_result<Lane<V>>(in, block, extent_of(in, block)).data;
    for (i64 slot = 0, count = slots(in, block); slot < count; ++slot) {
      V value;
      if constexpr (kIsAlongLanes) value = all[slot].all_lanes();
      else value = all[slot].each_lane();
      for (i64 column = 0; column < (kIsAlongLanes ? kLanes : N); column += N, to += sizeof(V)) put(to, value);
    }
  }
  static void merge(const Instruction& in, const Block& block, const char* saved) {
    if constexpr (kHow != kLaneByLane) {
      for (i64 slot = slots(in, block); slot-- > 0;) accumulators(in, block)[slot].merge(((const A*)saved)[slot]);
    }
  }
  static constexpr Reduction kParts{start, add, finish, merge};
};

template <class T, class Fold, Accumulation kHow = kPlain> static Reduction find_direction(const WayToReduce& how) {
  if (!how.is_along_lanes) return Reducing<Register<T>, Fold, false, kHow>::kParts;
  if constexpr (kSame<T, float> && kHow == kWide) {
    if (how.lane_bytes == sizeof(double)) return Reducing<Vec<T, kLanes / 2>, Fold, true, kHow>::kParts;
  }
  return Reducing<Register<T>, Fold, true, kHow>::kParts;
}
template <class T, class Fold> static Reduction find_sum_or_product(const WayToReduce& how) {
  if constexpr (kIsFloating<Register<T>>) {
    if (how.folding == te::Folding::Wide) return find_direction<T, Fold, kWide>(how);
    if constexpr (kSame<T, double>) {
      if (how.folding == te::Folding::WideForFloats) return find_direction<T, Fold, kWideForFloats>(how);
    }
    if (how.is_along_lanes) return Reducing<Register<T>, Fold, true, kLaneByLane>::kParts;
  }
  return find_direction<T, Fold>(how);
}

// Scans. Along the lanes each row has one scanner, and otherwise each vector of the width.

template <class S, class V, bool kIsAlongLanes, int kOperands> struct Scanning {
  static constexpr i64 N = kLanesOf<V>;

  static void start(const Instruction& in, const Block& block) {
    const Extent extent = extent_of(in, block);
    for (i64 slot = kIsAlongLanes ? extent.rows : extent.width / N; slot-- > 0;) ((S*)(block.scratch + in.accumulators))[slot] = S();
  }
  template <int... k> INLINE void advance(const Instruction& in, const Block& block, LaneList<k...>) {
    const Tile operands[] = {block.tiles[in.operands[k]]...};
    const Extent extent = extent_of(in, block);
    const Tile result = make_result<Lane<V>>(in, block, extent);
    S* const scanners = (S*)(block.scratch + in.accumulators);
    for (i64 row = 0; row < extent.rows; ++row) {
      Cursor<V> from[] = {Cursor<V>(operands[k], row)...};
      char* const to = result.data + row * result.row_bytes;
      S along_row = scanners[kIsAlongLanes ? row : 0];
      for (i64 slot = 0; slot < extent.width / N; ++slot)
        put<V>(to + slot * sizeof(V), (kIsAlongLanes ? along_row : scanners[slot]).next(from[k].next()...));
      if constexpr (kIsAlongLanes) scanners[row] = along_row;
    }
  }
  static void add(const Instruction& in, const Block& block) { advance(in, block, kFirst<kOperands>); }
  static constexpr Reduction kParts{start, add};
};

template <class T, class Step, template <class, class, int> class S = Scanner> static Reduction find_scanner(const WayToReduce& how) {
  typedef Register<T> V;
  constexpr int kOperands = kSame<Step, scan_linear> ? 2 : 1;
  return how.is_along_lanes ? Scanning<S<V, Step, 1>, V, true, kOperands>::kParts : Scanning<S<V, Step, 0>, V, false, kOperands>::kParts;
}
template <class T, class Step> static Reduction find_running_total(const WayToReduce& how) {
  if constexpr (kSame<T, float>) {
    if (how.folding == te::Folding::Wide) return find_scanner<T, Step, WideScanner>(how);
  }
  return find_scanner<T, Step>(how);
}
template <class T> static Reduction find_scan(te::Op op, const WayToReduce& how) {
  if constexpr (kIsFloating<Register<T>>) {
    if (op == te::Op::ScanLinear) return find_scanner<T, scan_linear>(how);
    if (op == te::Op::ScanPrevious) return find_scanner<T, scan_previous>(how);
  }
  if (op == te::Op::ScanSum) return find_running_total<T, scan_sum>(how);
  if (op == te::Op::ScanProd) return find_running_total<T, scan_product>(how);
  return op == te::Op::ScanMin ? find_scanner<T, scan_min>(how) : find_scanner<T, scan_max>(how);
}

// Finding loops. Both call `find` with a value of each type that the element stands for.

template <class Find> INLINE auto with_lanes(Element type, Find find) {
  if (type == Element::Bool) return find(BoolLane());
  if (type == Element::Int) return find(int());
  if (type == Element::Long) return find(i64());
  return type == Element::Float ? find(float()) : find(double());
}
template <class Find> INLINE Loop with_lanes_and_memory(Element type, Find find) {
  switch (type) {
    case Element::Bool: return find(BoolLane(), bool8());
    case Element::Int: return find(int(), int());
    case Element::Long: return find(i64(), i64());
    case Element::Float: return find(float(), float());
    case Element::Double: return find(double(), double());
    case Element::Byte: return find(int(), (unsigned char)0);
    case Element::Char: return find(int(), (signed char)0);
    case Element::Short: return find(int(), short());
    case Element::Half: return find(float(), half16());
    case Element::BFloat16: return find(float(), bfloat16());
    default: return find(int(), (unsigned short)0);
  }
}

constexpr Loops kLoops{
    .lanes = kLanes,
    .of_op = [](te::Op op, Element type) { return with_lanes(type, [&]<class T>(T) { return find_op<T>(op); }); },
    .cast = [](Element from, Element to) {
      return with_lanes(from, [&]<class T>(T) { return with_lanes(to, []<class R>(R) -> Loop { return map<CastFunction<R>, R, T>; }); });
    },
    .narrowing = [](te::Op op, Element to) {
      return with_lanes_and_memory(to, [&]<class T, class M>(T, M) -> Loop {
        if constexpr (kSame<T, M> || kSame<T, BoolLane>) return nullptr;
        else if (op == te::Op::Narrow) return map<NarrowFunction<M>, T, T>;
        else return map<BitsFunction<M>, int, T>;
      });
    },
    .from_bits = [](Element of) -> Loop {
      if (of == Element::Float8E4M3) return map<FromBitsFunction<float8_e4m3>, float, int>;
      if (of == Element::Float8E5M2) return map<FromBitsFunction<float8_e5m2>, float, int>;
      if (of == Element::Half) return map<FromBitsFunction<half16>, float, int>;
      return of == Element::BFloat16 ? map<FromBitsFunction<bfloat16>, float, int> : map<FromBitsFunction<float>, float, int>;
    },
    .source = [](te::Op op, Element type) {
      return with_lanes_and_memory(type, [&]<class T, class M>(T, M) -> Loop {
        if (op == te::Op::Load) return load<T, M>;
        if (op == te::Op::Gather) return look_up<T, M>;
        return op == te::Op::Index ? count<T> : spread<T>;
      });
    },
    .store = [](Element type) { return with_lanes_and_memory(type, []<class T, class M>(T, M) -> Loop { return store<T, M>; }); },
    .store_pair = [](Element type) -> Loop { return type == Element::Float ? store_two<float> : store_two<double>; },
    .reduction = [](te::Op op, Element type, const WayToReduce& how) {
      return with_lanes(type, [&]<class T>(T) -> Reduction {
        if constexpr (kSame<T, BoolLane>) return {};
        else if (op == te::Op::ReduceSum) return find_sum_or_product<T, fold_add>(how);
        else if (op == te::Op::ReduceProd) return find_sum_or_product<T, fold_mul>(how);
        else if (op == te::Op::ReduceMin) return find_direction<T, fold_min>(how);
        else if (op == te::Op::ReduceMax) return find_direction<T, fold_max>(how);
        else return find_scan<T>(op, how);
      });
    },
};
