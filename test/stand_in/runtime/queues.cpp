// TPipe and TQue. Queues order their buffers with ordinary flags, so they share the event ids
// with a kernel's own flags, as they do on a device.
#include <cstring>

#include "core.h"
#include "device.h"

namespace stand_in {
namespace {

constexpr int kMaxBuffers = 64;
constexpr Event kLibraryEvent{PIPE_M, PIPE_MTE1};

using Buffer = Queue::Buffer;
using State = Queue::State;

Event emptied(const Queue& queue) { return {queue.filled.to, queue.filled.from}; }

void signal(Event event, Buffer& buffer) {
  buffer.event_id = free_event_id(event);
  core.taken_event_ids[event.from][event.to] |= 1 << buffer.event_id;
  core.ordering.set(event, buffer.event_id);
}

void await(Event event, Buffer& buffer) {
  if (buffer.event_id == Queue::kNoEvent) return;
  core.ordering.wait(event, buffer.event_id);
  core.taken_event_ids[event.from][event.to] &= ~(1 << buffer.event_id);
  buffer.event_id = Queue::kNoEvent;
}

Queue& queue_at(int index) {
  if (index == kNoQueue) fail("queue", "InitBuffer was not called for this queue");
  current_pipe();
  return core.queues[index];
}

Buffer& held_buffer(Queue& queue, Local tensor) {
  for (Buffer& buffer : queue.buffers) {
    if (buffer.place.limit == tensor.limit && buffer.state == State::kHeld) return buffer;
  }
  fail("queue", "the tensor is not one that this queue has handed out");
}

}  // namespace

int free_event_id(Event event) {
  const int id = __builtin_ctz(~core.taken_event_ids[event.from][event.to]);
  if (id >= kEventIds) fail("flag", "queues hold all %d ids of this event", kEventIds);
  return id;
}

void open_pipe(void* pipe) {
  if (core.pipe != nullptr || core.buffer_count != 0) fail("pipe", "a kernel has only one TPipe");
  core.pipe = pipe;
  // On this chip, TPipe raises three flags for the vendor's Matmul.
  core.library_flags = core.is_cube && chip().arch == 2201 ? 3 : 0;
  for (int id = 0; id < core.library_flags; ++id) {
    core.taken_event_ids[kLibraryEvent.from][kLibraryEvent.to] |= 1 << id;
    core.ordering.set(kLibraryEvent, id);
  }
}

void close_pipe() noexcept { core.pipe = nullptr; }

void* current_pipe() {
  if (core.pipe == nullptr) fail("pipe", "no TPipe is alive");
  return core.pipe;
}

Local reserve_buffer(Memory memory, size_t bytes) {
  const Call call("InitBuffer");
  if (++core.buffer_count > kMaxBuffers)
    fail("pipe", "a kernel has at most %d buffers", kMaxBuffers);
  if (bytes == 0) fail("pipe", "a buffer cannot be empty");
  if (core.is_cube == (memory == kUB)) {
    fail("core-kind", "UB belongs to __vector__ kernels, and L1 and L0 to __cube__ kernels");
  }
  return memories[memory].reserve(bytes);
}

int make_queue(Memory memory, Event filled, int depth, int buffers, size_t bytes) {
  int at_position = buffers;
  for (const Queue& queue : core.queues) {
    if (queue.filled.from == filled.from) at_position += queue.buffers.size();
  }
  if (at_position > kEventIds) {
    fail("queue", "%d buffers share a position, and it has %d event ids", at_position, kEventIds);
  }

  Queue& queue = core.queues.emplace_back();
  queue.filled = filled;
  queue.depth = depth;
  for (int i = 0; i < buffers; ++i) queue.buffers.push_back({reserve_buffer(memory, bytes)});
  return core.queues.size() - 1;
}

Local allocate_from(int index) {
  const Call call("AllocTensor");
  Queue& queue = queue_at(index);
  for (size_t tried = 0; tried < queue.buffers.size(); ++tried) {
    Buffer& buffer = queue.buffers[queue.next++ % queue.buffers.size()];
    if (buffer.state != State::kFree) continue;
    await(emptied(queue), buffer);
    buffer.state = State::kHeld;
    // A new tensor's contents are documented as arbitrary.
    std::memset(buffer.place.data, kPoison, buffer.place.limit - buffer.place.data);
    return buffer.place;
  }
  fail("queue", "all %zu buffers are in use", queue.buffers.size());
}

void enqueue(int index, Local tensor) {
  const Call call("EnQue");
  Queue& queue = queue_at(index);
  Buffer& buffer = held_buffer(queue, tensor);
  if (queue.queued.size() == queue.depth)
    fail("queue", "the depth of %zu is exceeded", queue.depth);
  signal(queue.filled, buffer);
  buffer.state = State::kQueued;
  queue.queued.push_back(&buffer);
}

Local dequeue(int index) {
  const Call call("DeQue");
  Queue& queue = queue_at(index);
  if (queue.queued.empty()) fail("queue", "the queue is empty");
  Buffer& buffer = *queue.queued.front();
  queue.queued.pop_front();
  await(queue.filled, buffer);
  buffer.state = State::kHeld;
  return buffer.place;
}

void free_to(int index, Local tensor) {
  const Call call("FreeTensor");
  Queue& queue = queue_at(index);
  Buffer& buffer = held_buffer(queue, tensor);
  signal(emptied(queue), buffer);
  buffer.state = State::kFree;
}

// This is the work of ~TPipe, done after the kernel because a destructor cannot throw.
void check_queues_returned() {
  for (int id = 0; id < core.library_flags; ++id) core.ordering.wait(kLibraryEvent, id);
  for (Queue& queue : core.queues) {
    for (Buffer& buffer : queue.buffers) {
      if (buffer.state != State::kFree) fail("queue", "a tensor has not been freed at exit");
      await(emptied(queue), buffer);
    }
  }
}

}  // namespace stand_in
