// Attention: the softmax of a block of scores and its gradient, which lie between matrix products, and a whole
// decoding step. There are no atomics, and the grouping depends only on the sizes.
//
// A Body has the operands' Element, the Real to compute in, narrowed(Real), Mask, and whether it is Masked.

constexpr int WARPS = BLOCK / 32;

struct Scoring {
    i64 queries, keys;
    i64 reach;      // query i may see key j if j < i + reach
    i64 mask_step;  // from key to key; like every stride, it counts elements
    double scale;
};

__device__ __forceinline__ float widened(float16 x) { return to_float(x); }
__device__ __forceinline__ float widened(bfloat16 x) { return to_float(x); }
__device__ __forceinline__ float widened(float x) { return x; }
__device__ __forceinline__ double widened(double x) { return x; }

template <typename Real>
__device__ __forceinline__ Real hidden() {
    return -Real(__uint_as_float(0x7f800000));
}

// What to subtract from scores that have this peak, so that no weight is NaN when all of them are hidden.
template <typename Real>
__device__ __forceinline__ Real origin(Real peak) {
    return peak == hidden<Real>() ? Real(0) : peak;
}

template <typename Real>
__device__ __forceinline__ Real inverse(Real total) {
    return total == 0 ? Real(0) : 1 / total;
}

template <typename Real>
__device__ __forceinline__ Real warp_sum(Real x) {
#pragma unroll
    for (int lanes = 16; lanes; lanes /= 2) x += __shfl_xor_sync(~0u, x, lanes);
    return x;
}

template <typename Real>
__device__ __forceinline__ Real warp_max(Real x) {
#pragma unroll
    for (int lanes = 16; lanes; lanes /= 2) x = fmax(x, __shfl_xor_sync(~0u, x, lanes));
    return x;
}

// What one query adds to its score for each key.
template <class Body>
struct Bias {
    using Real = typename Body::Real;
    const typename Body::Mask *mask;
    i64 step, end;

    __device__ __forceinline__ Bias(const Operand &operand, i64 offset, i64 row, const Scoring &scoring)
        : mask(operand.pointer<typename Body::Mask>() + offset), step(scoring.mask_step),
          end(min(scoring.keys, row % scoring.queries + scoring.reach)) {}

    __device__ __forceinline__ Real operator[](i64 key) const {
        if (key >= end) return hidden<Real>();
        if constexpr (!Body::Masked) return 0;
        else if constexpr (sizeof(*mask) == 1) return mask[key * step] ? Real(0) : hidden<Real>();
        else return mask[key * step];
    }
};

// A warp turns one row of products into weights, in place. With Gradient, it also turns the weights' cotangents into
// those of the products. The operands are the products, the cotangents and the mask.
template <class Body, bool Gradient, int Rank>
__device__ __forceinline__ void weigh(const Operands<4> &operands, const Space<Rank, 1> &rows, const Scoring &scoring) {
    using Real = typename Body::Real;
    const i64 row = i64(blockIdx.x) * WARPS + threadIdx.x / 32;
    if (row >= rows.count) return;
    i64 offsets[1] = {};
    rows.locate(row, offsets);
    const Bias<Body> bias(operands.each[2], offsets[0], row, scoring);
    Real *scores = operands.each[0].pointer<Real>() + row * scoring.keys;
    Real *pulls = operands.each[1].pointer<Real>() + row * scoring.keys;
    const Real scale = scoring.scale;
    const auto score = [&](i64 key) {
        const Real added = bias[key];
        return added == hidden<Real>() ? added : scores[key] * scale + added;
    };

    Real peak = hidden<Real>(), total = 0, pull = 0;
    for (i64 key = threadIdx.x % 32; key < bias.end; key += 32) peak = fmax(peak, score(key));
    peak = origin(warp_max(peak));
    for (i64 key = threadIdx.x % 32; key < scoring.keys; key += 32) {
        const Real weight = exponential(score(key) - peak);
        scores[key] = weight;
        total += weight;
        if constexpr (Gradient) pull += weight * pulls[key];
    }
    const Real share = inverse(warp_sum(total));
    if constexpr (Gradient) pull = warp_sum(pull) * share;
    for (i64 key = threadIdx.x % 32; key < scoring.keys; key += 32) {
        const Real weight = scores[key] * share;
        scores[key] = weight;
        if constexpr (Gradient) pulls[key] = weight * (pulls[key] - pull) * scale;
    }
}

struct Decoding {
    i64 depth, width;
    i64 piece, pieces;  // the keys that one block takes, and the blocks for each query
    i64 q_across, k_down, k_across, v_down, v_across;
};

// A part is what some of the keys give: a weighted sum of `width` values, then the peak score and the total weight.
template <typename Real>
struct Merged {
    Real sum, peak, total;

    __device__ __forceinline__ Merged(const Real *parts, i64 count, i64 width, int column)
        : sum(0), peak(hidden<Real>()), total(0) {
        const Real *end = parts + count * (width + 2);
        for (const Real *part = parts; part < end; part += width + 2) peak = fmax(peak, part[width]);
        for (const Real *part = parts; part < end; part += width + 2) {
            const Real factor = exponential(part[width] - origin(peak));
            sum += factor * part[column];
            total += factor * part[width + 1];
        }
    }
};

// A block takes one query and a piece of the keys. Each warp reads a few keys at a time, with Slots features in
// each lane, and reads neither the key nor the value of one that is hidden. The operands are q, k, v, the mask,
// and the result, or the parts if there are several pieces.
template <class Body, int Slots, int Rank>
__device__ __forceinline__ void decode(const Operands<6> &operands, const Space<Rank, 4> &rows, const Scoring &scoring,
                                       const Decoding &sizes) {
    using Real = typename Body::Real;
    using Element = typename Body::Element;
    constexpr int Keys = 4;
    __shared__ Real parts[WARPS * (32 * Slots + 2)];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, depth = sizes.depth, width = sizes.width;
    const i64 row = blockIdx.x / u32(sizes.pieces), first = (blockIdx.x - row * sizes.pieces) * sizes.piece;
    i64 offsets[4] = {};
    rows.locate(row, offsets);
    const Element *q = operands.each[0].pointer<Element>() + offsets[0];
    const Element *k = operands.each[1].pointer<Element>() + offsets[1];
    const Element *v = operands.each[2].pointer<Element>() + offsets[2];
    Bias<Body> bias(operands.each[3], offsets[3], row, scoring);
    bias.end = min(bias.end, first + sizes.piece);
    const auto feature = [&](const Element *start, i64 step, int slot, int count) {
        const int place = 32 * slot + lane;
        return place < count ? widened(start[place * step]) : Real(0);
    };

    Real query[Slots], sums[Slots] = {}, peak = hidden<Real>(), total = 0;
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) query[slot] = feature(q, sizes.q_across, slot, depth);
    for (i64 key = first + warp * Keys; key < bias.end; key += WARPS * Keys) {
        Real added[Keys], scores[Keys] = {}, values[Keys][Slots];
#pragma unroll
        for (int n = 0; n < Keys; ++n) {
            added[n] = bias[key + n];
            const bool shown = added[n] != hidden<Real>();
#pragma unroll
            for (int slot = 0; slot < Slots; ++slot) {
                scores[n] += query[slot] * feature(k + (key + n) * sizes.k_down, sizes.k_across, slot, shown * depth);
                values[n][slot] = feature(v + (key + n) * sizes.v_down, sizes.v_across, slot, shown * width);
            }
        }
        const Real before = peak;
#pragma unroll
        for (int n = 0; n < Keys; ++n) {
            const Real score = warp_sum(scores[n]) * Real(scoring.scale) + added[n];
            scores[n] = added[n] == hidden<Real>() ? added[n] : score;
            peak = fmax(peak, scores[n]);
        }
        const Real kept = exponential(before - origin(peak));
        total *= kept;
#pragma unroll
        for (Real &sum : sums) sum *= kept;
#pragma unroll
        for (int n = 0; n < Keys; ++n) {
            const Real weight = exponential(scores[n] - origin(peak));
            total += weight;
#pragma unroll
            for (int slot = 0; slot < Slots; ++slot) sums[slot] += weight * values[n][slot];
        }
    }

    Real *own = parts + warp * (width + 2);
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
        if (32 * slot + lane < width) own[32 * slot + lane] = sums[slot];
    }
    if (!lane) own[width] = peak, own[width + 1] = total;
    __syncthreads();
    if (threadIdx.x >= width) return;
    const Merged<Real> merged(parts, WARPS, width, threadIdx.x);
    if (sizes.pieces == 1) {
        Element *result = operands.each[4].pointer<Element>() + row * width;
        result[threadIdx.x] = Body::narrowed(merged.sum * inverse(merged.total));
        return;
    }
    Real *part = operands.each[4].pointer<Real>() + i64(blockIdx.x) * (width + 2);
    part[threadIdx.x] = merged.sum;
    if (!threadIdx.x) part[width] = merged.peak, part[width + 1] = merged.total;
}

// A block joins the pieces of one query. The operands are the parts and the result.
template <class Body>
__device__ __forceinline__ void join(const Operands<3> &operands, const Decoding &sizes) {
    using Real = typename Body::Real;
    if (threadIdx.x >= sizes.width) return;
    const Real *parts = operands.each[0].pointer<Real>() + blockIdx.x * sizes.pieces * (sizes.width + 2);
    const Merged<Real> merged(parts, sizes.pieces, sizes.width, threadIdx.x);
    auto *result = operands.each[1].pointer<typename Body::Element>() + blockIdx.x * sizes.width;
    result[threadIdx.x] = Body::narrowed(merged.sum * inverse(merged.total));
}
