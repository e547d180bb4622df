// Windows that slide over three axes, as `Windows` in _ops/windows.py describes them. A thread makes one result.
//
// The operands are the input, the result and perhaps a weight. Strides count elements.

struct Axis {
    i64 places, taps, step, padding, dilation;
    i64 size, stride, result_stride, weight_stride;
};

struct Geometry {
    i64 count, images, channels;  // the results, and two axes of the input
    i64 outputs, inputs;          // the channels of a group
    i64 strides[2], result_strides[2], weight_strides[3];  // the weight's are by group, output and input
    Axis axes[3];
};

// Takes the last digit off a position.
__device__ __forceinline__ i64 digit(i64 &position, i64 base) {
    const bool narrow = (position | base) >> 32 == 0;  // a division of 64 bits is several times slower
    const i64 rest = narrow ? i64(u32(position) / u32(base)) : position / base, last = position - rest * base;
    position = rest;
    return last;
}

struct Window {
    i64 corner[3], result;  // where its first tap lies, and the offset of its place in the result

    __device__ __forceinline__ Window(const Geometry &geometry, i64 &position) : result(0) {
#pragma unroll
        for (int n = 2; n >= 0; --n) {
            const Axis &axis = geometry.axes[n];
            const i64 place = digit(position, axis.places);
            corner[n] = place * axis.step - axis.padding;
            result += place * axis.result_stride;
        }
    }

    // Visits the taps in C order, with whether each is inside, its offsets in the input and the weight, and its number.
    template <class Visit>
    __device__ __forceinline__ void each(const Geometry &geometry, Visit visit) const {
        const Axis &a = geometry.axes[0], &b = geometry.axes[1], &c = geometry.axes[2];
        for (i64 i = 0, z = corner[0]; i < a.taps; ++i, z += a.dilation)
            for (i64 j = 0, y = corner[1]; j < b.taps; ++j, y += b.dilation)
                for (i64 k = 0, x = corner[2]; k < c.taps; ++k, x += c.dilation) {
                    const bool inside = u64(z) < u64(a.size) && u64(y) < u64(b.size) && u64(x) < u64(c.size);
                    visit(inside, inside ? z * a.stride + y * b.stride + x * c.stride : 0,
                          i * a.weight_stride + j * b.weight_stride + k * c.weight_stride,
                          inside ? (z * b.size + y) * c.size + x : 0);
                }
    }
};

template <typename T> __device__ __forceinline__ T widened(T x) { return x; }
__device__ __forceinline__ float widened(float16 x) { return to_float(x); }
__device__ __forceinline__ float widened(bfloat16 x) { return to_float(x); }

template <typename T> __device__ __forceinline__ void put(T &target, T x) { target = x; }
__device__ __forceinline__ void put(float16 &target, float x) { target = to_float16(x); }
__device__ __forceinline__ void put(bfloat16 &target, float x) { target = to_bfloat16(x); }

// Lays the windows out as a dense matrix, with a row for each channel and tap, and a column for each image and place.
// A thread copies one channel of one window.
template <typename T, typename Result>
__device__ __forceinline__ void unfold(const Operands<4> &operands, const Geometry &geometry) {
    i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= geometry.count) return;
    const Window window(geometry, position);
    const i64 image = digit(position, geometry.images), channel = position;
    const T *x = operands.each[0].pointer<T>() + image * geometry.strides[0] + channel * geometry.strides[1];
    Result *column = operands.each[1].pointer<Result>() + image * geometry.result_strides[0] +
                     channel * geometry.result_strides[1] + window.result;
    window.each(geometry, [&](bool inside, i64 offset, i64 row, i64) {
        put(column[row], inside ? widened(x[offset]) : decltype(widened(T()))(0));
    });
}

// The convolution itself, for groups that are too narrow for a matrix product.
template <typename T, typename Result>
__device__ __forceinline__ void convolve(const Operands<4> &operands, const Geometry &geometry) {
    i64 position = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (position >= geometry.count) return;
    const Window window(geometry, position);
    const i64 output = digit(position, geometry.outputs), group = digit(position, geometry.channels / geometry.inputs);
    const T *x = operands.each[0].pointer<T>() + position * geometry.strides[0] +
                 group * geometry.inputs * geometry.strides[1];
    const T *weight = operands.each[2].pointer<T>() + group * geometry.weight_strides[0] +
                      output * geometry.weight_strides[1];
    using Wide = decltype(widened(T()));
    Wide total = 0;
    for (i64 input = 0; input < geometry.inputs; ++input) {
        Wide part = 0;
        window.each(geometry, [&](bool inside, i64 offset, i64 tap, i64) {
            const Wide value = inside ? widened(x[input * geometry.strides[1] + offset]) : Wide(0);
            part += value * widened(weight[input * geometry.weight_strides[2] + tap]);
        });
        total += part;
    }
    const i64 channel = group * geometry.outputs + output;
    const i64 plane = position * geometry.result_strides[0] + channel * geometry.result_strides[1];
    put(operands.each[1].pointer<Result>()[plane + window.result], total);
}

template <typename T> __device__ __forceinline__ void put_winner(T &target, T value, i64) { target = value; }
template <typename T> __device__ __forceinline__ void put_winner(i64 &target, T, i64 number) { target = number; }

// The largest element of each window, or its number if the result is an integer.
template <typename T, typename Result>
__device__ __forceinline__ void largest(const Operands<4> &operands, const Geometry &geometry) {
    const i64 own = i64(blockIdx.x) * BLOCK + threadIdx.x;
    if (own >= geometry.count) return;
    i64 position = own, winner = -1;
    const Window window(geometry, position);
    const i64 channel = digit(position, geometry.channels);
    const T *x = operands.each[0].pointer<T>() + position * geometry.strides[0] + channel * geometry.strides[1];
    T best = T();
    window.each(geometry, [&](bool inside, i64 offset, i64, i64 number) {
        if (!inside) return;
        const T value = x[offset];
        const bool is_nan = widened(value) != widened(value);
        if (winner < 0 || is_nan || widened(value) > widened(best)) best = value, winner = number;
    });
    put_winner(operands.each[1].pointer<Result>()[own], best, winner);
}
