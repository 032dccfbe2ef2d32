// The banded ops, up to the point where a back end takes over.
//
// Operands are [m, *batch], with any strides, all with equally many axes; their batch axes
// broadcast to those of the output. `bands` has 2K + 1 operands, from the lowest diagonal up, with
// 1 <= K <= kMaxHalfBandwidth. The slots at the ends of a band that lie outside the matrix may hold
// anything. A back end is not called for an empty output.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace tsa::banded {

// Each system is solved by portable/banded_elimination.h if that accepts it, and otherwise by QR.
struct Solve {
  const char* op;
  at::TensorList bands;
  at::Tensor b, x;
  bool transpose;
  // If defined, the stored QR factor of `bands` (portable/banded_factor.h), to use instead of
  // rotating them again.
  at::Tensor factor;
  // If defined, [1, *batch] in the compute type. A system whose doubt is 0 already has the right x,
  // so a back end may skip it.
  at::Tensor doubt;
  bool needs_qr;  // elimination is not worth trying
};

// Partitions of long systems, as in portable/banded_partition.h, with the partition as the first
// batch axis. The tensors are views into longer arrays. All but bands, b and x are in the compute
// type.
struct Partitions {
  std::vector<at::Tensor> bands;  // L + 1 of [n, ...], with every slot inside the matrix
  at::Tensor b;                   // [n, ...]
  int separator;                  // S

  // What the first sweep writes.
  at::Tensor reduced_rows;  // [2S, S, ...], by column and then row
  at::Tensor reduced_b;     // [S, ...]
  at::Tensor doubt;         // [1, ...]: 1 where the partition looks badly scaled, else 0

  // What the second sweep reads and writes.
  at::Tensor separators;  // [2S, ...], left and then right
  at::Tensor x;           // [n, ...], which ends with the right separator
};

struct Backend {
  void (*solve)(const Solve&);
  void (*factor)(at::TensorList bands, const at::Tensor& factor);
  // `out` is [2K + 1, m, *batch] in the compute type: the bands of A^-T, with zeros in the slots
  // outside the matrix.
  void (*invert)(const at::Tensor& factor, const at::Tensor& out);
  void (*multiply)(at::TensorList bands, const at::Tensor& x, const at::Tensor& out,
                   bool transpose);
  // out[j, i] = -u[i] v[i + offsets[j]], and zeros outside the matrix: the gradient of a solve with
  // respect to its matrix. Batch axes of size 1 in `out` are summed over; it is then in the
  // compute type.
  void (*gradients)(const at::Tensor& u, const at::Tensor& v, at::IntArrayRef offsets,
                    const at::Tensor& out);

  // About how many rows a partition should have, or 0 for none. Level 0 is the system itself; each
  // further one is the reduced system of the level before.
  int64_t (*partition_rows)(const at::Tensor& x, int level);
  void (*reduce)(const Partitions&);
  void (*expand)(const Partitions&);
};

// Registers the family's ops. For the Meta device `backend` is null, and the ops only check their
// arguments and allocate.
C10_EXPORT void register_ops(torch::Library& library, const Backend* backend);

// Solves by partitions if that pays, and returns whether it did.
bool solve_in_partitions(const Backend& backend, const Solve& solve);

}  // namespace tsa::banded
