"""Runs a kernel with a fault that compute-sanitizer must report, or its silence on the tests would mean nothing."""

import sys

import cupy

FAULTS = {
    "memcheck": "x[threadIdx.x + 1] = 1;",
    "racecheck": "__shared__ volatile int s[64]; s[threadIdx.x] = x[0]; x[threadIdx.x] = s[63 - threadIdx.x];",
}

if __name__ == "__main__":
    cupy.cuda.set_allocator(None)
    source = f'extern "C" __global__ void gt_planted(int *x) {{ {FAULTS[sys.argv[1]]} }}'
    cupy.RawKernel(source, "gt_planted")((1,), (64,), (cupy.zeros(64, cupy.int32),))
    cupy.cuda.Device().synchronize()
