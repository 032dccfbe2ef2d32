// The ACL calls that have something to do. All work is finished when the call that asks for it
// returns, so streams and events are only handles; torch_npu's task queue is the only asynchrony.
#include <acl/acl.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>

#include "device.h"

using namespace stand_in;

namespace {

thread_local bool has_context = false;
thread_local std::string recent_error;

template <typename T, typename Value>
aclError give(T* out, Value value) {
  *out = value;
  return ACL_SUCCESS;
}

void* new_handle() {
  static std::atomic<uintptr_t> last{0};
  return reinterpret_cast<void*>(++last);
}

aclError synchronize() {
  if (!is_task_queue_thread()) forget_retired_tensors();
  std::string error = take_error();
  if (error.empty()) return ACL_SUCCESS;
  recent_error = std::move(error);
  return ACL_ERROR_RT_VECTOR_CORE_EXCEPTION;
}

aclError core_limit(aclrtDevResLimitType type, uint32_t* value) {
  return give(value, type == ACL_RT_DEV_RES_CUBE_CORE ? stand_in_settings.cube_cores
                                                      : stand_in_settings.vector_cores);
}

}  // namespace

extern "C" {

// Device

const char* aclrtGetSocName() { return stand_in_settings.soc_name; }
aclError aclrtGetDeviceCount(uint32_t* count) { return give(count, 1); }

aclError aclrtSetDevice(int32_t device) {
  return device == 0 ? give(&has_context, true) : ACL_ERROR_RT_INVALID_DEVICEID;
}

aclError aclrtGetDevice(int32_t* device) {
  return has_context ? give(device, 0) : ACL_ERROR_RT_CONTEXT_NULL;
}

aclError aclrtSetCurrentContext(aclrtContext) { return give(&has_context, true); }

aclError aclrtGetCurrentContext(aclrtContext* context) {
  static void* const only = new_handle();
  return has_context ? give(context, only) : ACL_ERROR_RT_CONTEXT_NULL;
}

aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
  switch (attribute) {
    case ACL_DEV_ATTR_AICORE_CORE_NUM:
    case ACL_DEV_ATTR_CUBE_CORE_NUM:
      return give(value, stand_in_settings.cube_cores);
    case ACL_DEV_ATTR_VECTOR_CORE_NUM:
      return give(value, stand_in_settings.vector_cores);
    case ACL_DEV_ATTR_L2_CACHE_SIZE:
      return give(value, chip().l2_bytes);
    case ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE:
      return give(value, kDeviceBytes);
    case ACL_DEV_ATTR_NPU_ARCH:
      return give(value, chip().arch);
    default:
      return ACL_ERROR_API_NOT_SUPPORT;
  }
}

aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo info, int64_t* value) {
  switch (info) {
    case ACL_DEVICE_INFO_AI_CORE_NUM:
      return give(value, stand_in_settings.cube_cores);
    case ACL_DEVICE_INFO_VECTOR_CORE_NUM:
      return give(value, stand_in_settings.vector_cores);
    case ACL_DEVICE_INFO_L2_SIZE:
      return give(value, chip().l2_bytes);
    default:
      return ACL_ERROR_INVALID_PARAM;
  }
}

aclError aclrtGetDeviceResLimit(int32_t, aclrtDevResLimitType type, uint32_t* value) {
  return core_limit(type, value);
}
aclError aclrtGetStreamResLimit(aclrtStream, aclrtDevResLimitType type, uint32_t* value) {
  return core_limit(type, value);
}
aclError aclrtGetResInCurrentThread(aclrtDevResLimitType type, uint32_t* value) {
  return core_limit(type, value);
}

aclError aclGetCannAttribute(aclCannAttr attribute, int32_t* value) {
  return give(value, attribute == ACL_CANN_ATTR_INF_NAN || attribute == ACL_CANN_ATTR_BF16);
}

aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) { return give(value, 0); }

// Memory

aclError aclrtMalloc(void** data, size_t bytes, aclrtMemMallocPolicy) {
  *data = allocate_device(bytes);
  return *data != nullptr ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError aclrtMallocAlign32(void** data, size_t bytes, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(data, bytes, policy);
}

aclError aclrtFree(void* data) {
  free_device(data);
  return ACL_SUCCESS;
}

aclError aclrtMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  return *data != nullptr ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError aclrtFreeHost(void* data) {
  std::free(data);
  return ACL_SUCCESS;
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  *free = kDeviceBytes - allocated_bytes();
  return give(total, kDeviceBytes);
}

aclError aclrtMemcpy(void* dst, size_t capacity, const void* src, size_t bytes, aclrtMemcpyKind) {
  if (bytes > capacity) return ACL_ERROR_INVALID_PARAM;
  std::memmove(dst, src, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void* dst, size_t capacity, const void* src, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream) {
  return aclrtMemcpy(dst, capacity, src, bytes, kind);
}

aclError aclrtMemset(void* dst, size_t capacity, int32_t value, size_t bytes) {
  if (bytes > capacity) return ACL_ERROR_INVALID_PARAM;
  std::memset(dst, value, bytes);
  return ACL_SUCCESS;
}

// Streams and events

aclError aclrtCreateStream(aclrtStream* stream) { return give(stream, new_handle()); }
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return give(stream, new_handle());
}
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) { return give(event, new_handle()); }
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) {
  return give(event, new_handle());
}
aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  return give(status, ACL_STREAM_STATUS_COMPLETE);
}
aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  return give(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
}
aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  return give(status, ACL_EVENT_WAIT_STATUS_COMPLETE);
}

aclError aclrtSynchronizeDevice() { return synchronize(); }
aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return synchronize(); }
aclError aclrtSynchronizeStream(aclrtStream) { return synchronize(); }
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream, int32_t) { return synchronize(); }
aclError aclrtSynchronizeEvent(aclrtEvent) { return synchronize(); }

// Kept until the next error, since torch_npu asks more than once while it builds an exception.
const char* aclGetRecentErrMsg() { return recent_error.c_str(); }

}  // extern "C"
