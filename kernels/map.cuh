// The loops of an elementwise kernel. Each element is written by one thread, after its inputs were read by that
// thread or before its block's barrier. No access reaches past a thread's own elements. So an output may lie on an
// input, element for element.
//
// A Body knows the operands' types and the arithmetic:
//   Body::load(inputs, operands, lanes)     reads the inputs that are not tiled
//   Body::store(inputs, operands, lanes)    computes the outputs and writes them
//   Body::load_tiled, to_tile, from_tile    read the other inputs, and pass them through shared memory
//
// Every form issues all of a thread's loads before it uses one, which keeps the memory system busy.

// The evenly spaced elements that a thread computes together. The last offset and step are of their position.
template <int Width, int Count, typename Index>
struct Lanes {
    static constexpr u32 All = (1u << Width) - 1;
    Index offsets[Count + 1], steps[Count + 1];
    u32 inside;  // a bit for each lane that exists

    __device__ __forceinline__ bool has(int lane) const { return inside >> lane & 1; }
    __device__ __forceinline__ i64 position(int lane) const { return offsets[Count] + lane * i64(steps[Count]); }

    // Whether one instruction can move the wanted lanes.
    template <typename T>
    __device__ __forceinline__ bool are_pack(const T *first, int each, u32 wanted) const {
        return wanted == All && steps[each] == 1 && u64(first) % (sizeof(T) * Width) == 0;
    }

    template <typename T>
    __device__ __forceinline__ void put(const Operand &operand, int each, const Pack<T, Width> &pack) const {
        T *first = operand.pointer<T>() + offsets[each];
        if (are_pack(first, each, inside)) return write(Operand{first}, 0, pack);
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
            if (has(lane)) write(Operand{first}, lane * steps[each], Pack<T, 1>{pack[lane]});
        }
    }
};

template <int Width, class Test>
__device__ __forceinline__ u32 lanes_where(Test test) {
    u32 bits = 0;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) bits |= u32(test(lane)) << lane;
    return bits;
}

// Where a thread's lanes lie in a tile of shared memory, which has a plane for each word of each input.
struct Slots {
    u32 *first;
    int step, plane_size;

    __device__ __forceinline__ u32 &word(int plane, int lane) const { return first[plane * plane_size + lane * step]; }
};

// An input's lanes as they arrived: in a pack, or each in registers of its own. Bringing small elements to one
// of those forms at once would wait for the load, and hold up the next.
template <typename T, int Width>
struct Fetched {
    static constexpr int Words = (sizeof(T) + 3) / 4;
    using Cell = Pack<u32, Words>;
    Cell cells[Width];
    bool packed;

    template <int Length>
    static __device__ __forceinline__ auto words(const T *first) {
        const auto moved = *reinterpret_cast<const typename Word<sizeof(T) * Length>::type *>(first);
        if constexpr (sizeof(moved) < 4) {
            return Pack<u32, 1>{moved};
        } else {
            return bitcast<Pack<u32, sizeof(moved) / 4>>(moved);
        }
    }

    // A lane that does not exist, or whose guard fails, may be out of bounds. It is not read, and is zero.
    template <class Where>
    __device__ __forceinline__ void fetch(const Operand &operand, int each, const Where &at, u32 guards = ~0u) {
        const u32 wanted = at.inside & guards;
        const T *first = operand.pointer<T>() + at.offsets[each];
        *this = {{}, at.are_pack(first, each, wanted)};
        if (packed) {
            const auto moved = words<Width>(first);
            memcpy(cells, &moved, sizeof(moved));
            return;
        }
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
            if (wanted >> lane & 1) cells[lane] = words<1>(first + lane * at.steps[each]);
        }
    }

    __device__ __forceinline__ Cell cell(int lane) const {
        if constexpr (sizeof(T) >= 4) {
            return cells[lane];
        } else {  // the compiler would move a choice between shifts up into the branches that load
            const int byte = lane * sizeof(T);
            return {__byte_perm(cells[lane][0], cells[byte / 4][0], packed ? (0x54 + 0x11 * (byte % 4)) & 0x77 : 0x10)};
        }
    }

    __device__ __forceinline__ T operator[](int lane) const { return bitcast<T>(cell(lane)); }

    __device__ __forceinline__ void to_tile(const Slots &slots, int plane) const {
#pragma unroll
        for (int n = 0; n < Width * Words; ++n) slots.word(plane + n % Words, n / Words) = cell(n / Words)[n % Words];
    }

    __device__ __forceinline__ void from_tile(const Slots &slots, int plane) {
        packed = false;
#pragma unroll
        for (int n = 0; n < Width * Words; ++n) {
            cells[n / Words].lane[n % Words] = slots.word(plane + n % Words, n / Words);
        }
    }
};

template <class Body, int Width>
__device__ __forceinline__ Lanes<Width, Body::Count, i64> pack_at(i64 position) {
    Lanes<Width, Body::Count, i64> at{{}, {}, at.All};
#pragma unroll
    for (int each = 0; each <= Body::Count; ++each) {
        at.offsets[each] = Body::repeats(each) ? 0 : position;
        at.steps[each] = 1;
    }
    return at;
}

// Operands that are contiguous and aligned, or are a single repeated element (with a stride of 0).
// A thread takes `turns` packs, at most Unroll.
template <class Body, int Width, int Unroll, int Count>
__device__ __forceinline__ void map_contiguous(const Operands<Count> &operands, const Space<1, Count> &space,
                                               int turns) {
    const i64 first = (i64(blockIdx.x) * (BLOCK * turns) + threadIdx.x) * Width;
    const i64 whole = space.count / Width * Width;
    typename Body::template Inputs<Width> inputs[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 position = first + turn * (BLOCK * Width);
        if (turn < turns && position < whole) Body::load(inputs[turn], operands, pack_at<Body, Width>(position));
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const i64 position = first + turn * (BLOCK * Width);
        if (turn < turns && position < whole) Body::store(inputs[turn], operands, pack_at<Body, Width>(position));
    }

    // The last few elements, which fill no pack.
    if (Width > 1 && blockIdx.x == 0 && whole + threadIdx.x < space.count) {
        const auto one = pack_at<Body, 1>(whole + threadIdx.x);
        typename Body::template Inputs<1> last;
        Body::load(last, operands, one);
        Body::store(last, operands, one);
    }
}

// Whether an index is at least 0 and below the length, by one comparison.
__device__ __forceinline__ bool is_below(i32 index, i64 length) { return u32(index) < u32(length); }
__device__ __forceinline__ bool is_below(i64 index, i64 length) { return u64(index) < u64(length); }

template <int Count>
struct StridedJob {
    Space<1, Count> row;  // its length counts the threads to a row, and its strides are an element's
    i64 turns, length;
    i64 spacing;  // between a thread's lanes: 1, or else the number of threads to a row
    i64 phase;    // of the last output's first element in its pack
};

// Any strides and any alignment. Where lanes are neighbours, each row starts as early as puts the last output's
// packs on their boundaries.
template <class Body, int Width, int Unroll, typename Index, int Rank, int Count>
__device__ __forceinline__ void map_strided(const Operands<Count> &operands, const Space<Rank, Count> &rows,
                                            const StridedJob<Count> &job) {
    const Loop<Count> &along = job.row.loops[0];
    const int turns = Unroll == 1 ? 1 : job.turns;
    const Index spacing = job.spacing;
    Lanes<Width, Body::Count, Index> lanes[Unroll] = {};
    typename Body::template Inputs<Width> inputs[Unroll];
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        const Index task = (Index(blockIdx.x) * turns + turn) * BLOCK + threadIdx.x;
        const Index row = along.divide(task), member = task - row * Index(along.length);
        if (turn >= turns || row >= Index(rows.count)) break;
        auto &at = lanes[turn];
        rows.locate(row, at.offsets);
        const Index early = (Index(job.phase) + at.offsets[Body::Count - 1]) & (Width - 1);
        const Index column = spacing == 1 ? member * Width - early : member;
#pragma unroll
        for (int each = 0; each < Count; ++each) {
            at.offsets[each] += column * Index(along.strides[each]);
            at.steps[each] = spacing * Index(along.strides[each]);
        }
        const auto exists = [&](int lane) { return Width == 1 || is_below(column + lane * spacing, job.length); };
        at.inside = lanes_where<Width>(exists);
        Body::load(inputs[turn], operands, at);
    }
#pragma unroll
    for (int turn = 0; turn < Unroll; ++turn) {
        if (lanes[turn].inside) Body::store(inputs[turn], operands, lanes[turn]);
    }
}

template <int Count>
struct TileJob {
    Space<2, Count> matrix;  // its lengths count tiles, and its strides are an element's
    i64 lengths[2];
    i64 packs[2];  // for each loop, whether the operands that lie along it are aligned
};

// A stack of matrices whose outputs lie along the inner loop. The inputs that lie along the outer one pass through
// shared memory, a square tile to a block.
//
// In each turn a warp moves Width lines of 32 elements. A thread has a pack of one line if packs are aligned, and
// else one element of each line. Either way, the 32 words of one access to shared memory have 32 different sums
// of row and column, and so, with rows of Side + 1 words, different banks.
template <class Body, int Width, int Side, typename Index, int Rank, int Count>
__device__ __forceinline__ void map_tiled(const Operands<Count> &operands, const Space<Rank, Count> &stack,
                                          const TileJob<Count> &job) {
    constexpr int Turns = Side * Side / (BLOCK * Width), Across = Side / 32, Lines = Side / Turns;
    __shared__ u32 tile[Body::Planes][Side][Side + 1];

    const auto &loops = job.matrix.loops;
    const Index block = blockIdx.x, band = loops[0].divide(block), matrix = loops[1].divide(band);
    const Index corner[2] = {(block - band * Index(loops[0].length)) * Side,
                             (band - matrix * Index(loops[1].length)) * Side};
    Index bases[Count] = {};
    stack.locate(matrix, bases);

    // A thread's elements when its warp goes along one of the two loops.
    struct Part {
        Lanes<Width, Body::Count, Index> at;
        Slots slots;
    };
    auto part = [&](int along, int turn) {
        const int other = 1 - along, warp = threadIdx.x / 32, member = threadIdx.x % 32;
        const bool packs = job.packs[along];
        int place[2];
        place[along] = warp % Across * 32 + (packs ? member * Width % 32 : member);
        place[other] = warp / Across * Width + (packs ? member * Width / 32 : 0) + turn * Lines;

        Part part{{}, {&tile[0][place[1]][place[0]], packs == (along == 0) ? 1 : Side + 1, Side * (Side + 1)}};
        const Index first[2] = {corner[0] + place[0], corner[1] + place[1]};
        const Index left[2] = {Index(job.lengths[0]) - first[0], Index(job.lengths[1]) - first[1]};
        const Index lanes = min(packs ? left[along] : left[other], Index(Width));
        if (left[0] > 0 && left[1] > 0) part.at.inside = (1u << lanes) - 1;
#pragma unroll
        for (int each = 0; each < Count; ++each) {
            const Index strides[2] = {Index(loops[0].strides[each]), Index(loops[1].strides[each])};
            part.at.offsets[each] = bases[each] + first[0] * strides[0] + first[1] * strides[1];
            part.at.steps[each] = packs ? strides[along] : strides[other];
        }
        return part;
    };

    typename Body::template Inputs<Width> inputs[Turns];
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) {
        Body::load_tiled(inputs[turn], operands, part(1, turn).at);
        Body::load(inputs[turn], operands, part(0, turn).at);
    }
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) Body::to_tile(inputs[turn], part(1, turn).slots);
    __syncthreads();  // every thread gets here, and each word of the tile has been written once
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) {
        Body::from_tile(inputs[turn], part(0, turn).slots);
        Body::store(inputs[turn], operands, part(0, turn).at);
    }
}
