// relu and its gradient, for one element. map.cuh has the loops that apply them to a tensor.
// float16 and bfloat16 arrive as float.

// Not fmaxf(x, 0), which would turn NaN into 0.
template <typename T>
__device__ __forceinline__ T relu(T x) {
    return x <= T(0) ? T(0) : x;
}

// From the result y, so the input need not be kept. The slope at 0 is 0.
// A selection and not a product, so that an infinite or NaN cotangent stops here too.
template <typename T>
__device__ __forceinline__ T relu_gradient(T cotangent, T y) {
    return y <= T(0) ? T(0) : cotangent;
}
