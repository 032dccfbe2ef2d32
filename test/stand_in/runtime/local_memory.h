// One of a core's on-chip memories, with each pipe's last read and last write of every 32-byte
// block.
#pragma once

#include "ordering.h"

namespace stand_in {

class LocalMemory {
 public:
  // The next `bytes`, poisoned and with no history.
  Local reserve(size_t bytes);
  void release_all() { reserved_ = 0; }
  bool holds(Local place) const { return place.limit > data_ && place.limit <= data_ + kBytes; }

  // Checks an access by the current instruction and records it. An instruction declares its
  // writes first, or its own read would hide an earlier one.
  void access(const Ordering& ordering, const Operand& operand, bool writes);

 private:
  static constexpr size_t kBytes = 512 << 10;
  static constexpr size_t kBlocks = kBytes / kBlockBytes;

  Memory kind() const;

  alignas(kBlockBytes) std::byte data_[kBytes];
  Tick last_read_[kPipes][kBlocks];
  Tick last_write_[kPipes][kBlocks];
  size_t reserved_;
};

extern LocalMemory memories[kMemories];

}  // namespace stand_in
