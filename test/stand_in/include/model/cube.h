// The cube calls, for float: GM to L1, L1 to L0A and L0B, the product into L0C, and L0C to GM.
#pragma once

#include "cube_machine.h"
#include "tensor.h"
#include "types.h"

namespace AscendC {

inline void DataCopy(const LocalTensor<float>& dst, const GlobalTensor<float>& src,
                     const Nd2NzParams& params) {
  stand_in::load_l1(place_of(dst), place_of(src), params);
}

template <typename Params>
void LoadData(const LocalTensor<float>& dst, const LocalTensor<float>& src, const Params& params) {
  static_assert(stand_in::kOneOf<Params, LoadData2DParams, LoadData2DParamsV2>);
  stand_in::load_l0(place_of(dst), place_of(src), params);
}

inline void LoadDataWithTranspose(const LocalTensor<float>& dst, const LocalTensor<float>& src,
                                  const LoadData2dTransposeParams& params) {
  stand_in::load_l0(place_of(dst), place_of(src), params);
}

inline void Mmad(const LocalTensor<float>& dst, const LocalTensor<float>& fm,
                 const LocalTensor<float>& filter, const MmadParams& params) {
  stand_in::multiply(place_of(dst), place_of(fm), place_of(filter), params);
}

enum FixpipeConfig { CFG_ROW_MAJOR };

template <typename T, typename U, FixpipeConfig = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<U>& src,
             const FixpipeParamsV220& params) {
  static_assert(std::is_same_v<T, float> && std::is_same_v<U, float>, "Fixpipe: only float");
  stand_in::store_l0c(place_of(dst), place_of(src), params);
}

template <typename T>
void SetAtomicAdd() {
  static_assert(std::is_same_v<T, float>, "SetAtomicAdd: only float is modelled");
  stand_in::set_atomic_add(true);
}

inline void SetAtomicNone() { stand_in::set_atomic_add(false); }

// The model computes in true float32 only, so a kernel that asks for HF32 does not compile.
enum class HF32Mode { DISABLE };
inline void SetHF32Mode(HF32Mode) {}

}  // namespace AscendC
