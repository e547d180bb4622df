// Blocks whose place and lengths lie in the GPU's memory. A thread takes one element of the largest that one can be.
//
// The operands are the whole tensor, the block, and a start and a length for each axis.

struct Axis {
    i64 size, step, whole, stride, block_stride;  // strides count elements
    i64 by_value;                                 // bit 0 for the start, and bit 1 for the length
};

template <int Rank>
struct Geometry {
    i64 count, block_by_value;
    Operand fill;
    Axis axes[Rank];
};

__device__ __forceinline__ i64 bound(const Operand &operand, bool by_value) {
    return by_value ? bitcast<i64>(operand) : *operand.pointer<i64>();
}

// Whether this thread's element counts, and its offsets in the whole and in the block.
template <int Rank>
__device__ __forceinline__ bool locate(const Operands<2 * Rank + 3> &operands, const Geometry<Rank> &geometry,
                                       i64 position, i64 &outer, i64 &inner) {
    bool counts = true;
#pragma unroll
    for (int n = Rank - 1; n >= 0; --n) {
        const Axis &axis = geometry.axes[n];
        const i64 rest = n ? position / axis.size : 0, turn = position - rest * axis.size;
        const i64 start = max(min(bound(operands.each[2 + 2 * n], axis.by_value & 1), 2 * axis.whole), -axis.whole);
        const i64 count = min(max(bound(operands.each[3 + 2 * n], axis.by_value & 2), 0ll), axis.size);
        const i64 low = min(max(axis.step > 0 ? start : start - count + 1, 0ll), axis.whole - count);
        outer += (axis.step > 0 ? low + turn : low + count - 1 - turn) * axis.stride;
        inner += turn * axis.block_stride;
        counts &= turn < count;
        position = rest;
    }
    return counts;
}

template <class Body, int Rank>
__device__ __forceinline__ void section(const Operands<2 * Rank + 3> &operands, const Geometry<Rank> &geometry) {
    using T = typename Body::Element;
    const i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= geometry.count) return;
    i64 outer = 0, inner = 0;
    const bool counts = locate(operands, geometry, position, outer, inner);
    T *whole = operands.each[0].template pointer<T>(), *block = operands.each[1].template pointer<T>();
    if constexpr (Body::Reads) {
        block[inner] = counts ? whole[outer] : bitcast<T>(geometry.fill);
    } else if (counts) {
        const T value = geometry.block_by_value ? bitcast<T>(operands.each[1]) : block[inner];
        whole[outer] = Body::written(whole[outer], value);
    }
}
