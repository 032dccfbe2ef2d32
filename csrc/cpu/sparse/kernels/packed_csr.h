// The layout of a packed matrix, for products with a vector.
//
// Rows are cut into blocks, which are the unit of threading. A block has a stream of values and a
// stream of records, both read strictly forwards. First, each band of 16 rows takes what it can of
// its entries in steps that need no gather, at most one entry per row and step:
//
//   run      the columns follow a diagonal, so x is one load; no index per entry
//   window   the columns lie within 32, so x is two loads and a permutation; a byte per entry
//
// What remains is cut into pieces of at most 64 entries of one row. Eight pieces of one length make
// a slice, which is stored column-major with no padding, with 16-bit columns where they fit.
#pragma once

#include <cstdint>

namespace tsa::cpu::packed {

constexpr int kBandRows = 16, kWindowColumns = 32, kSlicePieces = 8, kMaxPieceLength = 64;

// A packed matrix starts with this header, followed by `blocks` Blocks. Their offsets count bytes
// from the start of the header.
struct Header {
  int64_t blocks, work;
};

struct Block {
  int64_t first_row, rows, slices, values_offset, records_offset;
};

// Followed by its runs, then its windows.
struct Band {
  int32_t runs, windows;
};

struct Run {
  int32_t first_column;
  uint32_t rows;  // a bit for each row that has an entry
};

struct Window {
  int32_t first_column;
  int8_t offsets[kBandRows];  // -1 where the row has no entry
};

// Followed by length * kSlicePieces columns, relative to first_column.
struct Slice {
  int32_t first_column;
  uint8_t length, pieces;       // under 8 pieces, copies of the first pad the slice and are ignored
  bool is_narrow;               // uint16 columns rather than int32
  uint16_t rows[kSlicePieces];  // relative to the block
};

}  // namespace tsa::cpu::packed
