// Writing at places (see index.cuh) that may repeat. They are sorted stably, so equal places form a run, in the order
// of their turns. Only the thread at the end of a run writes its place: that is why there is no race.
//
// The operands are the target, the value, the places and their turns. Without turns, the host has promised that
// the places differ. Each row is one pack of the slice that a place selects, and runs along the places.

#include "index.cuh"
#include "team.cuh"

enum ValueForm : i64 { DENSE, REPEATED, BY_VALUE };

struct Scattering {
    Teams teams;
    i64 stride;  // of the value, from one turn to the next
    ValueForm form;
};

// One thread's row.
template <typename T, int Width, typename Index>
struct Slices {
    const Operand *operands;
    const Scattering &job;
    bool active;
    Index bases[2] = {};

    template <int Rank>
    __device__ __forceinline__ Slices(const Operand *operands, const Space<Rank, 2> &rows, const Scattering &job,
                                      i64 row)
        : operands(operands), job(job), active(row < rows.count) {
        if (active) rows.locate(Index(row), bases);
    }

    // NOWHERE sorts first. As in NumPy, one bad index means that nothing is written.
    __device__ __forceinline__ bool failed() const { return place(0) == NOWHERE; }

    __device__ __forceinline__ i64 place(i64 rank) const {
        return u64(rank) < u64(job.teams.length) ? operands[2].template pointer<i64>()[rank] : NOWHERE;
    }

    __device__ __forceinline__ i64 turn(i64 rank) const {
        return operands[3].address && rank < job.teams.length ? operands[3].template pointer<i64>()[rank] : rank;
    }

    __device__ __forceinline__ Pack<T, Width> value(i64 turn) const {
        const i64 offset = bases[1] + turn * job.stride;
        if (job.form == BY_VALUE) return read_value<T, Width>(operands[1], offset);
        if (Width > 1 && job.form == REPEATED) return read_repeated<T, Width>(operands[1], offset);
        return read_dense<T, Width>(operands[1], offset);
    }

    __device__ __forceinline__ Pack<T, Width> old(i64 place) const {
        return read_dense<T, Width>(operands[0], bases[0] + place);
    }

    __device__ __forceinline__ void set(i64 place, const Pack<T, Width> &pack) const {
        write(operands[0], bases[0] + place, pack);
    }
};

// The last value of each run replaces what was there.
template <int Bytes, int Width, int Items, typename Index, int Rank>
__device__ __forceinline__ void scatter_last(const Operands<5> &operands, const Space<Rank, 2> &rows,
                                             const Scattering &job) {
    using T = typename Word<Bytes>::type;
    const Member member(job.teams);
    const Slices<T, Width, Index> slices(operands.each, rows, job, member.row);
    if (!slices.active || slices.failed()) return;
#pragma unroll 1
    for (i64 own = member.begin + member.place; own < member.end; own += member.size * Items) {
        i64 places[Items], turns[Items];
        bool last[Items];
        Pack<T, Width> values[Items];
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            const i64 rank = own + item * member.size;
            places[item] = slices.place(rank), turns[item] = slices.turn(rank);
            last[item] = (places[item] != slices.place(rank + 1)) & (places[item] != NOWHERE);
        }
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (last[item]) values[item] = slices.value(turns[item]);
        }
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (last[item]) slices.set(places[item], values[item]);
        }
    }
}

// A fold that starts afresh with each run.
template <class Fold>
struct ByRuns {
    struct State {
        i64 place;
        typename Fold::State total;
    };

    static __device__ __forceinline__ State combine(const State &left, const State &right) {
        return {right.place, left.place == right.place ? Fold::combine(left.total, right.total) : right.total};
    }
};

// Each place gets what was there combined with all its values, by a Body as in scan.cuh.
//
// A run that goes on into the next piece is that piece's "open" run. A `preparing` launch folds only those, into a
// fifth operand. The next folds all the others, and writes. So each value is read once, and no block reads a part of
// the target that another block of its launch writes.
template <class Body, int Width, int Items, typename Index, int Rank>
__device__ __forceinline__ void scatter_fold(const Operands<6> &operands, const Space<Rank, 2> &rows,
                                             const Scattering &job, bool preparing) {
    using T = typename Body::Result;
    using Fold = Abreast<Body, Width>;
    const Member member(job.teams);
    const Slices<T, Width, Index> slices(operands.each, rows, job, member.row);
    const auto totals = operands.each[4].pointer<typename Fold::State>();
    const int tile = member.size * Items, own = member.place * Items;
    const i64 first = slices.place(member.begin), after = slices.place(member.end);
    const i64 open = after == slices.place(member.end - 1) ? after : NOWHERE;
    if (slices.failed() || (preparing ? open == NOWHERE : open == first)) return;

    typename ByRuns<Fold>::State items[Items];
    Carry<ByRuns<Fold>> carry = {};
    i64 begin = member.begin;
    if (preparing) {
        begin = member.end - tile;
        while (begin > member.begin && slices.place(begin - 1) == open) begin -= tile;
    } else if (totals) {
        // The first run may have been open in earlier pieces. The last tile of their totals ends just before this one.
        auto place_of = [&](int piece) { return slices.place((piece + 1) * job.teams.piece - 1); };
        int piece = member.piece;
        while (place_of(piece - 1) == first) piece -= tile;
#pragma unroll 1
        for (; piece < int(member.piece); piece += tile) {
#pragma unroll
            for (int item = 0; item < Items; ++item) {
                items[item] = {place_of(piece + own + item), {}};
                if (slices.active && items[item].place == first) {
                    items[item].total = totals[(piece + own + item) * rows.count + member.row];
                }
            }
            scan_tile(member, items, carry);
        }
    }

#pragma unroll 1
    for (; begin < member.end; begin += tile) {
        i64 places[Items + 2], turns[Items];  // with a neighbour on each side
#pragma unroll
        for (int item = 0; item < Items + 2; ++item) places[item] = slices.place(begin + own + item - 1);
#pragma unroll
        for (int item = 0; item < Items; ++item) turns[item] = slices.turn(begin + own + item);
        auto taken = [&](int item) {
            return slices.active && places[item + 1] != NOWHERE && (places[item + 1] == open) == preparing;
        };
        auto starts = [&](int item) { return taken(item) && places[item + 1] != places[item]; };

        Pack<T, Width> values[Items] = {}, olds[Items] = {};
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (taken(item)) values[item] = slices.value(turns[item]);
            if (starts(item)) olds[item] = slices.old(places[item + 1]);
        }
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            items[item] = {places[item + 1], Fold::start(values[item])};
            if (starts(item)) items[item].total = Fold::combine(Fold::start(olds[item]), items[item].total);
        }
        scan_tile(member, items, carry);  // its barrier puts the reads of the target before the writes
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            if (!preparing && taken(item) && places[item + 1] != places[item + 2]) {
                slices.set(places[item + 1], Fold::finish(items[item].total));
            }
        }
    }
    if (preparing && slices.active && !member.place) {
        totals[member.piece * rows.count + member.row] = carry.state.total;
    }
}
