// Stable sorting and searching, in NumPy's order. Elements are compared by keys: integers in the same order, in
// which the two zeros are equal, and every NaN is the largest.

#include "team.cuh"

template <typename Half>
struct alignas(2 * sizeof(Half)) LongKey {
    Half high, low;

    __device__ __forceinline__ bool operator<(const LongKey &other) const {
        return (high < other.high) | ((high == other.high) & (low < other.low));
    }
};

template <typename Key>
__device__ __forceinline__ Key largest_key() {
    return bitcast<Key>(uint4{~0u, ~0u, ~0u, ~0u});
}

template <typename Key>
__device__ __forceinline__ Key float_key(Key bits, Key infinity) {
    constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
    const Key magnitude = bits & (sign - 1);
    return magnitude > infinity ? largest_key<Key>() : Key(bits & sign ? sign - magnitude : sign + magnitude);
}

// For integers. Flipping the sign bit of a signed one puts the negative numbers first.
template <typename T>
__device__ __forceinline__ auto key_of(T x) {
    const u64 key = u64(x) ^ u64(T(-1) < T(1)) << (8 * sizeof(T) - 1);
    if constexpr (sizeof(T) == 8) {
        return key;
    } else {
        return typename Word<sizeof(T)>::type(key);
    }
}

struct Flag {
    u8 byte;  // another library's booleans may be any byte
};

__device__ __forceinline__ u8 key_of(Flag x) { return x.byte != 0; }
__device__ __forceinline__ u16 key_of(float16 x) { return float_key<u16>(x.bits, 0x7c00); }
__device__ __forceinline__ u16 key_of(bfloat16 x) { return float_key<u16>(x.bits, 0x7f80); }
__device__ __forceinline__ u32 key_of(float x) { return float_key<u32>(bitcast<u32>(x), 0x7f800000u); }
__device__ __forceinline__ u64 key_of(double x) { return float_key<u64>(bitcast<u64>(x), 0x7ffull << 52); }

// By the real part and then the imaginary, but a NaN in either comes after every number: x + NaN i, then NaN + y i.
template <typename T>
__device__ __forceinline__ auto key_of(Complex<T> x) {
    const auto real = key_of(x.real), imag = key_of(x.imag), nan = largest_key<decltype(key_of(T()))>();
    using Key = LongKey<decltype(key_of(T()))>;
    return imag == nan && real != nan ? Key{nan - 1, real} : Key{real, imag};
}

// How many of the first `count` places pass a test, which holds up to some place and not after it.
template <typename Index, class Test>
__device__ __forceinline__ Index passing(Index count, Test test) {
    Index low = 0;
    while (count > 0) {
        const Index half = count >> 1;
        const bool passes = test(low + half);
        low += passes ? half + 1 : 0;
        count = passes ? count - half - 1 : half;
    }
    return low;
}

// A team goes along a row, and each member has several reads in flight.
template <class Read, class Use>
__device__ __forceinline__ void in_batches(const Member &member, int length, Read read, Use use) {
    constexpr int Batch = 6;
#pragma unroll 1
    for (int first = member.place; first < length; first += Batch * member.size) {
        decltype(read(0)) batch[Batch] = {};
#pragma unroll
        for (int each = 0, place = first; each < Batch; ++each, place += member.size) {
            if (place < length) batch[each] = read(place);
        }
#pragma unroll
        for (int each = 0, place = first; each < Batch; ++each, place += member.size) {
            if (place < length) use(place, batch[each]);
        }
    }
}

struct Sorting {
    Teams teams;
    i64 step;       // along a row of the input
    i64 count;      // of all elements: the last row may be short
    i64 numbering;  // how far each row's places are numbered from those of the row before
};

// A merge sort of rows that a team holds in one tile. The operands are the input, and the sorted elements and
// their places, of which either may be missing. Items is odd, so that members' items start in different banks.
template <typename T, int Items, typename Index, int Rank>
__device__ __forceinline__ void sort_rows(const Operands<4> &operands, const Space<Rank, 1> &rows, const Sorting &job) {
    using Key = decltype(key_of(T()));
    __shared__ Key all_keys[BLOCK * Items + 1];  // a merge looks one past its end
    __shared__ u16 all_places[BLOCK * Items];
    const Member member(job.teams);
    Key *keys = all_keys + (threadIdx.x - member.place) * Items;
    u16 *places = all_places + (threadIdx.x - member.place) * Items;
    const i64 start = member.row * job.teams.length;
    const int length = max(min(job.teams.length, job.count - start), 0ll), own = member.place * Items;
    Index base[1] = {};
    if (length) rows.locate(Index(member.row), base);
    auto element = [&](int place) { return operands.each[0].pointer<T>()[base[0] + place * Index(job.step)]; };

    // What fills the tile stays behind the row, since the sort is stable.
    in_batches(member, length, element, [&](int place, T x) { keys[place] = key_of(x); });
#pragma unroll 1
    for (int place = length + member.place; place < member.size * Items; place += member.size) {
        keys[place] = largest_key<Key>();
    }
    __syncthreads();

    // Each member sorts its own items, by counting those that belong before each.
    Key held[Items];
    int from[Items] = {};
#pragma unroll
    for (int item = 0; item < Items; ++item) held[item] = keys[own + item];
#pragma unroll
    for (int item = 0; item < Items; ++item) {
        int rank = from[item] + item;
#pragma unroll
        for (int later = item + 1; later < Items; ++later) {
            if (held[later] < held[item]) ++rank, --from[later];
        }
        keys[own + rank] = held[item], places[own + rank] = own + item;
    }
    __syncthreads();

    // Runs are merged in pairs. A member finds where its part of the output starts in each, and merges from there.
#pragma unroll 1
    for (int members = 1; members < member.size; members *= 2) {
        const int run = members * Items, begin = (member.place & -2 * members) * Items, middle = begin + run;
        int left = max(begin, own - run), right = middle + own - left;
        auto goes_first = [&](int n) { return !(keys[right - 1 - n] < keys[left + n]); };
        const int more = passing(min(own, middle) - left, goes_first);
        left += more, right -= more;
        Key on_left = keys[left], on_right = keys[right];
#pragma unroll
        for (int item = 0; item < Items; ++item) {
            const bool crosses = (left >= middle) | ((right < middle + run) & (on_right < on_left));
            const int taken = crosses ? right : left;
            const Key next = keys[taken + 1];
            held[item] = crosses ? on_right : on_left, from[item] = places[taken];
            on_left = crosses ? on_left : next, on_right = crosses ? next : on_right;
            left += !crosses, right += crosses;
        }
        __syncthreads();
#pragma unroll
        for (int item = 0; item < Items; ++item) keys[own + item] = held[item], places[own + item] = from[item];
        __syncthreads();
    }

    if (const auto sorted = operands.each[1].pointer<T>()) {
        // A key has lost the sign of a zero, so the elements are read again, from the cache.
        auto next = [&](int place) { return element(places[place]); };
        in_batches(member, length, next, [&](int place, T x) { sorted[start + place] = x; });
    }
    if (const auto order = operands.each[2].pointer<i64>()) {
#pragma unroll 1
        for (int place = member.place; place < length; place += member.size) {
            order[start + place] = member.row * job.numbering + places[place];
        }
    }
}

// Merges sorted runs of integers and their places, Ways at a time. `run` is a multiple of BLOCK. An integer's rank
// is the number before it in each run. No two have one rank, so each thread writes where no other does.
template <int Ways>
__device__ __forceinline__ void merge_runs(const Operands<5> &operands, i64 count, i64 run) {
    const i64 *keys = operands.each[0].pointer<i64>();
    const i64 own = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (own >= count) return;
    const i64 key = keys[own], group = blockIdx.x / u32(run / BLOCK) / Ways * (run * Ways);
    i64 rank = group;
    for (i64 begin = group; begin < min(group + run * Ways, count); begin += run) {
        const i64 length = min(run, count - begin);
        auto goes_first = [&](i64 n) { return begin < own ? keys[begin + n] <= key : keys[begin + n] < key; };
        rank += u64(own - begin) < u64(length) ? own - begin : passing(length, goes_first);
    }
    operands.each[2].pointer<i64>()[rank] = key;
    operands.each[3].pointer<i64>()[rank] = operands.each[1].pointer<i64>()[own];
}

// The operands are a sorted vector, the values, and for each the number of elements that belong before it.
template <typename T, typename Index, int Rank>
__device__ __forceinline__ void search(const Operands<4> &operands, const Space<Rank, 1> &values, Index length,
                                       Index step, bool after_equals) {
    const i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= values.count) return;
    Index offset[1] = {};
    values.locate(Index(position), offset);
    const auto key = key_of(operands.each[1].pointer<T>()[offset[0]]);
    operands.each[2].pointer<i64>()[position] = passing(length, [&](Index place) {
        const auto other = key_of(operands.each[0].pointer<T>()[place * step]);
        return after_equals ? !(key < other) : other < key;
    });
}
