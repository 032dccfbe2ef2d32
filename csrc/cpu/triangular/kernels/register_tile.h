// The micro-kernel of the triangular ops: a few rows of a product, held in registers.
//
// Entries of the left matrix are broadcast one by one, so it may have any strides. The other two
// are dense along their rows, and are taken in panels of a few vectors. A panel's last vector
// starts at `last`: it overlaps the one before instead of being masked.
#pragma once

#include "csrc/cpu/kernels/matrix.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

#if defined(CPU_CAPABILITY_AVX512) || defined(__aarch64__)
constexpr int kTileRows = 8;  // with 32 vector registers
#else
constexpr int kTileRows = 4;  // with 16
#endif

template <class T>
constexpr int kPanelVectors = c10::is_complex<T>::value ? 2 : 3;
template <class T>
constexpr int64_t kPanelColumns = kPanelVectors<T> * kFullWidth<T>;

template <class T, int Width>
struct TileArithmetic {
  using Vector = Pack<T, Width>;
  using Operand = Vector;

  static TSA_KERNEL_FN Vector read(const T* data) { return load<Width>(data); }
  static TSA_KERNEL_FN Operand prepare(Vector x) { return x; }
  static TSA_KERNEL_FN Vector add_product(Vector sum, T a, Operand x) { return sum + a * x; }
  static TSA_KERNEL_FN Vector times(T a, Vector x) { return a * x; }
  static TSA_KERNEL_FN Vector over(Vector x, T a) { return x / a; }
};

// A complex product is re(a) x + im(a) (i x). `prepare` forms i x once, for all rows of the tile.
template <class Real, int Width>
struct TileArithmetic<c10::complex<Real>, Width> {
  using T = c10::complex<Real>;
  using Vector = Pack<Real, 2 * Width>;
  struct Operand {
    Vector x, ix;
  };

  static TSA_KERNEL_FN Vector read(const T* data) {
    return load<2 * Width>(reinterpret_cast<const Real*>(data));
  }
  static TSA_KERNEL_FN Operand prepare(Vector x) {
    return {x, ComplexPack<Real, Width>{x}.times_i()};
  }
  static TSA_KERNEL_FN Vector add_product(Vector sum, T a, Operand x) {
    return (sum + a.real() * x.x) + a.imag() * x.ix;
  }
  static TSA_KERNEL_FN Vector times(T a, Vector x) { return add_product(Vector{}, a, prepare(x)); }
  static TSA_KERNEL_FN Vector over(Vector x, T a) {
    return (ComplexPack<Real, Width>{x} / a).parts;
  }
};

template <class T, int Rows, int Width, int Vectors>
class RegisterTile {
  using Math = TileArithmetic<T, Width>;

 public:
  TSA_KERNEL_FN explicit RegisterTile(int64_t last) : last_(last) {}

  // tile += a[:Rows, :depth] x[:depth]
  TSA_KERNEL_FN void accumulate(Matrix<T> a, Matrix<T> x, int64_t depth) {
    for (; depth > 0; --depth, a.data += a.column_stride, x.data += x.row_stride) {
      add_column(0, a, [&](int v) TSA_INLINE { return Math::read(at(x, 0, v)); });
    }
  }

  // out = alpha (tile + T b), with T the lower triangle of a[:Rows, :Rows]. out may be b.
  TSA_KERNEL_FN void multiply(Matrix<T> a, bool unit, T alpha, Matrix<T> b, Matrix<T> out) {
    TSA_UNROLL
    for (int k = 0; k < Rows; ++k) {
      const T diagonal = unit ? T(1) : a(k, k);
      const auto row = [&](int v) TSA_INLINE { return Math::read(at(b, k, v)); };
      add_column(k + 1, a.from(0, k), row);
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums_[k][v] =
            Math::times(alpha, Math::add_product(sums_[k][v], diagonal, Math::prepare(row(v))));
      }
      write_row(k, out);
    }
  }

  // out = T^-1 (alpha b - tile), by substitution. out may be b.
  TSA_KERNEL_FN void solve(Matrix<T> a, bool unit, T alpha, Matrix<T> b, Matrix<T> out) {
    TSA_UNROLL
    for (int k = 0; k < Rows; ++k) {
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums_[k][v] = Math::times(alpha, Math::read(at(b, k, v))) - sums_[k][v];
        if (!unit) sums_[k][v] = Math::over(sums_[k][v], a(k, k));
      }
      write_row(k, out);
      add_column(k + 1, a.from(0, k), [&](int v) TSA_INLINE { return sums_[k][v]; });
    }
  }

  // out += sign * tile, or out = tile if the sign is 0.
  TSA_KERNEL_FN void update(int sign, Matrix<T> out) {
    TSA_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (sign != 0) sums_[i][v] = Math::read(at(out, i, v)) + RealOf<T>(sign) * sums_[i][v];
      }
      write_row(i, out);
    }
  }

 private:
  TSA_KERNEL_FN T* at(Matrix<T> matrix, int row, int v) const {
    return matrix.data + row * matrix.row_stride +
           (Vectors == 1      ? 0
            : v + 1 < Vectors ? v * Width
                              : last_);
  }

  template <class Row>
  TSA_KERNEL_FN void add_column(int first_row, Matrix<T> a, const Row& row) {
    typename Math::Operand x[Vectors];
    TSA_UNROLL
    for (int v = 0; v < Vectors; ++v) x[v] = Math::prepare(row(v));
    TSA_UNROLL
    for (int i = first_row; i < Rows; ++i) {
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) sums_[i][v] = Math::add_product(sums_[i][v], a(i, 0), x[v]);
    }
  }

  TSA_KERNEL_FN void write_row(int row, Matrix<T> out) const {
    TSA_UNROLL
    for (int v = 0; v < Vectors; ++v) store(at(out, row, v), sums_[row][v]);
  }

  typename Math::Vector sums_[Rows][Vectors] = {};
  const int64_t last_;
};

// Calls `visit.operator()<Width, Vectors>()` with the shape that covers a panel of `columns`.
template <class T, int Width = kFullWidth<T>, class Visit>
void with_panel_shape(int64_t columns, const Visit& visit) {
  if constexpr (Width > 1) {
    if (columns < Width) return with_panel_shape<T, Width / 2>(columns, visit);
  }
  if constexpr (Width == kFullWidth<T> && kPanelVectors<T> == 3) {
    if (columns > 2 * Width) return visit.template operator()<Width, 3>();
  }
  if constexpr (Width > 1 || Width == kFullWidth<T>) {
    if (columns > Width) return visit.template operator()<Width, 2>();
  }
  visit.template operator()<Width, 1>();
}

// Calls `visit.operator()<Rows>(first_row)` on tiles that cover `rows` rows, from the top or from
// the bottom. The short tiles come last.
template <class Visit>
TSA_KERNEL_FN void for_each_row_tile(int64_t rows, bool upwards, const Visit& visit) {
  int64_t done = 0;
  const auto take = [&]<int Rows>() TSA_INLINE {
    for (; done + Rows <= rows; done += Rows)
      visit.template operator()<Rows>(upwards ? rows - done - Rows : done);
  };
  take.template operator()<kTileRows>();
  if constexpr (kTileRows > 4) take.template operator()<4>();
  take.template operator()<1>();
}

// Cuts columns into the fewest panels, nearly equal, none narrower than a vector unless all are.
template <class T>
struct Panels {
  int64_t columns;

  int64_t vectors() const { return (columns + kFullWidth<T> - 1) / kFullWidth<T>; }
  int64_t count() const { return (vectors() + kPanelVectors<T> - 1) / kPanelVectors<T>; }
  int64_t start(int64_t panel) const {
    return std::min(vectors() * panel / count() * kFullWidth<T>, columns);
  }
  int64_t width(int64_t panel) const { return start(panel + 1) - start(panel); }
};

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
