// The loops of an elementwise kernel. Each element has one thread, so no two write to one address.
//
// A Body knows the operands' types and the arithmetic:
//   Body::load<Width>(operands, offsets)                       reads a pack of each input
//   Body::store<Width>(operands, offsets, inputs, position)    computes the outputs and writes them

// Operands that are contiguous and aligned, or are a single repeated element (with a stride of 0).
// A thread takes `turns` packs, at most Unroll. It issues all its loads before it uses one, which keeps the
// memory system busy.
template <class Body, int Width, int Unroll, int Count>
__device__ __forceinline__ void map_contiguous(const Operands<Count + 1> &operands, const Space<1, Count> &space,
                                               int turns) {
    const i64 first = (i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x) * Width;
    const i64 whole = space.count / Width * Width;
    i64 offsets[Count];
    auto at = [&](i64 position) {
#pragma unroll
        for (int each = 0; each < Count; ++each) offsets[each] = Body::is_dense(each) ? position : 0;
        return offsets;
    };

    typename Body::template Inputs<Width> inputs[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 position = first + turn * (BLOCK * Width);
        if (turn < turns && position < whole) inputs[turn] = Body::template load<Width>(operands, at(position));
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 position = first + turn * (BLOCK * Width);
        if (turn < turns && position < whole) Body::template store<Width>(operands, at(position), inputs[turn], position);
    }

    // The last few elements, which fill no pack.
    const i64 position = whole + threadIdx.x;
    if (Width > 1 && blockIdx.x == 0 && position < space.count) {
        at(position);
        Body::template store<1>(operands, offsets, Body::template load<1>(operands, offsets), position);
    }
}

// Any strides. With a Width above 1, rows are whole aligned packs and the space counts packs.
template <class Body, int Width, int Unroll, typename Index, int Rank, int Count>
__device__ __forceinline__ void map_strided(const Operands<Count + 1> &operands, const Space<Rank, Count> &space,
                                            int turns) {
    const i64 first = i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x;
    Index offsets[Unroll][Count] = {};
    typename Body::template Inputs<Width> inputs[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn < turns && first + turn * BLOCK < space.count) {
            space.locate(Index(first + turn * BLOCK), offsets[turn]);
            inputs[turn] = Body::template load<Width>(operands, offsets[turn]);
        }
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn < turns && first + turn * BLOCK < space.count) {
            Body::template store<Width>(operands, offsets[turn], inputs[turn], (first + turn * BLOCK) * Width);
        }
    }
}
