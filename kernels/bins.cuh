// Combines many numbers into few bins, with no sort and no atomics. Each warp tallies a stretch of the numbers, in
// order, into bins of its own. A second launch combines the warps' tallies in a fixed tree. A Body is as for scan.cuh.
//
// A number's place is its bin, or negative if its index was out of range. One more bin collects those.

#include "team.cuh"

constexpr int MOST_BINS = 256;  // indexing.py has the same number

struct Tallying {
    i64 count, bins, warps;
    i64 stretch;  // the numbers for each warp
    i64 step;     // between values in memory
    i64 by_value;
};

// The operands are the places, the values and the tallies, which have a row for each bin.
template <class Body>
__device__ __forceinline__ void tally(const Operands<4> &operands, const Tallying &job) {
    using Input = typename Body::Input;
    __shared__ Carry<Body> shared[BLOCK / 32][MOST_BINS + 1];
    const int lane = threadIdx.x % 32, bins = job.bins;
    const i64 warp = i64(blockIdx.x) * (BLOCK / 32) + threadIdx.x / 32, end = min((warp + 1) * job.stretch, job.count);
    if (warp >= job.warps) return;

    // Only the lane whose number is a bin's modulo 32 ever touches that bin, so no barrier is needed.
    Carry<Body> *own = shared[threadIdx.x / 32];
    for (int bin = lane; bin <= bins; bin += 32) own[bin] = {};
    Carry<Body> totals[MOST_BINS / 32 + 1] = {};
    for (i64 first = warp * job.stretch; first < end; first += 32) {
        int bin = -1;
        typename Body::State state = {};
        if (first + lane < end) {
            const i64 place = operands.each[0].pointer<i64>()[first + lane];
            const Operand &values = operands.each[1];
            bin = place < 0 ? bins : int(place);
            state = Body::start(job.by_value ? bitcast<Input>(values) : values.pointer<Input>()[(first + lane) * job.step]);
        }
#pragma unroll 8
        for (int source = 0; source < 32; ++source) {
            const int its = __shfl_sync(~0u, bin, source);
            const auto value = shuffled(state, [&](u32 word) { return __shfl_sync(~0u, word, source); });
            if (its >= 0 && its % 32 == lane) own[its].add(value);
        }
        // Summing each round apart keeps the chains of additions short, and so their error small.
#pragma unroll
        for (int turn = 0; turn <= MOST_BINS / 32; ++turn) {
            if (const int mine = lane + 32 * turn; mine <= bins && own[mine].present) {
                totals[turn].add(own[mine].state);
                own[mine].present = false;
            }
        }
    }
#pragma unroll
    for (int turn = 0; turn <= MOST_BINS / 32; ++turn) {
        const int mine = lane + 32 * turn;
        if (mine <= bins) operands.each[2].pointer<Carry<Body>>()[mine * job.warps + warp] = totals[turn];
    }
}

// The operands are the tallies and the target. A block takes one bin. As in NumPy, a bad index means no write at all.
template <class Body, int Rank>
__device__ __forceinline__ void add_tallies(const Operands<3> &operands, const Space<Rank, 1> &target, const Tallying &job) {
    __shared__ Carry<Body> shared[BLOCK];
    const Carry<Body> *tallies = operands.each[0].pointer<Carry<Body>>();
    Carry<Body> total = {};
    bool failed = false;
    for (i64 warp = threadIdx.x; warp < job.warps; warp += BLOCK) {
        if (const auto next = tallies[blockIdx.x * job.warps + warp]; next.present) total.add(next.state);
        failed |= tallies[job.bins * job.warps + warp].present;
    }
    shared[threadIdx.x] = total;
    if (__syncthreads_or(failed)) return;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        if (threadIdx.x < half && shared[threadIdx.x + half].present) shared[threadIdx.x].add(shared[threadIdx.x + half].state);
        __syncthreads();
    }
    if (threadIdx.x == 0 && shared[0].present) {
        i64 offsets[1] = {};
        target.locate(i64(blockIdx.x), offsets);
        auto *bin = operands.each[1].pointer<typename Body::Result>() + offsets[0];
        *bin = Body::finish(Body::combine(Body::start(*bin), shared[0].state));
    }
}
