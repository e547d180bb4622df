"""Descriptions of kernels and of their order, which the compiler makes and every backend renders."""
