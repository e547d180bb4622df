// Running results over a team: the threads of a block that share a row. There are no atomics, and the grouping
// depends only on the sizes, so a result is the same on every run. Every thread of the block must take part.
//
// A Fold has a State, and Fold::combine(left, right), which is associative.

struct Teams {
    i64 size;     // a power of two
    i64 spacing;  // between members, which is the number of rows side by side; a power of two, up to 32
    i64 length;   // of each row
    i64 piece;    // the part of a row that one block walks, a tile at a time
    i64 pieces;   // for each row, in this launch
};

// One thread's part. Its row may lie past the last.
struct Member {
    int size, spacing, place;
    u32 piece;
    i64 row, begin, end;

    __device__ __forceinline__ Member(const Teams &teams) : size(teams.size), spacing(teams.spacing) {
        const int down = __popc(size - 1), across = __popc(spacing - 1);
        const u32 group = blockIdx.x / u32(teams.pieces);
        place = threadIdx.x >> across & (size - 1);
        const int in_block = (threadIdx.x >> (down + across) << across) + (threadIdx.x & (spacing - 1));
        row = i64(group) * (BLOCK >> down) + in_block;
        piece = blockIdx.x - group * u32(teams.pieces);
        begin = piece * teams.piece;
        end = min(begin + teams.piece, teams.length);
    }
};

// What came before, if anything did. No number can stand for nothing: (1 + 0i) * inf holds a NaN.
template <class Fold>
struct Carry {
    using State = typename Fold::State;
    State state;
    bool present;

    __device__ __forceinline__ State with(const State &next) const {
        return present ? Fold::combine(state, next) : next;
    }

    __device__ __forceinline__ void add(const State &next) { *this = {with(next), true}; }
};

// The folds of the rows that one pack crosses.
template <class Body, int Width>
struct Abreast {
    using State = Pack<typename Body::State, Width>;

    static __device__ __forceinline__ State start(const Pack<typename Body::Input, Width> &inputs) {
        State state;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) state.lane[lane] = Body::start(inputs.lane[lane]);
        return state;
    }

    static __device__ __forceinline__ State combine(const State &left, State right) {
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) right.lane[lane] = Body::combine(left.lane[lane], right.lane[lane]);
        return right;
    }

    static __device__ __forceinline__ Pack<typename Body::Result, Width> finish(const State &state) {
        Pack<typename Body::Result, Width> results;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) results.lane[lane] = Body::finish(state.lane[lane]);
        return results;
    }
};

template <typename T>
__device__ __forceinline__ T from_lane_below(const T &value, int lanes) {
    return shuffled(value, [&](u32 word) { return __shfl_up_sync(~0u, word, lanes); });
}

// Each member holds neighbouring items of a tile. They become running results from the first member's `carry`,
// which moves to the tile's end. Items past the end of a row may hold anything, since nothing flows backward.
// It is also a barrier.
template <class Fold, int Items>
__device__ __forceinline__ void scan_tile(const Member &member, typename Fold::State (&items)[Items],
                                          Carry<Fold> &carry) {
    __shared__ typename Fold::State slots[BLOCK];
    const int thread = threadIdx.x, spacing = member.spacing, span = member.size * spacing;
    const int in_warp = min(span, 32), lane = thread & (in_warp - 1);
#pragma unroll
    for (int item = 1; item < Items; ++item) items[item] = Fold::combine(items[item - 1], items[item]);

    auto total = member.place ? items[Items - 1] : carry.with(items[Items - 1]);
#pragma unroll 1
    for (int lanes = spacing; lanes < in_warp; lanes *= 2) {
        const auto below = from_lane_below(total, lanes);
        if (lane >= lanes) total = Fold::combine(below, total);
    }
    slots[thread] = total;
    __syncthreads();
    Carry<Fold> before = {}, all = {};
    const int first = thread & -span, last_in_warp = in_warp - spacing + (thread & (spacing - 1));
#pragma unroll 1
    for (int warp = first; warp < first + span; warp += 32) {
        if (warp == thread - lane) before = all;
        all.add(slots[warp + last_in_warp]);
    }
    if (lane >= spacing) before.add(slots[thread - spacing]);
    __syncthreads();  // before the next tile writes
    if (!member.place) before = carry;
    carry = all;
#pragma unroll
    for (int item = 0; item < Items; ++item) items[item] = before.with(items[item]);
}
