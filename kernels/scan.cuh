// Scans. They use no atomics, and their grouping depends only on the shape and the
// strides, so a result is the same on every run. Each output and each partial state has one writer.
//
// Besides load (see map.cuh), a Body has:
//   Body::State                            what is accumulated
//   Body::start(inputs, lane, position)    the state that stands for one element
//   Body::combine(left, right)             the state that stands for two
//   Body::finish(state)                    the result, a Body::Result
//
// A long fold takes several passes. A pass that is given `earlier` states reads those, a row of them
// for each line, in place of the input; one that is given `later` writes states in place of results.

struct FoldPass {
    i64 length;  // of each line, in packs or in earlier states
    i64 piece;   // the part of a line that one block (or, in a scan, one thread) takes
    i64 pieces;
    i64 team;    // reductions: how many threads of a block share a line; a power of two
    i64 along;   // whether neighbouring threads go along a line, and not across lines
    Operand earlier, later, carries;
};

// Each thread goes through one piece of a line. With `later` it only writes the piece's total. Otherwise it
// starts from the scanned totals in `carries`, and writes every running result (over `earlier`, if it read that).
template <class Body, typename Index, int Rank>
__device__ __forceinline__ void scan(const Operands<3> &operands, const Space<Rank, 2> &lines,
                                     const Space<1, 2> &line, const FoldPass &pass) {
    using State = typename Body::State;
    const i64 thread = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (thread >= lines.count * pass.pieces) return;
    const i64 which = pass.along ? thread / pass.pieces : thread % lines.count;
    const i64 piece = pass.along ? thread % pass.pieces : thread / lines.count;
    const i64 begin = piece * pass.piece, end = min(begin + pass.piece, pass.length);
    State *states = pass.earlier.address ? pass.earlier.pointer<State>() + which * pass.length : nullptr;

    Index bases[2] = {};
    lines.locate(Index(which), bases);
    const bool carried = pass.carries.address && piece > 0;
    State state;
    if (carried) state = pass.carries.pointer<State>()[which * pass.pieces + piece - 1];
    for (i64 position = begin; position < end; ++position) {
        Index offsets[2] = {bases[0], bases[1]};
        line.locate(Index(position), offsets);
        const State next = states ? states[position] : Body::start(Body::template load<1>(operands, offsets), 0, position);
        state = position > begin || carried ? Body::combine(state, next) : next;
        if (pass.later.address) continue;
        if (states) {
            states[position] = state;
        } else {
            operands.each[1].pointer<typename Body::Result>()[offsets[1]] = Body::finish(state);
        }
    }
    if (pass.later.address) pass.later.pointer<State>()[which * pass.pieces + piece] = state;
}
