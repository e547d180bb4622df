// Checking indices, and gathering at them. Each thread writes only results of its own.
//
// The operands are the indexed tensor, the result, which is contiguous, and Count tensors of indices. The space
// covers the result, with the strides of the indexed tensor along its other axes and then those of the indices.

template <int Count>
struct IndexedAxes {
    i64 first, fault;  // for the error
    i64 sizes[Count], strides[Count];

    // Adds the offset that the indices select. If one is out of range, it reports that and returns false.
    template <typename Index>
    __device__ __forceinline__ bool select(const Pack<i64, Count> &indices, const Operand &record,
                                           Index &offset) const {
#pragma unroll
        for (int axis = 0; axis < Count; ++axis) {
            const i64 index = indices.lane[axis], wrapped = index < 0 ? index + sizes[axis] : index;
            if (u64(wrapped) >= u64(sizes[axis])) {
                report(record, fault, index, first + axis, sizes[axis]);
                return false;
            }
            offset += Index(wrapped) * Index(strides[axis]);
        }
        return true;
    }
};

template <int Count, typename Index>
__device__ __forceinline__ Pack<i64, Count> read_indices(const Operand *tensors, const Index *offsets) {
    Pack<i64, Count> indices;
#pragma unroll
    for (int axis = 0; axis < Count; ++axis) indices.lane[axis] = tensors[axis].pointer<i64>()[offsets[axis]];
    return indices;
}

// Everything counts words of this many Bytes. A thread takes `turns` of them, at most Unroll, and issues the loads
// of each stage together.
template <int Bytes, int Unroll, typename Index, int Rank, int Count>
__device__ __forceinline__ void gather(const Operands<Count + 3> &operands, const Space<Rank, Count + 1> &space,
                                       const IndexedAxes<Count> &axes, int turns) {
    using Moved = typename Word<Bytes>::type;
    const i64 first = i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x;
    const int left = min(space.count - first, i64(turns * BLOCK));
    Index offsets[Unroll][Count + 1] = {};
    Pack<i64, Count> indices[Unroll];
    Moved words[Unroll] = {};
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn * BLOCK >= left) continue;
        space.locate(Index(first + turn * BLOCK), offsets[turn]);
        indices[turn] = read_indices<Count>(operands.each + 2, offsets[turn] + 1);
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn * BLOCK < left && axes.select(indices[turn], operands.each[Count + 2], offsets[turn][0])) {
            words[turn] = operands.each[0].template pointer<Moved>()[offsets[turn][0]];
        }
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn * BLOCK < left) operands.each[1].template pointer<Moved>()[first + turn * BLOCK] = words[turn];
    }
}

[[maybe_unused]] constexpr i64 NOWHERE = -9223372036854775807ll - 1;

// The result is the places: the offsets in elements that the indices select, or NOWHERE for those out of range.
template <typename Index, int Rank, int Count>
__device__ __forceinline__ void find_places(const Operands<Count + 3> &operands, const Space<Rank, Count + 1> &space,
                                            const IndexedAxes<Count> &axes) {
    const i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= space.count) return;
    Index offsets[Count + 1] = {};
    space.locate(Index(position), offsets);
    const auto indices = read_indices<Count>(operands.each + 2, offsets + 1);
    const bool inside = axes.select(indices, operands.each[Count + 2], offsets[0]);
    operands.each[1].template pointer<i64>()[position] = inside ? i64(offsets[0]) : NOWHERE;
}
