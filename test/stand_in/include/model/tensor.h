// LocalTensor and GlobalTensor: views that remember the bounds of what they were derived from.
#pragma once

#include "machine.h"

namespace AscendC {

inline int64_t GetBlockIdx() { return stand_in::block_index(); }
inline int64_t GetBlockNum() { return stand_in::block_count(); }

template <typename T>
class LocalTensor {
 public:
  LocalTensor() = default;
  explicit LocalTensor(stand_in::Local place) : place_(place) {}

  LocalTensor operator[](const uint32_t offset) const {
    return LocalTensor({place_.data + offset * sizeof(T), place_.limit});
  }

  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(place_);
  }

  T GetValue(const uint32_t index) const {
    return *static_cast<T*>(stand_in::scalar_read((*this)[index].place_, sizeof(T)));
  }

  template <typename S>
  void SetValue(const uint32_t index, const S value) const {
    *static_cast<T*>(stand_in::scalar_write((*this)[index].place_, sizeof(T))) = value;
  }

  // The model's own accessors, which Ascend C does not have.
  friend stand_in::Local place_of(const LocalTensor& tensor) { return tensor.place_; }
  friend T* data_of(const LocalTensor& tensor) { return reinterpret_cast<T*>(tensor.place_.data); }
  friend stand_in::Operand operand_of(const LocalTensor& tensor, size_t count) {
    return {tensor.place_, count * sizeof(T)};
  }

 private:
  stand_in::Local place_;
};

template <typename T>
class GlobalTensor {
 public:
  void SetGlobalBuffer(__gm__ T* buffer) { place_ = {reinterpret_cast<uintptr_t>(buffer)}; }

  void SetGlobalBuffer(__gm__ T* buffer, uint64_t bufferSize) {
    const auto address = reinterpret_cast<uintptr_t>(buffer);
    place_ = {address, address, address + bufferSize * sizeof(T)};
  }

  GlobalTensor operator[](const uint64_t offset) const {
    GlobalTensor moved = *this;
    moved.place_.address += offset * sizeof(T);
    return moved;
  }

  T GetValue(const uint64_t offset) const {
    return *static_cast<const T*>(stand_in::scalar_read((*this)[offset].place_, sizeof(T)));
  }

  void SetValue(const uint64_t /*offset*/, T /*value*/) {
    stand_in::fail("scalar-gm",
                   "a scalar store to GM goes through a cache that is not coherent with other "
                   "cores or with copies; write with DataCopyPad");
  }

  friend stand_in::Global place_of(const GlobalTensor& tensor) { return tensor.place_; }

 private:
  stand_in::Global place_;
};

}  // namespace AscendC
