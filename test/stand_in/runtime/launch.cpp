// Runs a kernel on each core in turn, reports what it did wrong, and keeps its counts for Python.
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core.h"
#include "device.h"
#include "thread_memory.h"
#include "threads.h"

namespace stand_in {

Core core;

namespace {

struct Violation {
  std::string message;
};

struct Record {
  std::string kernel;
  bool queued;
  std::vector<Counts> cores;
  std::vector<Span> spans;
};

std::mutex mutex;
std::unordered_map<std::string, Entry> kernels;
std::deque<Record> records;
int recorders = 0;

// From "... [with auto Kernel = {anonymous}::solve<half>]" to "solve<half>".
std::string kernel_name(std::string signature) {
  signature.pop_back();
  const size_t begin = signature.find("= ") + 2;
  const size_t name_end = signature.find('<', begin);
  return signature.substr(signature.find_last_of(": ", name_end) + 1);
}

Entry checked_entry(const Launch& launch) {
  if (launch.arch != chip().arch) {
    fail("launch", "built for dav-%d, and the chip is dav-%d", launch.arch, chip().arch);
  }
  if (launch.blocks < 1 || launch.blocks > 65535) {
    fail("launch", "%ld blocks is outside 1 to 65535", launch.blocks);
  }
  if (launch.dynamic_ub != 0 && chip().arch != 3510) {
    fail("launch", "dynamic UB is modelled only for threads");
  }
  const auto found = kernels.find(std::string(launch.unit) + launch.signature);
  if (found == kernels.end()) fail("launch", "the device pass did not see this launch");
  return found->second;
}

}  // namespace

void fail(const char* rule, const char* format, ...) {
  char detail[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(detail, sizeof detail, format, arguments);
  va_end(arguments);
  const std::string call = core.call != nullptr ? std::string(core.call) + ": " : "";
  const std::string message = std::string("[") + rule + "] " + call + detail;
  if (running_thread == kNoThread) throw Violation{message};
  abandon_threads(std::make_exception_ptr(
      Violation{message + " (thread " + std::to_string(running_thread) + ")"}));
}

bool register_kernel(const char* unit, const char* signature, Entry entry) {
  const std::lock_guard lock(mutex);
  kernels[std::string(unit) + signature] = entry;
  return true;
}

void enter_cube_kernel() { core.is_cube = true; }
int64_t block_index() { return core.index; }
int64_t block_count() { return core.count; }

void run_launch(const Launch& launch, void (*call)(Entry, void*), void* arguments) {
  const std::lock_guard lock(mutex);
  Record record{kernel_name(launch.signature), is_task_queue_thread(), {}, {}};
  std::string where;
  try {
    const Entry entry = checked_entry(launch);
    begin_thread_launch(recorders > 0, launch.dynamic_ub);
    for (int64_t index = 0; index < launch.blocks; ++index) {
      where = ", core " + std::to_string(index);
      core = Core{};
      core.index = index;
      core.count = launch.blocks;
      for (LocalMemory& memory : memories) memory.release_all();
      begin_thread_core();

      call(entry, arguments);

      check_queues_returned();
      core.ordering.check_no_flag_raised();
      if (core.adds_atomically) fail("mode", "atomic adds are still on at exit");
      record.cores.push_back(core.counts);
      core.gm.append_spans(index, record.spans);
    }
    where.clear();
    check_cores_apart(record.spans);
    append_thread_spans(record.spans);
  } catch (const Violation& violation) {
    post_error("kernel " + record.kernel + where + ": " + violation.message);
  }
  if (recorders > 0) records.push_back(std::move(record));
}

// What record() in _counts.py calls.
extern "C" {

struct RecordView {
  const char* kernel;
  bool queued;
  const Counts* cores;
  size_t core_count;
  const Span* spans;
  size_t span_count;
};

// Returns the index that the next launch will have.
int stand_in_start_recording() {
  const std::lock_guard lock(mutex);
  ++recorders;
  return records.size();
}

bool stand_in_view_record(int index, RecordView* view) {
  const std::lock_guard lock(mutex);
  if (size_t(index) >= records.size()) return false;
  const Record& record = records[index];
  *view = {record.kernel.c_str(), record.queued,       record.cores.data(),
           record.cores.size(),   record.spans.data(), record.spans.size()};
  return true;
}

void stand_in_stop_recording() {
  const std::lock_guard lock(mutex);
  if (--recorders == 0) records.clear();
}

}  // extern "C"
}  // namespace stand_in
