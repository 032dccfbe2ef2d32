// The main sizes that were chosen for speed, on two Zen 5 cores. None of them changes what is
// computed, though one may change the rounding. Sizes that a data layout or the number of registers
// fixes are beside their code instead, as are some thresholds that are used only once.
#pragma once

#include <cstdint>

namespace tsa::cpu::tuning {

// ---- All families ----

// A thread is worth waking for this many elements of a transposing copy, or twice as many of a flat
// one.
constexpr int64_t kCopiedPerThread = 16384;
// A transposing copy moves squares with this side, so that source and target both stay in L2.
constexpr int64_t kCopyBlock = 128;
// A thread is worth waking for this many elements of a loop with one operation for each.
constexpr int64_t kElementsPerThread = 16384;

// ---- Banded ----

// A thread is worth waking for this many rows of a pentadiagonal solve, each one SIMD vector of
// systems wide. The other sweeps, and the smoother, state their work in the same unit.
constexpr int64_t kRowVectorsPerThread = 192;
// The most bytes in one row of a tile of systems. Long rows stream best from memory.
constexpr int64_t kMaxTileRowBytes = 1024;
// The same limit for transposed operands, and for bands too wide to have code of their own. Their
// staging blocks and windows should stay in L1.
constexpr int64_t kShortTileRowBytes = 512;
// The most that a tile should keep between its two sweeps, so that it stays in the last-level
// cache.
constexpr int64_t kMaxKeptBytes = 6 << 20;
// How many rows ahead a sweep prefetches the bands, b and x.
constexpr int64_t kPrefetchRows = 4;
// What a tile of elimination should keep between its sweeps, and the shortest row that it may have
// for that. A shorter one would stream badly, and leave the latency of a row unhidden.
constexpr int64_t kEliminationKeptBytes = 1 << 20, kLeastEliminationRowBytes = 512;
// QR factors a matrix just once if this many right-hand sides share it.
constexpr int64_t kMinSharing = 48;
// From this size on, a stored factor of up to five real bands can take longer to read than to work
// out again, so a solve may ignore it.
constexpr int64_t kCachedFactorBytes = 24 << 20;
// Partitioning takes about four times the arithmetic, and its set-up costs as much as two thousand
// rows, so only systems this long are cut. A reduced system is cut again from half this length.
constexpr int64_t kMinPartitionedRows = 2560;
// A longer partition would keep more between its sweeps than the cache holds.
constexpr int64_t kMaxPartitionRows = 1000;
// Banded products work through runs of this many entries, which fit L1.
constexpr int64_t kProductSegment = 1024;
// A thread is worth waking for this many entries of a banded product.
constexpr int64_t kProductEntriesPerThread = 8192;
// A log-determinant multiplies up the pivots of this many systems side by side.
constexpr int64_t kDeterminantLanes = 512;
// The most series in one tile of the smoother.
constexpr int64_t kMaxSmootherLanes = 128;
// The smoother cuts a batch at multiples of this many series. It is small, so that a few long
// series still reach several threads.
constexpr int64_t kSmootherUnit = 4;
// How many points ahead the smoother prefetches its operands.
constexpr int64_t kSmootherPrefetchRows = 6;
// The most that a tile of series should keep between its sweeps: the first for smoothed values, the
// second for responses and gradients. Those do more work for each word, and gain more from staying
// in L2 than from a wide tile.
constexpr int64_t kSmootherKeptBytes = 4 << 20, kSmootherGradientKeptBytes = 1 << 19;

// ---- Sparse ----

// A thread is worth waking for this much work, where an entry or a row counts as about 1. Callers
// count more for wide dense operands.
constexpr int64_t kSparseWorkPerThread = 6000;
// A pattern is checked and used in blocks of this many rows plus entries, while they are in cache.
constexpr int64_t kCheckedBlockWork = 4096;
// Rows of uneven cost are handed out in about this many chunks for each thread, or in more if a
// chunk would otherwise delay Ctrl-C.
constexpr int64_t kChunksPerThread = 16;
// In a product with a vector, from this mean row length on, a loop for each row is faster than flat
// loops over all entries of a block.
constexpr int64_t kLongRow = 32;
// For a matrix whose values are stored by columns. If x has fewer columns than this, running the
// transposed kernel on the values as they lie is cheaper than gathering them into row order.
constexpr int64_t kWidthWorthGathering = 16;
// In a packed matrix (sparse/kernels/packed_csr.h), a run with fewer entries is cheaper as a window
// or in slices.
constexpr int kMinRunEntries = 11;
// A window with fewer entries is cheaper in slices. The buffers of sparse/kernels/pack.cpp are
// large enough only if this and kMinRunEntries are at least 6.
constexpr int kMinWindowEntries = 6;
// How many rows ahead a triangular solve prefetches b, if the matrix is too large for the cache.
constexpr int64_t kSolvePrefetchRows = 48;
// How many entries ahead such a solve prefetches the values.
constexpr int64_t kSolvePrefetchEntries = 256;
// A solve that is repeated sorts its rows by level within blocks of this many: enough to span a few
// lines of a grid, whose independent rows the CPU can overlap, and few enough to stay in the cache.
constexpr int64_t kLevelBlockRows = 2048;

// ---- Triangular ----

// A thread is worth waking for this many multiply-adds of whole vectors.
constexpr int64_t kTriangularWorkPerThread = 20'000;
// A triangle with more rows always has b packed into panels. A smaller one may use b where it lies.
constexpr int64_t kMaxDirectRows = 160;
// Small matrices b are taken about this many elements at a time, so that they stay in L1. A larger
// one that cannot be used where it lies is packed into panels.
constexpr int64_t kCachedElements = 2048;
// A block of the right-hand matrix that is kBlockDepth rows deep and kBlockPanels panels wide stays
// in L2.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockPanels = 8;
// The left-hand matrix is taken in strips of this many rows. Each is multiplied by all panels while
// it is in cache.
constexpr int64_t kStripRows = 32;
// How many panels of columns make one task of `triangle_product`.
constexpr int64_t kTaskPanels = 4;
// For a triangle with fewer rows and one vector, the general kernel is as fast as the vector
// kernel.
constexpr int64_t kMinVectorKernelRows = 72;
// With one vector, a thread is worth waking for this many entries of the triangle.
constexpr int64_t kVectorEntriesPerThread = 24'000;
// A solve with one vector substitutes diagonal blocks of this size on one thread. Threads share the
// rectangular updates between those blocks.
constexpr int64_t kVectorSolveBlock = 256;

}  // namespace tsa::cpu::tuning
