// What the Ascend C headers ask of the modelled core. runtime/ implements it and holds the checks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_ALL };

namespace stand_in {

constexpr size_t kBlockBytes = 32;
constexpr size_t kRepeatBytes = 256;
constexpr int kPoison = 0xff;  // NaN in every float type

constexpr size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// Ends the launch. The next synchronisation reports it, with the kernel, core and current call.
[[noreturn, gnu::format(printf, 2, 3)]] void fail(const char* rule, const char* format, ...);

void check_field(const char* field, int64_t value, int64_t least, int64_t most);

// Launches

using Entry = void (*)();
bool register_kernel(const char* unit, const char* signature, Entry entry);

struct Launch {
  const char* unit;
  const char* signature;
  int arch;
  int64_t blocks;
  uint64_t dynamic_ub;
};
void run_launch(const Launch& launch, void (*call)(Entry, void*), void* arguments);
void enter_cube_kernel();  // bisheng.py puts this first in each __cube__ kernel
int64_t block_index();
int64_t block_count();

bool flushes_subnormals();
bool perturbs_ulp();

// Ordering

struct Event {
  pipe_t from, to;
};
void set_flag(Event event, int id);
void wait_flag(Event event, int id);
void pipe_barrier(pipe_t pipe);
int free_event_id(Event event);

// Memory

enum Memory { kUB, kL1, kL0A, kL0B, kL0C, kMemories };

// A place on chip, with the end of the buffer that it was derived from.
struct Local {
  std::byte* data = nullptr;
  std::byte* limit = nullptr;
};

// A place in GM, with the range that was given to SetGlobalBuffer.
struct Global {
  uintptr_t address = 0;
  uintptr_t begin = 0;
  uintptr_t end = UINTPTR_MAX;
};

struct Operand {
  Local at;
  size_t bytes;
  size_t alignment = kBlockBytes;
};

enum class Overlap { kExactOrNone, kNone };

// Checks and counts one vector instruction. Returns false when it has nothing to do.
bool issue_vector(const char* call, int64_t count, std::initializer_list<Operand> writes,
                  std::initializer_list<Operand> reads, Overlap overlap = Overlap::kExactOrNone);

void* scalar_read(Local at, size_t bytes);
void* scalar_write(Local at, size_t bytes);
const void* scalar_read(Global at, size_t bytes);

struct Rows {
  size_t count, bytes, element_bytes;
  int64_t gm_gap_bytes, ub_gap_blocks;
};
struct Padding {
  size_t left_bytes, right_bytes;
  const void* value;  // one element, or null to leave the padding undefined
};
void load_rows(Local dst, Global src, const Rows& rows, const Padding& padding);
void store_rows(Global dst, Local src, const Rows& rows);

// Buffers and queues

void open_pipe(void* pipe);
void close_pipe() noexcept;
void* current_pipe();
Local reserve_buffer(Memory memory, size_t bytes);

constexpr int kNoQueue = -1;
int make_queue(Memory memory, Event filled, int depth, int buffers, size_t bytes);
Local allocate_from(int queue);
void enqueue(int queue, Local tensor);
Local dequeue(int queue);
void free_to(int queue, Local tensor);

}  // namespace stand_in
