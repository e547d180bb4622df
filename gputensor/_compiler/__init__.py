"""From a graph to a schedule of fused kernels, and running that."""
