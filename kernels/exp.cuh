// exp and its gradient, for one element. map.cuh has the loops that apply them to a tensor.
// float16 and bfloat16 arrive as float.

// expf is within 2 ulp. The error of the quicker __expf grows with |x|, and memory is the limit anyway.
__device__ __forceinline__ float exponential(float x) {
    return expf(x);
}

__device__ __forceinline__ double exponential(double x) {
    return exp(x);
}

// exp is its own derivative, so the result y is all that the backward pass needs.
template <typename T>
__device__ __forceinline__ T exp_gradient(T cotangent, T y) {
    return cotangent * y;
}
