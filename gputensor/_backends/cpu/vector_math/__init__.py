"""C's math functions for float32 and float64, as expressions that run on vectors.

Each is within 4 ulp whether or not the processor fuses `fmuladd`. Coefficients start with the highest power.
Unless a comment says otherwise they are minimax fits, weighted by their effect on the result's relative error.
"""
