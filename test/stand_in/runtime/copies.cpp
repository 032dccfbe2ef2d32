// DataCopyPad: rows that are byte-exact in GM and padded to whole blocks in UB.
#include <cstring>

#include "core.h"
#include "device.h"

namespace stand_in {
namespace {

void check_rows(const Rows& rows, pipe_t pipe) {
  check_field("blockCount", rows.count, 0, 4095);
  check_field("blockLen", rows.bytes, 0, 2097151);
  if (rows.bytes % rows.element_bytes != 0) {
    fail("field-limit", "blockLen is %zu, not a multiple of the element size", rows.bytes);
  }
  if (chip().arch == 3510) {  // on 2201 the fields' own type is the limit
    const int64_t least = pipe == PIPE_MTE2 ? -int64_t(rows.bytes) : 0;
    check_field("the GM stride", rows.gm_gap_bytes, least, (int64_t{1} << 40) - 1);
    check_field("the UB stride", rows.ub_gap_blocks, 0, 65535);
  }
}

// Checks and counts one transfer, and calls `move(UB row, GM row)` for each row.
template <typename Move>
void transfer(pipe_t pipe, Local local, Global global, const Rows& rows, size_t ub_row_bytes,
              Move move) {
  check_rows(rows, pipe);
  if (rows.count == 0 || rows.bytes == 0) return;

  const bool loads = pipe == PIPE_MTE2;
  const size_t gm_pitch = rows.bytes + rows.gm_gap_bytes;
  const size_t ub_pitch = ub_row_bytes + rows.ub_gap_blocks * kBlockBytes;
  check_bounds(global, (rows.count - 1) * gm_pitch + rows.bytes);

  core.ordering.issue(pipe);
  for (size_t row = 0; row < rows.count; ++row) {
    memories[kUB].access(core.ordering, {local, ub_row_bytes}, /*writes=*/loads);
    core.gm.access(core.ordering, global.address, rows.bytes);
    move(local.data, reinterpret_cast<std::byte*>(global.address));
    local.data += ub_pitch;
    global.address += gm_pitch;
  }
  (loads ? core.counts.gm_bytes_read : core.counts.gm_bytes_written) += rows.count * rows.bytes;
}

void pad(std::byte* begin, std::byte* end, const void* value, size_t element_bytes) {
  if (value == nullptr) {
    std::memset(begin, kPoison, end - begin);
  } else {
    for (; begin != end; begin += element_bytes) std::memcpy(begin, value, element_bytes);
  }
}

}  // namespace

void load_rows(Local dst, Global src, const Rows& rows, const Padding& padding) {
  const Call call("DataCopyPad");
  check_field("leftPadding in bytes", padding.left_bytes, 0, kBlockBytes);
  check_field("rightPadding in bytes", padding.right_bytes, 0, kBlockBytes);
  if (padding.value != nullptr && rows.element_bytes == 8) {
    check_field("a 64-bit paddingValue", *static_cast<const int64_t*>(padding.value), 0, 0);
  }

  const size_t data_end = padding.left_bytes + rows.bytes;
  const size_t row_bytes = round_up(data_end + padding.right_bytes, kBlockBytes);
  transfer(PIPE_MTE2, dst, src, rows, row_bytes, [&](std::byte* local, const std::byte* global) {
    pad(local, local + padding.left_bytes, padding.value, rows.element_bytes);
    std::memcpy(local + padding.left_bytes, global, rows.bytes);
    pad(local + data_end, local + row_bytes, padding.value, rows.element_bytes);
  });
}

void store_rows(Global dst, Local src, const Rows& rows) {
  const Call call("DataCopyPad");
  transfer(
      PIPE_MTE3, src, dst, rows, round_up(rows.bytes, kBlockBytes),
      [&](const std::byte* local, std::byte* global) { std::memcpy(global, local, rows.bytes); });
}

}  // namespace stand_in
