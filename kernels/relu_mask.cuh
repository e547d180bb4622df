// relu for a tape, which keeps one bit of each element where it would have kept the result.
// Bit k of byte n is set if the cotangent of element 8 n + k passes. The operands are contiguous and aligned.
//
// The threads whose packs share a byte are neighbours in one warp, and only the first of them writes it.

template <typename T>
__device__ __forceinline__ auto widened(T x) {
    if constexpr (sizeof(T) == 2) return to_float(x); else return x;
}

// Past the last whole pack the elements go one by one, and those past the end count as zeros.
template <typename T, int Width>
__device__ __forceinline__ Pack<T, Width> read_part(const Operand &operand, i64 first, i64 count) {
    if (first + Width <= count) return read_dense<T, Width>(operand, first);
    Pack<T, Width> pack = {};
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
        if (first + lane < count) pack.lane[lane] = operand.pointer<T>()[first + lane];
    }
    return pack;
}

template <typename T, int Width>
__device__ __forceinline__ void write_part(const Operand &operand, i64 first, i64 count, const Pack<T, Width> &pack) {
    if (first + Width <= count) return write(operand, first, pack);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
        if (first + lane < count) operand.pointer<T>()[first + lane] = pack.lane[lane];
    }
}

// The operands are x, the result and the mask.
template <typename T, int Unroll, int Width = 16 / sizeof(T)>
__device__ __forceinline__ void relu_with_mask(const Operands<4> &operands, i64 count, int turns) {
    const i64 start = (i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x) * Width;
    Pack<T, Width> packs[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn < turns) packs[turn] = read_part<T, Width>(operands.each[0], start + turn * (BLOCK * Width), count);
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (turn >= turns) break;
        const i64 first = start + turn * (BLOCK * Width);
        u32 bits = 0;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
            const bool passes = !(widened(packs[turn].lane[lane]) <= 0);  // as NaN does
            bits |= u32(passes) << lane;
            if (!passes) packs[turn].lane[lane] = T{};
        }
        write_part(operands.each[1], first, count, packs[turn]);
#pragma unroll
        for (int apart = 1; apart * Width < 8; apart *= 2) bits |= __shfl_down_sync(~0u, bits, apart) << (apart * Width);
        if (first % 8 == 0 && first < count) operands.each[2].pointer<u8>()[first / 8] = bits;
    }
}

// The operands are the cotangent, which may be one `repeated` element, the mask and the result.
template <typename T, int Unroll, int Width = 16 / sizeof(T)>
__device__ __forceinline__ void relu_gradient_from_mask(const Operands<4> &operands, i64 count, int turns, bool repeated) {
    const i64 start = (i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x) * Width;
    Pack<T, Width> packs[Unroll];
    u32 bytes[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 first = start + turn * (BLOCK * Width);
        if (turn >= turns) break;
        packs[turn] = repeated ? read_repeated<T, Width>(operands.each[0], 0) : read_part<T, Width>(operands.each[0], first, count);
        bytes[turn] = first % 8 == 0 && first < count ? operands.each[1].pointer<u8>()[first / 8] : 0;
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 first = start + turn * (BLOCK * Width);
        if (turn >= turns) break;
        const u32 bits = __shfl_sync(~0u, bytes[turn], 0, 8 / Width) >> (first % 8);
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
            if (!(bits >> lane & 1)) packs[turn].lane[lane] = T{};
        }
        write_part(operands.each[2], first, count, packs[turn]);
    }
}
