// Cumulative sums and products. Each result has one writer. A Body is a Fold (see team.cuh) that also has:
//   Body::start(input)     the state that stands for a Body::Input
//   Body::finish(state)    the Body::Result
//
// The operands are the input, the result and a total for each piece of a row but the last. A launch with no result
// writes those totals. The host has them scanned, and in the launch with a result each piece starts from one.

#include "team.cuh"

// Up to Items elements for each member, on their way between a row and shared memory. Both copies lie alike with
// respect to 16-byte boundaries, so whatever the row's address and length, all but its ends move in packs.
template <typename T, int Items>
struct Stretch {
    static constexpr int Width = 16 / sizeof(T), Packs = (Items + 2 * Width - 2) / Width;  // for each member
    T *far, *near;
    int count, head, packs;

    // If it is not `dense`, every element counts as part of the head.
    __device__ __forceinline__ Stretch(const Member &member, T *first, int count, bool dense, uint4 *shared)
        : far(first), count(count) {
        const int phase = u64(first) % 16 / sizeof(T);
        near = reinterpret_cast<T *>(shared + (threadIdx.x - member.place) * Packs) + phase;
        head = dense ? min(-phase & (Width - 1), count) : count;
        packs = (count - head) / Width;
    }

    template <class Move>
    __device__ __forceinline__ void each_pack(const Member &member, Move move) const {
        const auto far_packs = reinterpret_cast<uint4 *>(far + head);
        const auto near_packs = reinterpret_cast<uint4 *>(near + head);
#pragma unroll
        for (int turn = 0; turn < Packs; ++turn) {
            const int pack = member.place + turn * member.size;
            if (pack < packs) move(turn, far_packs[pack], near_packs[pack]);
        }
    }

    template <class Move>
    __device__ __forceinline__ void each_end(const Member &member, Move move) const {
#pragma unroll 1
        for (int each = member.place; each < count - packs * Width; each += member.size) {
            move(each < head ? each : each + packs * Width);
        }
    }

    template <typename Index>
    __device__ __forceinline__ void load(const Member &member, Index step) const {
        uint4 held[Packs];
        each_pack(member, [&](int turn, const uint4 &from, uint4 &) { held[turn] = from; });
        each_end(member, [&](int place) { near[place] = far[place * step]; });
        each_pack(member, [&](int turn, uint4 &, uint4 &to) { to = held[turn]; });
    }

    __device__ __forceinline__ void store(const Member &member) const {
        each_pack(member, [](int, uint4 &to, const uint4 &from) { to = from; });
        each_end(member, [&](int place) { far[place] = near[place]; });
    }
};

// Rows that are contiguous in the result. Items is odd, so that members' items start in different banks.
template <class Body, int Items, typename Index, int Rank>
__device__ __forceinline__ void scan_rows(const Operands<4> &operands, const Space<Rank, 2> &rows, const Teams &teams,
                                          const Pack<i64, 2> &steps) {
    using Input = Stretch<typename Body::Input, Items>;
    using Output = Stretch<typename Body::Result, Items>;
    __shared__ uint4 padded[(1 + BLOCK) * (Input::Packs > Output::Packs ? Input::Packs : Output::Packs)];
    uint4 *shared = padded + Input::Packs;  // a member that reads backward may overshoot the start
    const Member member(teams);
    const bool active = member.row < rows.count, leads = active && !member.place;
    Index bases[2] = {};
    if (active) rows.locate(Index(member.row), bases);
    const auto source = operands.each[0].pointer<typename Body::Input>() + bases[0];
    const auto result = operands.each[1].pointer<typename Body::Result>();
    const auto totals = operands.each[2].pointer<typename Body::State>();
    const Index step = steps.lane[0];
    const int tile = member.size * Items, own = member.place * Items;

    Carry<Body> carry = {};
    if (leads && result && member.piece) carry.add(totals[member.row * (teams.pieces - 1) + member.piece - 1]);
#pragma unroll 1
    for (i64 begin = member.begin; begin < member.end; begin += tile) {
        const int count = active ? min(i64(tile), member.end - begin) : 0;
        const bool backward = step == -1;  // then it is loaded as it lies, and read from its end
        const i64 start = backward ? 1 - begin - count : begin * step;
        const Input input(member, source + start, count, backward || step == 1, shared);
        input.load(member, backward ? 1 : step);
        __syncthreads();
        typename Body::State items[Items];
        auto take = [&](int first, int direction) {
#pragma unroll
            for (int item = 0; item < Items; ++item) items[item] = Body::start((input.near + first)[item * direction]);
        };
        backward ? take(max(count - 1 - own, 0), -1) : take(own, 1);
        scan_tile(member, items, carry);
        if (!result) continue;
        const Output output(member, result + bases[1] + begin, count, true, shared);
#pragma unroll
        for (int item = 0; item < Items; ++item) (output.near + own)[item] = Body::finish(items[item]);
        __syncthreads();
        output.store(member);
        __syncthreads();  // before the next tile is loaded
    }
    if (leads && !result) totals[member.row * teams.pieces + member.piece] = carry.state;
}

// Rows that lie side by side, so that neighbouring threads read neighbouring packs. `rows` counts packs.
template <class Body, int Width, int Items, typename Index, int Rank>
__device__ __forceinline__ void scan_columns(const Operands<4> &operands, const Space<Rank, 2> &rows,
                                             const Teams &teams, const Pack<i64, 2> &steps) {
    using Fold = Abreast<Body, Width>;
    const Member member(teams);
    const bool active = member.row < rows.count, leads = active && !member.place, writes = operands.each[1].address;
    Index bases[2] = {};
    if (active) rows.locate(Index(member.row), bases);
    const auto totals = operands.each[2].pointer<typename Fold::State>();

    Carry<Fold> carry = {};
    if (leads && writes && member.piece) carry.add(totals[(member.piece - 1) * rows.count + member.row]);
    for (i64 begin = member.begin; begin < member.end; begin += member.size * Items) {
        const i64 own = begin + member.place * Items;
        const int count = active ? min(i64(Items), member.end - own) : 0;
        auto offset = [&](int each, int item) { return bases[each] + Index(own + item) * Index(steps.lane[each]); };
        Pack<typename Body::Input, Width> inputs[Items] = {};
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (item < count) inputs[item] = read_dense<typename Body::Input, Width>(operands.each[0], offset(0, item));
        }
        typename Fold::State items[Items];
#pragma unroll
        for (int item = 0; item < Items; ++item) items[item] = Fold::start(inputs[item]);
        scan_tile(member, items, carry);
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (writes && item < count) write(operands.each[1], offset(1, item), Fold::finish(items[item]));
        }
    }
    if (leads && !writes) totals[member.piece * rows.count + member.row] = carry.state;
}
