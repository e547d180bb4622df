// Kernels that reduce rows, from a sum over rows to a fused softmax. A team of threads in one block shares a row.
// A short row stays in their registers from one pass to the next, and a long one is read again.
//
// There are no atomics: each element has one thread, each row's results are written by its first thread, and
// the order of combining depends only on the layout. A Body has the passes:
//   Body::run(operands, row)

// A row may be a piece of a longer one. Or, if Body::Banded, it is the first of a band of rows that its team takes in
// turn. The last operand of the rows' Space counts the elements, or the rows, that come before it.
template <int Count>
struct RowJob {
    i64 total, length, band;
    i64 steps[Count];  // from one element of a row to the next
    i64 apart[Count];  // from one lane of a pack to the next
    i64 down[Count];   // from one row of a band to the next
};

// Combines the lanes of a warp that differ only in the bits from First up to Stop. Each gets the same bits.
template <int First, int Stop, typename T, class Combine>
__device__ __forceinline__ T butterfly(T value, Combine combine) {
#pragma unroll
    for (int lanes = First; lanes < Stop; lanes *= 2) {
        const T other = shuffled(value, [&](u32 word) { return __shfl_xor_sync(~0u, word, lanes); });
        const bool second = threadIdx.x & lanes;
        value = combine(second ? other : value, second ? value : other);
    }
    return value;
}

// One thread's view of its row. A thread past the last row has no elements, but still takes part in barriers.
//   Team      threads to a row
//   Spacing   between them: 1 where rows lie along memory, else the number of teams in a block
//   Along     the elements of one row in a pack
//   Anchor    the operand whose alignment says where the packs begin, or -1 if they cover the row exactly
template <int Threads, int Team, int Spacing, int Along, int Anchor, int Count, typename Place>
struct Row {
    using Index = Place;
    static constexpr int Slots = 3 * (Spacing == 1 ? Threads / 32 : Threads);  // a state has at most 24 bytes

    const Operands<Count + 1> &operands;
    const RowJob<Count> &job;
    u64 *shared;
    int member, head = 0, packs = 0, length = 0;
    Index bases[Count + 1] = {};

    template <bool Banded, int AnchorBytes, int Rank>
    __device__ __forceinline__ void find(const Space<Rank, Count + 1> &rows) {
        const i64 which = i64(blockIdx.x) * (Threads / Team) + (Spacing == 1 ? threadIdx.x / Team : threadIdx.x % Spacing);
        if (which >= rows.count) return;
        rows.locate(Index(which), bases);
        length = Banded ? Index(job.length) : min(Index(job.length), Index(job.total) - bases[Count]);
        if constexpr (Anchor >= 0) {
            const u32 first = u32(u64(operands.each[Anchor].address) / AnchorBytes) + u32(bases[Anchor]);
            head = min(int(-first % Along), length);
        }
        packs = u32(length - head) / Along;
    }

    // Every team of a block takes as many turns, for the sake of its barriers, even past the last row.
    __device__ __forceinline__ bool is_in_band(int nth) const { return nth < int(job.band); }
    __device__ __forceinline__ bool ends_band(int nth) const { return !is_in_band(nth + 1) || is_last(); }
    __device__ __forceinline__ bool is_last() const { return bases[Count] + 1 == Index(job.total); }
    __device__ __forceinline__ void go_down() {
        if (!length || is_last()) {
            packs = length = 0;
            return;
        }
        ++bases[Count];
#pragma unroll
        for (int each = 0; each < Count; ++each) bases[each] += Index(job.down[each]);
    }

    __device__ __forceinline__ bool leads() const { return member == 0 && length > 0; }
    __device__ __forceinline__ i64 position(int place) const { return bases[Count] + place; }

    // Each member takes one pack a turn, and then at most one of the elements that no pack covers.
    __device__ __forceinline__ bool has(int turn) const { return member + turn * Team < packs; }
    __device__ __forceinline__ int place(int turn) const { return head + (member + turn * Team) * Along; }
    __device__ __forceinline__ bool has_turns_from(int turn) const { return turn * Team < packs; }
    __device__ __forceinline__ bool has_end() const { return member < length - packs * Along; }
    __device__ __forceinline__ int end() const { return member < head ? member : member + packs * Along; }

    template <bool Dense>
    __device__ __forceinline__ Index offset(int each, int place) const {
        return bases[each] + (Dense && Along > 1 ? Index(place) : Index(place) * Index(job.steps[each]));
    }

    template <typename T, int Width, bool Dense>
    __device__ __forceinline__ Pack<T, Width> read(int each, int place) const {
        const Index first = offset<Dense>(each, place);
        if constexpr (Dense) return read_dense<T, Width>(operands.each[each], first);
        Pack<T, Width> pack;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
            pack.lane[lane] = operands.each[each].template pointer<T>()[first + lane * Index(job.apart[each])];
        }
        return pack;
    }

    // Starts the next row of a band on its way to the cache, so that memory is busy while this one is reduced.
    template <typename T, bool Dense>
    __device__ __forceinline__ void fetch_below(int each, int place, int nth) const {
        const T *below = operands.each[each].template pointer<T>() + (offset<Dense>(each, place) + Index(job.down[each]));
        if (job.down[each] && !ends_band(nth)) asm volatile("prefetch.global.L2 [%0];" : : "l"(below));
    }

    template <bool Dense, typename T, int Width>
    __device__ __forceinline__ void store(int each, int place, const Pack<T, Width> &pack) const {
        const Index first = offset<Dense>(each, place);
        if constexpr (Dense) {
            write(operands.each[each], first, pack);
        } else {
#pragma unroll
            for (int lane = 0; lane < Width; ++lane) {
                operands.each[each].template pointer<T>()[first + lane * Index(job.apart[each])] = pack.lane[lane];
            }
        }
    }

    // The team's partial results combined. Every member gets the same bits.
    template <typename T, class Combine>
    __device__ __forceinline__ T reduce(T value, Combine combine) const {
        constexpr int Span = Spacing * Team, Warps = Span / 32;
        static_assert(sizeof(T) <= 24, "the slots are too small");
        value = butterfly<Spacing, (Span < 32 ? Span : 32)>(value, combine);
        if constexpr (Warps > 1 && Team > 1) {
            T *slots = reinterpret_cast<T *>(shared);
            if constexpr (Spacing == 1) {
                if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = value;
                __syncthreads();
                value = butterfly<1, Warps>(slots[threadIdx.x / Team * Warps + threadIdx.x % Warps], combine);
            } else {
                constexpr int Apart = Spacing < 32 ? 32 : Spacing;
                slots[threadIdx.x] = value;
                __syncthreads();
                value = slots[threadIdx.x % Apart];
#pragma unroll
                for (int next = Apart; next < Span; next += Apart) value = combine(value, slots[threadIdx.x % Apart + next]);
            }
            __syncthreads();  // before the next reduction writes
        }
        return value;
    }
};

template <class Body, int Threads, int Team, int Spacing, int Along, int Anchor, int AnchorBytes, typename Index,
          int Rank, int Count>
__device__ __forceinline__ void reduce_rows(const Operands<Count + 1> &operands, const Space<Rank, Count + 1> &rows,
                                             const RowJob<Count> &job) {
    using Own = Row<Threads, Team, Spacing, Along, Anchor, Count, Index>;
    __shared__ u64 shared[Own::Slots];
    Own row{operands, job, shared, int(threadIdx.x / Spacing % Team)};
    row.template find<Body::Banded, AnchorBytes>(rows);
    Body::run(operands, row);
}
