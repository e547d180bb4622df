// The standard normal distribution function, for one element. CUDA's own normcdff is allowed 5 ulp.

template <typename T>
__device__ __forceinline__ T ndtr(T x) {
    // The square root of 1/2, and what it loses by rounding to T.
    constexpr T head = T(0.7071067811865476);
    constexpr T tail = T(0.7071067811865476 - double(head) - 4.833646656726457e-17);
    const T t = x * -head, half = erfc(t) * T(0.5);
    // In the left tail erfc magnifies the rounding of t by 2 t**2, so that is put back along its slope.
    const T lost = fma(x, -tail, fma(x, -head, -t));
    return t > 0 && t < 30 ? fma(half, fma(t, T(-2), T(-0.05)) * lost, half) : half;
}
