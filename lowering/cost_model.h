#pragma once

#include <cstddef>
#include <cstdint>

namespace braid {

/// The numbers that steer lowering, grouped by the decision that they steer. They choose between ways to compute the
/// same thing. "Compute" is in simple vector instructions, as te::traits counts them; a "point" is one iteration of a
/// kernel's loop nest. Members without a default differ by target: see cost_model.cpp.
struct CostModel {
  /// Which formula an op gets.
  struct Operators {
    /// A product with one row, column or term, or of tiny matrices, becomes a sum that fuses. Otherwise a library does
    /// it.
    bool fuses_thin_products;
    /// Moments of floats may be summed in double, which takes fewer sums than keeping floats in range does.
    bool doubles_are_cheap;
    /// Results must be reproducible, so a choice that changes their bits depends only on an op's sizes: not on strides
    /// that a pass may change, nor on whether a size is symbolic.
    bool follows_sizes_alone;
    /// Rows up to this length stay in cache between sweeps, so a variance can afford a separate sweep for the mean.
    int64_t longest_cached_row = 1 << 14;
    /// A fused matrix-vector product reaches memory speed only on contiguous float32 rows. Any other matrix fuses up to
    /// this many elements.
    int64_t largest_slowly_fused_matrix = 1 << 16;
    /// A linear layer's larger weight comes from memory, which a call reads faster. It may also need a prologue.
    int64_t largest_fused_weight = 1 << 18;
    /// A batch of matrices with shorter rows, each times a vector, is faster in ATen.
    int64_t fewest_terms_of_a_fused_row = 16;
    /// From this many pixels on, a group norm repays the further stages that work on each channel.
    int64_t fewest_pixels_by_channel = 16;
    /// Each input of a cat becomes a stage, so a longer list takes more time to plan than fusing it saves.
    size_t most_cat_inputs = 1024;
  } operators;

  /// Which scans fuse, and with what. A line is the elements of one running total. Kernels never divide it among blocks
  /// or CPU threads.
  struct Scans {
    /// This many lines keep the target busy, if they are rows or if they are columns.
    int64_t enough_rows, enough_columns;
    /// Whether the builtin can divide one line among all threads. If so, it gets the scans that have fewer than
    /// `enough_rows` lines, unless those are at most `longest_short_line` long.
    bool library_splits_lines;
    int64_t longest_short_line = 1 << 10;
    /// A scan with too few lines fuses only with as much compute as its own latency hides, unless it has few points.
    int hidden_compute = 8;
    int64_t few_points = 1 << 15;
  } scans;

  /// Whether work that a loop repeats on the same values is done only once.
  struct Invariants {
    /// Work that is done only twice may be activation checkpointing, which is meant to be repeated.
    int fewest_repeats = 3;
    /// Fusible ops that move fewer bytes than this, together, cost about what loading their result does.
    int64_t fewest_bytes_moved = 16 << 10;
    /// A fusible op's larger result would come from memory, which is slower than computing it again.
    int64_t largest_fusible_result = 2 << 20;
    /// The results last as long as the loop, and take no more than this together.
    int64_t most_bytes_kept = 16 << 20;
  } invariants;

  /// Whether an op that repeats an earlier one takes that one's result.
  struct Duplicates {
    /// A result is not kept for longer than this many ops, which leaves activation checkpointing its savings.
    int64_t most_distance = 48;
  } duplicates;

  /// Whether a GPU's matrix product of odd sizes runs on padded copies. Both are estimates.
  struct Padding {
    /// This many unaligned multiplications take as long as launching the copies, and as copying one byte.
    int64_t multiplications_per_launch = 1 << 30, multiplications_per_byte = 150;
  } padding;

  /// Whether the temporaries around convolutions get their channels last.
  struct Layouts {
    /// A kernel that reads or writes a byte across its lanes pays as much as a convolution that transposes this many.
    int64_t strided_access_cost = 2;
  } layouts;

  /// Whether a cat that lengthens a cache of keys or values writes in place.
  struct Caches {
    /// A smaller cache is copied. On a GPU, appending in place keeps attention out of CUDA graphs, which costs more.
    int64_t fewest_bytes_appended_to;
  } caches;

  /// Whether a stage is computed again inside its readers, or stored once and loaded.
  struct Inlining {
    /// A stage that loads nothing and computes this little is no dearer than a load, even if it must be stored too.
    int free_compute = 4;
    /// The compute that a load with no adjacent elements adds, since its lanes are fetched one by one.
    int strided_load_compute = 8;
    /// A light stage reads at most this many bytes for each that it stores. Inlining it adds little traffic, and keeps
    /// little more memory alive.
    double light_reads = 1.5;
    /// A heavy stage keeps its inputs alive until its last reader, which may come this many builtins later.
    size_t most_builtins_crossed_if_heavy = 1;
    /// The same for any other stage that loads.
    size_t most_builtins_crossed = SIZE_MAX;
    /// A broadcast repeats the stage at every point of the reader. With one load, this much compute hides behind it.
    int broadcast_compute_with_one_load = 2;
    /// A stage that reads at most this many bytes for each that it stores saves traffic under a broadcast too...
    double small_reads = 0.25;
    /// ...which is worth repeating this much compute.
    int broadcast_compute_with_small_reads = 8;
    /// A table whose every element is read this often is stored, if inlining it would shorten its reader's lane axis.
    int64_t reads_worth_long_lanes = 16;
    /// The most compute that inlining may add for each element by evaluating it again, to save its store and its loads.
    int most_recompute;
    /// The lower limit for a buffer that stays in cache. It does not apply below `smallest_cached_bytes`, where one
    /// more kernel costs more than its loop.
    int most_recompute_in_cache;
    int64_t smallest_cached_bytes = 64 << 10, largest_cached_bytes = 8 << 20;
    /// A reader grows no larger than this, which bounds registers and compile time at the price of a temporary.
    size_t most_exprs = 256, most_accesses = 32;
  } inlining;

  /// Whether the readers of a cat, roll or pad are cut at its seams, which saves the copy and multiplies kernels.
  struct Pieces {
    /// Each load is tried against each piece, so this bounds planning time.
    size_t most_pieces = 16;
    /// The kernels that one reader may become. Three axes cut in three each make 27.
    size_t most_parts = 27;
    /// The expressions in all the parts of one reader, which bounds the code to compile.
    size_t most_repeated_exprs = 1200;
    /// A piece this cheap may be evaluated several times for each element, since it costs about what a load does.
    int cheap_loads = 1, cheap_compute = 10;
    /// From this size on, saving the buffer's trip through memory is worth more launches.
    int64_t bytes_worth_more_kernels;
  } pieces;

  /// How a stage that reads its own destination elsewhere is made safe.
  struct Overlaps {
    /// Past this share of the buffer, copying the rest to a new one moves less than copying the write back does.
    double share_worth_a_new_buffer = 0.5;
  } overlaps;

  /// Whether a temporary of short records, such as points in space, is kept as one array for each field.
  struct Fields {
    /// A 4 x 4 matrix has this many. Each has its own copy of the code.
    int64_t most_fields = 16;
    /// Fewer do not fill enough vectors to repay that code.
    int64_t fewest_records = 32;
  } fields;

  /// Which earlier kernels a stage tries to join.
  struct Fusion {
    /// Joining a kernel delays it, and keeps what it reads alive. This many builtins bound the delay...
    int most_builtins_crossed = 6;
    /// ...except for a kernel of so few points that its launch costs more than its memory.
    int64_t small_kernel_points = 1 << 14;
    /// Each try at sharing an input with another reader may save a load, and takes planning time.
    size_t most_siblings_tried = 4;
  } fusion;

  /// Whether two kernels that can share a loop nest should.
  struct Merging {
    /// A kernel grows no larger than this, which bounds registers and compile time at the price of a launch.
    size_t most_exprs = 400, most_accesses = 40;
    /// Each sweep computes again what it cannot keep from those before it, so their cost grows as a square.
    int most_sweeps = 6;
    /// Several sweeps keep each row on one thread or block. Up to this many points, the saved launch outweighs that.
    int64_t points_swept_serially;
    /// Beyond that, rows must be this short, so that the later sweeps find them in cache...
    int64_t longest_swept_row = 1 << 14;
    /// ...or this many, so that they keep the target busy without being split.
    int64_t fewest_long_rows;
    /// Up to this many points, a merge may switch a reduction's lanes between rows and columns, striding its loads.
    int64_t most_points_turned = 1 << 12;
  } merging;

  /// Whether the sums of a matrix's columns are taken by another kernel that has that matrix in its registers.
  struct ColumnSums {
    /// A smaller matrix is still in the last cache, beside the other kernel's operands.
    int64_t fewest_points = 1 << 21;
    /// A kernel that reduces rows sums a band of this many in each block. More rows store fewer partial sums...
    int64_t band_rows = 16;
    /// ...and leave fewer blocks, of which there must be about one for each multiprocessor.
    int64_t fewest_bands = 128;
    /// Its threads keep the sums in registers, which bounds their number and a row's length. A row fills a warp.
    int64_t most_sums = 4, shortest_row = 128, longest_row = 4096;
  } column_sums;

  /// Whether an operand that is read across the lanes is first copied so that they are adjacent.
  struct Repacking {
    /// A smaller kernel cannot repay the copy's launch.
    int64_t fewest_points = 1 << 17;
    /// The reads of each element that repay its strided copy.
    int64_t fewest_reuses = 16;
  } repacking;

  /// Matrices that are computed where a product or a look-up reads them.
  struct Prologues {
    /// A smaller one stays in cache when it is stored.
    int64_t fewest_elements = 1 << 16;
    /// A source whose elements each serve more than this many, as scales do, is computed beforehand.
    int64_t most_uses_of_a_large_source = 16;
    /// The most stages in one prologue, which bounds planning time.
    size_t most_stages = 128;
    /// The most GEMMs that may read the matrix, since each evaluates it again. Two allow for forward and backward.
    size_t most_products = 2;
    /// A table is computed at its look-up only if it has at least this many elements for each one that is read.
    int64_t table_elements_for_each_read = 4;
  } prologues;

  /// Whether a call waits for the kernel that reads its result, to apply that as an epilogue.
  struct Epilogues {
    /// Waiting keeps its operands alive. This many other calls bound the delay.
    int most_calls_crossed = 2;
  } epilogues;

  /// When a graph that runs op by op gets a plan, if the thread that runs it also plans it. Times are in nanoseconds.
  struct Planning {
    /// What the making of a plan takes for each op.
    double time_of_an_op = 50'000;
    /// What a run without it loses on each op, and on each byte of a temporary.
    double loss_of_an_op = 1'500, loss_of_a_byte = 0.04;
    /// The share of that loss which remains if a repeated piece of the graph has a plan of its own.
    double loss_in_pieces = 0.25;
    /// Bounds on the ops in such a piece. A short loop body is taken several times, to amortize the start of a run.
    int shortest_piece = 32, longest_piece = 512;
  } planning;

  /// What a plan may hold at once.
  struct Memory {
    /// A plan that peaks above this many times what its builtins do is made again with less fusion...
    double most_peak_ratio = 1.1;
    /// ...unless by no more than this, which is not worth any time.
    int64_t negligible_bytes = 1 << 20;
    /// A kernel writes over an operand of this size that nothing reads again. In place, the ends of rows are slower.
    int64_t bytes_worth_overwriting = 16 << 20;
    /// A graph waits for its plan if that saves this much, and if its builtins need this many times as much.
    int64_t bytes_worth_waiting;
    double ratio_worth_waiting = 1.5;
  } memory;

  /// Whether a chain of steps runs over blocks of rows, so that the values between them never exist whole.
  struct Streaming {
    /// A temporary is wide from this size on, at which it no longer stays in the last cache.
    int64_t wide_bytes;
    /// The size to which blocks are cut. Smaller ones stay in a nearer cache, and pay for more launches.
    int64_t block_bytes;
    /// Each block rereads the operands that are not divided, so a block grows to this many times the largest of them...
    int64_t block_per_whole_operand = 2;
    /// ...or until a product has this many rows, which hide that reading, or until it has this size.
    int64_t enough_rows, largest_block_bytes;
    /// Blocks are multiples of this many rows where they can be, which keeps vectors whole and aligned.
    int64_t row_unit = 16;
    /// Streaming costs no time if the largest intermediate is this many times the largest undivided operand...
    int64_t width_per_whole_operand = 8;
    /// ...and from this size of intermediate on, the memory saved is worth some time.
    int64_t bytes_worth_time;
    /// A chain follows no value this many times narrower than its widest, which would add steps and save little.
    int64_t most_width_ratio = 32;
    /// A reader joins if at most this many steps lie between it and the chain, as a loss does between forward and
    /// backward. More would put whole layers into the loop.
    size_t most_steps_bridged = 24;
    /// The other steps that such a reader depends on move in front of the loop, where their own large intermediates
    /// cannot be recomputed. This bounds their number.
    size_t most_steps_awaited = 48;
    /// These bound planning time.
    size_t most_steps = 256, most_cuts_tried = 8;
  } streaming;

  /// Whether consecutive calls, of which each reads the last one's image, run together a few lines at a time.
  struct Chaining {
    /// A smaller image stays near enough in cache anyway.
    int64_t smallest_image_bytes = 3 << 20;
    /// The kernels between two calls, such as those that fold a batch norm's statistics, move in front up to this size.
    int64_t most_points_moved = 1 << 14;
  } chaining;

  /// Whether a value is computed again for its later readers, or kept until then.
  struct Recomputing {
    /// The multiply-adds of a product that take as long as one simple instruction.
    int64_t multiplications_per_instruction;
    /// For each element of a wide value: this much compute costs no more than reading it from memory...
    int64_t free_compute = 24;
    /// ...this much is worth repeating for a few readers, as attention's scores are in backward...
    int64_t modest_compute = 256;
    size_t few_readers = 8;
    /// ...and this much for any number of them, if the value is so large that it may not fit at all.
    int64_t heavy_compute = 2048, huge_bytes;
    /// Recomputing may keep its sources alive for longer. They may take at most this share of the bytes that it saves.
    double most_share_kept_instead = 0.5;
    /// Cheap activations are repeated in a graph that peaks this high, since each costs a trip through memory...
    int64_t peak_worth_lowering;
    /// ...if they are this large, compute this little, and would lie unread for this many steps.
    int64_t smallest_activation_bytes = 1 << 20, activation_compute = 64;
    size_t fewest_idle_steps = 16;
    /// The longest chain of activations that are recomputed from each other. A longer one would be in memory all at
    /// once, and save nothing.
    int longest_series = 2;
    /// At a cut, activations are left for backward to compute again if that takes no more than this many ops...
    size_t most_ops_across_a_cut = 16;
    /// ...and keeps at most this many bytes of sources for each byte spared, which allows for a norm's statistics.
    double most_source_bytes = 1.125;
  } recomputing;

  /// Which axes are unrolled, and along which the lanes run.
  struct Loops {
    /// Axes and reductions up to this size would leave most lanes idle, and are written out at the price of more code.
    int64_t tiny_axis = 4;
    /// A smaller kernel cannot repay the code that unrolling adds.
    int64_t fewest_points_to_unroll = 1024;
    /// Each unrolled access is a pointer parameter, and wants a register.
    int64_t most_unrolled_accesses = 96;
    /// An outer tiny axis stays a loop unless each of its indices repeats more compute than this. A strided load counts
    /// as it does for inlining.
    int most_repeated_compute = 8;
    /// How much more an adjacent byte counts if it is stored than if it is loaded, as scattering is the dearer.
    double store_weight = 1.5;
    /// An axis counts for less the wider its strides are, up to this one, past which all are equally bad.
    int64_t widest_stride = 1 << 20;
  } loops;

  /// What a long sum pays for its accuracy.
  struct Sums {
    /// On the CPU a plain running sum serves up to this many terms.
    int64_t most_terms_in_order = 32;
    /// On a GPU it settles its running total after this many additions, so that its error does not grow with its
    /// length.
    int64_t additions_per_settling = 32;
  } sums;

  /// The loops of a kernel of the "cpu" codegen.
  struct CpuLoops {
    /// The elements of a row in one work item or chunk. More spread its set-up, and fewer share out more evenly.
    int64_t tile = 4096;
    /// The columns that are reduced together. More read longer runs of memory, and need more accumulators in cache.
    int64_t column_tile = 256;
    /// Threads cannot divide a scan along its rows, so a scan of up to this many columns takes narrower tiles.
    int64_t scanned_tile = 64, most_columns_in_scanned_tiles = 2048;
    /// This many rows come from beyond the cache, and are read a page at a time so that the prefetcher can follow.
    int64_t many_rows = 4096, page_tile = 1024;
    /// A transposed access goes through a patch of these sides: long runs in memory both ways, and room in cache...
    int64_t patch_rows = 32, patch_tile = 256, patch_rows_prefetched = 2;
    /// ...for this many of them, in a kernel that is large enough to repay the further code.
    size_t most_patches = 4;
    int64_t shortest_patch_side = 8, fewest_patched_points = 1 << 13;
    /// This many points come from memory, which is fast only for longer runs. Their stores bypass the cache.
    int64_t fewest_streamed_points = 1 << 22, streamed_patch_side = 128;
    /// In rows this short, the last vector is so much of the work that it repays a copy of the body.
    int64_t longest_peeled_row = 64;
    /// An epilogue's strip of rows up to this wide stays in the first-level cache while it is taken a column at a time.
    int64_t widest_row_taken_by_columns = 192;
    /// A kernel of so many points comes from beyond the cache.
    int64_t fewest_prefetched_points = 1 << 20;
    /// A reduction of columns prefetches this many rows ahead, since a `bundle` reads rows out of order.
    int64_t column_rows_prefetched = 8;
    /// A sweep with this little compute is bound by the latency of its accumulators, so it combines `bundle` vectors
    /// before it accumulates them. That multiplies its code, which a small kernel does not repay.
    int most_bundled_compute = 8, bundle = 4;
    int64_t fewest_bundled_points = 1 << 15;
    /// A value of this much compute that is needed again is dearer to repeat than to keep on the stack...
    int kept_compute = 6;
    /// ...as long as the kept rows stay this few and this short, which bounds the stack and the cache that they take.
    size_t most_kept = 6;
    int64_t longest_kept_row = 1 << 14;
  } cpu_loops;

  /// How a run of such a kernel is shared among threads.
  struct CpuThreads {
    /// What a load or a store counts as.
    int access_compute = 2;
    /// Below this much compute, waking another thread costs more than it saves.
    int64_t compute_per_thread = 40'000;
    /// Fewer work items would share out unevenly, so a reduction is split instead, at the price of a last merge.
    int64_t fewest_items_per_thread = 4;
    /// A kernel that gives each thread more than this, which takes about a tenth of a second, runs in slices.
    int64_t compute_between_pauses = int64_t{1} << 32;
    /// Kernels that take turns on a tile keep this many bytes of it in the first-level cache...
    int64_t bytes_of_a_shared_tile = 24 << 10;
    /// ...but take at least this many points, which repay calling each.
    int64_t fewest_points_of_a_shared_tile = 512;
  } cpu_threads;

  /// The elements that each thread of a CUDA kernel takes at once.
  struct CudaLanes {
    /// Up to this many points a kernel is bound by latency, and one element for each thread is fastest.
    int64_t small_kernel_points = 1 << 14;
    /// Four floats, or eight narrower elements, make a 128-bit access. More lanes leave fewer threads.
    int64_t count = 4, count_if_narrow = 8;
    /// The larger count needs registers for every access, and enough points to fill the GPU with half the threads.
    size_t most_accesses_if_narrow = 16;
    int64_t fewest_points_if_narrow = 1 << 18;
    /// Lanes that cannot be adjacent lie a warp apart. An axis no longer than this would leave too many of them idle.
    int64_t longest_unspread_axis = 512;
    /// A longer axis is peeled instead, if the bytes that this aligns are this many times those that stay unaligned.
    int64_t peeled_bytes_per_unaligned = 4;
  } cuda_lanes;

  /// The patches of a CUDA kernel that transposes, which use whole memory sectors at the price of more index work.
  struct CudaPatches {
    /// A smaller kernel is served by the cache.
    int64_t fewest_points = 1 << 18;
    /// Larger patches make longer runs, and leave more threads idle at the edges. So only a tall axis gets tall ones.
    int64_t width = 16, height = 32, short_height = 8, tall_axis = 96;
    /// Where lanes cannot be packed, this many threads side by side still fill a sector.
    int64_t unpacked_units = 8;
  } cuda_patches;

  /// The shape of a CUDA kernel's blocks. A unit is the lanes of one thread. All are powers of two.
  struct CudaBlocks {
    /// Small blocks spread over more multiprocessors; large ones put more threads on one reduction.
    int64_t small_block = 128, block = 256, large_block = 512;
    /// A pointwise kernel of so few units takes small blocks.
    int64_t few_pointwise_units = 1 << 16;
    /// The threads that keep the GPU busy. Short of them, a schedule prefers more threads to less folding.
    int64_t busy_threads = 1 << 17;
    /// Sizes that change are rounded up to the first bucket times a power of the growth, which trades a close fit for
    /// few variants to compile. All sizes from the last bucket on get one shape.
    int64_t first_bucket = 128, bucket_growth = 8, last_bucket = 1 << 16;
    /// Each thread takes this many units of a row while the GPU stays busy, which leaves fewer threads to fold.
    int64_t units_per_thread = 4;
    /// A row of this many units repays the longer fold of a large block, however many rows there are.
    int64_t long_row = 1 << 13;
    /// The columns in a block: a warp of them coalesces best, and a few give more blocks and deeper ones.
    int64_t wide_columns = 32, narrow_columns = 8;
    /// This many columns, if they are this short, get a thread each, which needs no fold.
    int64_t many_columns = 1 << 16, short_column = 128;
    /// Each thread of a split has at least this many units, to repay saving and merging its result...
    int64_t units_per_split = 4;
    /// ...and a reduction with work for no more than this many splits is left whole.
    int64_t too_few_splits = 2;
    /// Split columns of this many units take large blocks, whose depth shortens the last block's merge.
    int64_t deep_column = 1 << 10;
  } cuda_blocks;

  /// Unrolling keeps more loads in flight, and takes registers. A body's size is its expressions times its lanes.
  struct CudaUnrolling {
    /// A sweep of so few trips is unrolled whole, so that sweeps share their loads and keep a row in registers.
    int64_t most_whole_trips = 8;
    /// A longer sweep is unrolled this many times if its body is small, this many if medium, and otherwise not.
    int small_body_factor = 4, medium_body_factor = 2;
    int64_t small_body = 160, medium_body = 400;
    /// The same for the loop that merges the results of splits.
    int merge_factor = 4;
  } cuda_unrolling;

  /// Whether a softmax finds its maximum and its sum in one sweep.
  struct CudaSoftmax {
    /// A row up to this length stays in a block's registers, where two sweeps cost less than an online softmax.
    int64_t longest_row_swept_apart = 1 << 13;
  } cuda_softmax;

  /// How CUDA kernels are launched.
  struct CudaLaunches {
    /// A reduction is split until each multiprocessor has this many threads. More splits only lengthen the merge.
    int64_t threads_per_multiprocessor = 1024;
    /// This many kernels with one body share a launch, which repays a second compile and each block's search.
    size_t fewest_batch_members = 3;
    /// So do this many different ones, if each is too small to fill the GPU. Each mix is compiled anew.
    size_t most_mixed_members = 8;
    int64_t most_points_if_mixed = 1 << 18;
    /// The new results of kernels that are launched together all exist at once, and take no more memory than this.
    int64_t most_new_bytes_in_wave = int64_t{64} << 20;
  } cuda_launches;

  /// Which CUDA kernels have other schedules timed on the GPU.
  struct CudaTrials {
    /// A smaller kernel takes a few microseconds, of which no schedule saves enough to repay its compile.
    int64_t fewest_points = 1 << 22;
    /// What a process may spend: kernels that get rivals, and the GPU's time.
    int most_kernels = 48;
    double most_seconds = 0.5;
    /// Each schedule's time is the best of this many runs. A rival wins only if it takes at most `winning_share` of the
    /// default schedule's time.
    int runs = 3;
    double winning_share = 0.95;
  } cuda_trials;
};

const CostModel& cpu_costs();
const CostModel& cuda_costs();

}  // namespace braid
