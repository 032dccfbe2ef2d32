// TPipe, which hands out on-chip memory, and the queues and plain buffers that it fills.
#pragma once

#include "sync.h"
#include "tensor.h"

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC, A1, B1, A2, B2, CO1, C2, GM };
using QuePosition = TPosition;

struct PositionTraits {
  stand_in::Memory memory;
  HardEvent filled;  // what a queue's EnQue sets
};

// In the order of TPosition. The positions after these can be named, but hold no buffers.
constexpr PositionTraits kPositions[] = {
    {stand_in::kUB, HardEvent::MTE2_V},
    {stand_in::kUB, HardEvent::V_MTE3},
    {stand_in::kUB, {}},
    {stand_in::kL1, HardEvent::MTE2_MTE1},
    {stand_in::kL1, HardEvent::MTE2_MTE1},
    {stand_in::kL0A, HardEvent::MTE1_M},
    {stand_in::kL0B, HardEvent::MTE1_M},
    {stand_in::kL0C, HardEvent::M_FIX},
};

template <TPosition pos, int32_t depth>
class TQue {
  static_assert(pos != TPosition::VECCALC, "TQue: VECCALC is for a TBuf");
  static_assert(depth > 0, "TQue: in-place queues, of depth 0, are not modelled");

 public:
  template <typename T>
  LocalTensor<T> AllocTensor() {
    return LocalTensor<T>(stand_in::allocate_from(queue_));
  }

  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor) {
    stand_in::enqueue(queue_, place_of(tensor));
    return true;
  }

  template <typename T>
  LocalTensor<T> DeQue() {
    return LocalTensor<T>(stand_in::dequeue(queue_));
  }

  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor) {
    stand_in::free_to(queue_, place_of(tensor));
  }

 private:
  friend class TPipe;
  int queue_ = stand_in::kNoQueue;
};

template <TPosition pos>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get() {
    return LocalTensor<T>(place_);
  }

  template <typename T>
  LocalTensor<T> Get(uint32_t len) {
    const size_t bytes = stand_in::round_up(len * sizeof(T), stand_in::kBlockBytes);
    const size_t available = place_.limit - place_.data;
    if (bytes > available) {
      stand_in::fail("ub-bounds", "Get asks for %zu bytes of a TBuf of %zu", bytes, available);
    }
    return LocalTensor<T>({place_.data, place_.data + bytes});
  }

 private:
  friend class TPipe;
  stand_in::Local place_;
};

class TPipe {
 public:
  TPipe() { stand_in::open_pipe(this); }
  TPipe(const TPipe&) = delete;
  ~TPipe() { stand_in::close_pipe(); }

  template <TPosition pos, int32_t depth>
  bool InitBuffer(TQue<pos, depth>& que, uint8_t num, uint32_t len) {
    constexpr PositionTraits position = kPositions[int(pos)];
    que.queue_ = stand_in::make_queue(position.memory, pipes_of(position.filled), depth, num, len);
    return true;
  }

  template <TPosition pos>
  bool InitBuffer(TBuf<pos>& buf, uint32_t len) {
    constexpr PositionTraits position = kPositions[int(pos)];
    buf.place_ = stand_in::reserve_buffer(position.memory, len);
    return true;
  }

  TEventID FetchEventID(HardEvent evt) { return stand_in::free_event_id(pipes_of(evt)); }

  template <HardEvent evt>
  TEventID FetchEventID() {
    return FetchEventID(evt);
  }
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(stand_in::current_pipe());
}
