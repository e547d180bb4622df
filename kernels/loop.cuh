// What a kernel of one block needs to run a whole program with its loops. All of its threads make each of these calls.

template <int Size>
struct alignas(16) Bytes {
    char each[Size];
};

// Words of pinned memory, which the host watches while it waits.
enum Signal { STOP, ROOM, NEEDED };

// Whether the host has asked it to stop. It looks only after so much work, since the host's memory is far away.
__device__ __forceinline__ bool is_stopped(volatile i64 *signals, i64 &fuel, i64 work, i64 between) {
    if ((fuel += work) < between) return false;
    fuel = 0;
    return __syncthreads_or(threadIdx.x == 0 && signals[STOP]);
}

__device__ __forceinline__ void run_out(volatile i64 *signals, i64 room, i64 needed) {
    if (threadIdx.x == 0) signals[ROOM] = room, signals[NEEDED] = needed;
}

template <int Threads, typename T>
__device__ __forceinline__ void copy_words(char *target, const char *source, i64 size) {
    for (i64 at = threadIdx.x * sizeof(T); at < size; at += Threads * sizeof(T)) {
        *reinterpret_cast<T *>(target + at) = *reinterpret_cast<const T *>(source + at);
    }
}

template <int Threads>
__device__ __forceinline__ void copy_bytes(char *target, const char *source, i64 size) {
    const u64 bits = u64(target) | u64(source) | size;
    if (bits % 8 == 0) return copy_words<Threads, u64>(target, source, size);
    if (bits % 4 == 0) return copy_words<Threads, u32>(target, source, size);
    copy_words<Threads, u8>(target, source, size);
}

// Every thread gets the very same bits, which a butterfly would not ensure: the larger of 0 and -0 depends on the order.
template <int Threads, class State, class Combine>
__device__ __forceinline__ State combined(State state, Combine combine) {
    if constexpr (Threads > 1) {
        __shared__ State warps[Threads / 32];
#pragma unroll
        for (int lanes = 16; lanes; lanes /= 2) {
            state = combine(state, shuffled(state, [&](u32 word) { return __shfl_down_sync(~0u, word, lanes); }));
        }
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = state;
        __syncthreads();
        state = warps[0];
#pragma unroll
        for (int warp = 1; warp < Threads / 32; ++warp) state = combine(state, warps[warp]);
        __syncthreads();
    }
    return state;
}
