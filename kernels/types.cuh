// Element types and conversions. No toolkit header is included: they would take most of the compile time.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct float16 {
    u16 bits;
};

struct bfloat16 {
    u16 bits;
};

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
    T real, imag;
};

template <typename To, typename From>
__device__ __forceinline__ To bitcast(const From &from) {
    static_assert(sizeof(To) <= sizeof(From), "reads past the value");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

__device__ __forceinline__ float to_float(float16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}

__device__ __forceinline__ float to_float(bfloat16 x) {
    return __uint_as_float(u32(x.bits) << 16);
}

__device__ __forceinline__ float16 to_float16(float x) {
    float16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}

__device__ __forceinline__ float16 to_float16(double x) {
    float16 y;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x));
    return y;
}

__device__ __forceinline__ bfloat16 to_bfloat16(float x) {
    bfloat16 y;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
#else
    u32 bits = __float_as_uint(x);
    y.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to nearest, ties to even
#endif
    return y;
}

// Wraps on overflow, as NumPy does.
template <typename T>
__device__ __forceinline__ T integer_power(T base, T exponent) {
    u64 result = 1, factor = base;
    for (; exponent > 0; exponent >>= 1, factor *= factor) {
        if (exponent & 1) result *= factor;
    }
    return T(result);
}
