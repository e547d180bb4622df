// How a kernel finds and moves its operands' elements. Every argument is made of 8-byte words.

// An operand: the address of its first element, or the value itself.
struct Operand {
    void *address;  // a pointer and not an integer, so that the compiler knows that it is global memory
    u64 rest;

    template <typename T>
    __device__ __forceinline__ T *pointer() const {
        return static_cast<T *>(address);
    }
};

template <int Count>
struct Operands {
    Operand each[Count];
};

// Neighbouring elements that one instruction moves, of up to 16 bytes.
template <typename T, int Width>
struct Pack {
    T lane[Width];

    __device__ __forceinline__ T operator[](int index) const { return lane[index]; }
};

template <int Bytes> struct Word;
template <> struct Word<1> { using type = u8; };
template <> struct Word<2> { using type = u16; };
template <> struct Word<4> { using type = u32; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<16> { using type = uint4; };

template <typename T, int Width>
__device__ __forceinline__ Pack<T, Width> repeat(T value) {
    Pack<T, Width> pack;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) pack.lane[lane] = value;
    return pack;
}

// The host has checked that the address is a multiple of the pack's size.
template <typename T, int Width, typename Index>
__device__ __forceinline__ Pack<T, Width> read_dense(const Operand &operand, Index offset) {
    using Moved = typename Word<sizeof(T) * Width>::type;
    const Moved moved = *reinterpret_cast<const Moved *>(operand.pointer<T>() + offset);
    return bitcast<Pack<T, Width>>(moved);
}

template <typename T, int Width, typename Index>
__device__ __forceinline__ Pack<T, Width> read_repeated(const Operand &operand, Index offset) {
    return repeat<T, Width>(operand.pointer<T>()[offset]);
}

template <typename T, int Width, typename Index>
__device__ __forceinline__ Pack<T, Width> read_value(const Operand &operand, Index) {
    return repeat<T, Width>(bitcast<T>(operand));
}

template <typename T, int Width, typename Index>
__device__ __forceinline__ void write(const Operand &operand, Index offset, const Pack<T, Width> &pack) {
    using Moved = typename Word<sizeof(T) * Width>::type;
    *reinterpret_cast<Moved *>(operand.pointer<T>() + offset) = bitcast<Moved>(pack);
}

// Another lane's value of any type, from a shuffle of one word.
template <typename T, class Shuffle>
__device__ __forceinline__ T shuffled(const T &value, Shuffle shuffle) {
    Pack<u32, (sizeof(T) + 3) / 4> words = {};
    memcpy(&words, &value, sizeof(T));
#pragma unroll
    for (u32 &word : words.lane) word = shuffle(word);
    return bitcast<T>(words);
}

// One loop of a Space. Strides count elements.
template <int Count>
struct Loop {
    i64 length, multiplier, shift, strides[Count];

    // Division by a constant (Granlund and Montgomery), exact below 2^31.
    __device__ __forceinline__ i32 divide(i32 n) const { return (__umulhi(n, u32(multiplier)) + n) >> u32(shift); }
    __device__ __forceinline__ i64 divide(i64 n) const { return n / length; }
};

// Up to Rank nested loops, innermost first, over Count operands.
template <int Rank, int Count>
struct Space {
    i64 count, rank;
    Loop<Count> loops[Rank];

    // Adds each operand's offset at this position. Index is 32 bits wide only if every offset fits.
    template <typename Index>
    __device__ __forceinline__ void locate(Index position, Index (&offsets)[Count]) const {
#pragma unroll
        for (int axis = 0; axis < Rank; ++axis) {
            const bool last = axis + 1 >= rank;
            const Index rest = last ? 0 : loops[axis].divide(position);
            const Index digit = position - rest * Index(loops[axis].length);
#pragma unroll
            for (int each = 0; each < Count; ++each) offsets[each] += digit * Index(loops[axis].strides[each]);
            if (last) break;
            position = rest;
        }
    }
};

// Leaves word of an error in the data where the host will look after its next wait.
// Many threads may fail at once. A latch in the GPU's memory lets only the first of them reach across to the host's.
__device__ __forceinline__ void report(const Operand &record, u32 code, i64 first, i64 second, i64 third) {
    volatile u64 *words = record.pointer<u64>();
    u32 *latch = reinterpret_cast<u32 *>(record.rest);
    if (*static_cast<volatile u32 *>(latch) == 0 && atomicCAS(latch, 0u, 1u) == 0) {
        words[0] = code;
        words[1] = first;
        words[2] = second;
        words[3] = third;
    }
}

constexpr int BLOCK = 256;  // threads; launch.py has the same number
