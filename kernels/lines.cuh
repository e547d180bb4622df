// Fused kernels that reduce lines, such as a softmax over rows. A team of threads in one block shares a line,
// and each holds its part in registers from one pass to the next, so memory is read once and written once.
//
// There are no atomics: each element has one thread, each line's results are written by its first thread, and
// the order of combining depends only on the layout. A Body has the passes:
//   Body::run<Width, Turns>(operands, line)

template <int Count>
struct LineJob {
    i64 length;   // in packs
    i64 team;     // threads to a line; a power of two
    i64 spacing;  // between them: 1 where lines lie along memory, else the number of lines in a block
    i64 steps[Count];  // from one pack to the next, in elements
};

template <typename T>
__device__ __forceinline__ T exchange(T value, int lanes) {
    if constexpr (sizeof(T) == 8) {
        return bitcast<T>(__shfl_xor_sync(~0u, bitcast<u64>(value), lanes));
    } else {
        using Bits = typename Word<sizeof(T)>::type;
        return bitcast<T>(Bits(__shfl_xor_sync(~0u, u32(bitcast<Bits>(value)), lanes)));
    }
}

// One thread's view of its line. A thread past the last line has a length of 0, but still takes part in barriers.
template <int Count, typename Index>
struct Line {
    const LineJob<Count> &job;
    u64 *shared;
    int member, length;
    Index bases[Count];

    __device__ __forceinline__ bool has(int turn) const { return member + turn * int(job.team) < length; }
    __device__ __forceinline__ bool leads() const { return member == 0 && length > 0; }
    __device__ __forceinline__ Index offset(int each, int turn) const {
        return bases[each] + Index(member + turn * int(job.team)) * Index(job.steps[each]);
    }

    // The team's partial results combined. Every member gets the same bits.
    template <typename T, class Combine>
    __device__ __forceinline__ T reduce(T value, Combine combine) const {
        const int spacing = job.spacing, span = spacing * int(job.team);
        for (int lanes = spacing; lanes < min(span, 32); lanes *= 2) {
            const T other = exchange(value, lanes);
            value = threadIdx.x & lanes ? combine(other, value) : combine(value, other);
        }
        const int apart = max(spacing, 32);
        if (span <= apart) return value;
        T *slots = reinterpret_cast<T *>(shared);
        slots[threadIdx.x] = value;
        __syncthreads();
        const int first = threadIdx.x & ~(span - apart);
        value = slots[first];
        for (int next = apart; next < span; next += apart) value = combine(value, slots[first + next]);
        __syncthreads();  // before the next reduction writes
        return value;
    }
};

template <class Body, int Width, int Turns, typename Index, int Rank, int Count>
__device__ __forceinline__ void reduce_lines(const Operands<Count + 1> &operands, const Space<Rank, Count> &lines,
                                             const LineJob<Count> &job) {
    __shared__ u64 shared[BLOCK];
    const int team = job.team, spacing = job.spacing;
    const i64 which = i64(blockIdx.x) * (BLOCK / team) + (spacing == 1 ? threadIdx.x / team : threadIdx.x % spacing);
    Line<Count, Index> line{job, shared, int(threadIdx.x / spacing) & (team - 1), 0, {}};
    if (which < lines.count) {
        line.length = job.length;
        lines.locate(Index(which), line.bases);
    }
    Body::template run<Width, Turns>(operands, line);
}
