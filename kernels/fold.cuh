// Reductions. They use no atomics, and their grouping depends only on the shape and the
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

// `lines` has the input's and the output's strides between results, and `line` the input's within one.
template <class Body, int Width, typename Index, int Rank>
__device__ __forceinline__ void reduce(const Operands<3> &operands, const Space<Rank, 2> &lines,
                                       const Space<Rank, 1> &line, const FoldPass &pass) {
    using State = typename Body::State;
    __shared__ State shared[BLOCK];

    const int team = pass.team, teams = BLOCK / team;
    const int member = pass.along ? threadIdx.x % team : threadIdx.x / teams;
    const int spacing = pass.along ? 1 : teams;  // between the threads of one team
    const u32 piece = blockIdx.x % u32(pass.pieces);
    const i64 which = i64(blockIdx.x / u32(pass.pieces)) * teams + (pass.along ? threadIdx.x / team : threadIdx.x % teams);
    const i64 begin = piece * pass.piece;
    const int length = which < lines.count ? min(pass.piece, pass.length - begin) : 0;

    Index bases[2] = {};
    if (length) lines.locate(Index(which), bases);
    auto read = [&](i64 position) {
        if (pass.earlier.address) return pass.earlier.pointer<State>()[which * pass.length + position];
        Index offsets[1] = {bases[0]};
        line.locate(Index(position), offsets);
        const auto inputs = Body::template load<Width>(operands, offsets);
        State state = Body::start(inputs, 0, position * Width);
#pragma unroll
        for (int lane = 1; lane < Width; ++lane) {
            state = Body::combine(state, Body::start(inputs, lane, position * Width + lane));
        }
        return state;
    };

    State state;
    if (member < length) {
        state = read(begin + member);
        for (int next = member + team; next < length; next += team) state = Body::combine(state, read(begin + next));
        shared[threadIdx.x] = state;
    }
    for (int half = team / 2; half > 0; half /= 2) {
        __syncthreads();
        // Only the lower half writes, and only the upper half is read, so one barrier a round is enough.
        if (member < half && member + half < length) {
            shared[threadIdx.x] = state = Body::combine(state, shared[threadIdx.x + half * spacing]);
        }
    }
    if (member != 0 || !length) return;
    if (pass.later.address) {
        pass.later.pointer<State>()[which * pass.pieces + piece] = state;
    } else {
        operands.each[1].pointer<typename Body::Result>()[bases[1]] = Body::finish(state);
    }
}
