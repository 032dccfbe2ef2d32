// Vector instructions, scalar accesses and synchronisation.
#include "core.h"
#include "device.h"

namespace stand_in {
namespace {

void check_overlap(const Operand& dst, const Operand& src, Overlap allowed) {
  const std::byte *a = dst.at.data, *b = src.at.data;
  const bool apart = a + dst.bytes <= b || b + src.bytes <= a;
  if (!apart && allowed == Overlap::kNone) fail("overlap", "the destination overlaps a source");
  if (!apart && (a != b || dst.bytes != src.bytes)) {
    fail("overlap", "the destination partly overlaps a source");
  }
}

void check_core_has(pipe_t pipe) {
  const bool is_vectors = pipe == PIPE_V || pipe == PIPE_MTE3;
  const bool is_cubes = pipe == PIPE_MTE1 || pipe == PIPE_M || pipe == PIPE_FIX;
  if (core.is_cube ? is_vectors : is_cubes) {
    fail("core-kind", "an event names a pipe of the other kind of core");
  }
}

void* scalar_access(const char* name, Local at, size_t bytes, bool writes) {
  const Call call(name);
  core.ordering.issue(PIPE_S);
  memories[kUB].access(core.ordering, {at, bytes, /*alignment=*/bytes}, writes);
  return at.data;
}

}  // namespace

void check_field(const char* field, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    fail("field-limit", "%s is %ld, outside %ld to %ld", field, value, least, most);
  }
}

bool issue_vector(const char* name, int64_t count, std::initializer_list<Operand> writes,
                  std::initializer_list<Operand> reads, Overlap overlap) {
  const Call call(name);
  if (count < 0) fail("count", "the count is %ld", count);
  if (count == 0) {
    if (chip().arch == 3510) fail("count", "this chip does not promise to skip a count of 0");
    return false;
  }

  core.ordering.issue(PIPE_V);
  for (const Operand& dst : writes) {
    if (dst.bytes != 0) memories[kUB].access(core.ordering, dst, /*writes=*/true);
  }
  for (const Operand& src : reads) {
    memories[kUB].access(core.ordering, src, /*writes=*/false);
    for (const Operand& dst : writes) check_overlap(dst, src, overlap);
  }
  ++core.counts.vector_instructions;
  core.counts.vector_elements += count;
  return true;
}

void* scalar_read(Local at, size_t bytes) {
  return scalar_access("GetValue", at, bytes, /*writes=*/false);
}

void* scalar_write(Local at, size_t bytes) {
  return scalar_access("SetValue", at, bytes, /*writes=*/true);
}

const void* scalar_read(Global at, size_t bytes) {
  const Call call("GetValue");
  check_bounds(at, bytes);
  if (at.address % bytes != 0) {
    fail("alignment", "GM address %#zx is not a multiple of %zu", at.address, bytes);
  }
  core.ordering.issue(PIPE_S);
  core.gm.access(core.ordering, at.address, bytes);
  ++core.counts.scalar_gm_reads;
  core.counts.gm_bytes_read += bytes;
  return reinterpret_cast<const void*>(at.address);
}

void set_flag(Event event, int id) {
  check_core_has(event.from);
  check_core_has(event.to);
  core.ordering.set(event, id);
}

void wait_flag(Event event, int id) { core.ordering.wait(event, id); }
void pipe_barrier(pipe_t pipe) { core.ordering.barrier(pipe); }

}  // namespace stand_in
