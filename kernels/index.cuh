// Gather and scatter. An earlier kernel has checked the indices and turned them into places: offsets in
// elements into the indexed tensor, or NOWHERE for an index that is out of range.

constexpr i64 NOWHERE = -9223372036854775807ll - 1;

// The operands are the source, the places and the result. Each thread writes one element of its own.
template <int Bytes, int Rank>
__device__ __forceinline__ void gather(const Operands<4> &operands, const Space<Rank, 3> &space) {
    using Element = typename Word<Bytes>::type;
    const i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= space.count) return;
    i64 offsets[3] = {};
    space.locate(position, offsets);
    const i64 place = operands.each[1].pointer<i64>()[offsets[1]];
    operands.each[2].pointer<Element>()[offsets[2]] =
        place == NOWHERE ? Element{} : operands.each[0].pointer<Element>()[offsets[0] + place];
}

// One pass of a stable merge sort of (place, turn) pairs, from sorted runs of length `run` to runs `Ways`
// times as long. A pair's rank is its own rank plus the number before it in the neighbouring runs. No two
// pairs have one rank, so each thread writes where no other does. Without `turns`, this is the first pass.
template <int Ways>
__device__ __forceinline__ void merge(const Operands<5> &operands, i64 count, i64 run) {
    const i64 *places = operands.each[0].pointer<i64>();
    const i64 own = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (own >= count) return;
    const i64 place = places[own], group = own / (run * Ways) * (run * Ways);
    i64 rank = group;
    for (i64 begin = group; begin < min(group + run * Ways, count); begin += run) {
        i64 low = begin, high = min(begin + run, count);
        if (begin <= own && own < high) low = high = own;
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (places[middle] < place || (places[middle] == place && middle < own)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        rank += low - begin;
    }
    operands.each[2].pointer<i64>()[rank] = place;
    operands.each[3].pointer<i64>()[rank] = operands.each[1].address ? operands.each[1].pointer<i64>()[own] : own;
}

struct Scattering {
    i64 count;     // of places
    i64 stride;    // of the value, from one turn to the next
    i64 by_value;  // whether the value is one number, held in its operand
};

// The operands are the target, the value, the places and their turns. Equal places are neighbours, in the
// order of their turns, and only the thread at the last of them writes: that is why there is no race.
// Without `turns`, the host has promised that the places differ.
template <class Body, int Rank>
__device__ __forceinline__ void scatter(const Operands<5> &operands, const Space<Rank, 3> &space, const Scattering &job) {
    using Element = typename Body::Result;
    const i64 *places = operands.each[2].pointer<i64>();
    const bool sorted = operands.each[3].address;
    const i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    // NOWHERE sorts first. As in NumPy, one bad index means that nothing is written.
    if (position >= space.count || places[0] == NOWHERE) return;
    i64 offsets[3] = {};
    space.locate(position, offsets);
    const i64 last = offsets[2], place = places[last];
    if (place == NOWHERE || (sorted && last + 1 < job.count && places[last + 1] == place)) return;

    auto value = [&](i64 rank) {
        if (job.by_value) return bitcast<Element>(operands.each[1]);
        const i64 turn = sorted ? operands.each[3].pointer<i64>()[rank] : rank;
        return operands.each[1].pointer<Element>()[offsets[1] + turn * job.stride];
    };
    Element *target = operands.each[0].pointer<Element>() + offsets[0] + place;
    if constexpr (Body::replaces) {
        *target = value(last);
    } else {
        i64 first = last;
        while (sorted && first > 0 && places[first - 1] == place) --first;
        auto state = Body::start(*target);
        for (i64 rank = first; rank <= last; ++rank) state = Body::combine(state, Body::start(value(rank)));
        *target = Body::finish(state);
    }
}
