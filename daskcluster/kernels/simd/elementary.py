"""Vectorized `exp` and `log`, which LLVM would otherwise evaluate one lane at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from daskcluster.kernels.simd.llvm_ir import IntrinsicDefinition, emit_intrinsic_call

_LN2 = math.log(2)

# Number of terms of each series, by the number of bits in the floating-point type.
_EXP_TERM_COUNTS = {32: 8, 64: 13}
_LOG_TERM_COUNTS = {32: 5, 64: 11}

# `exp` returns 0 below 2 ** (this fraction of the smallest normal exponent). The margin keeps
# products of its results clear of subnormal numbers, which are slow.
_EXP_CUTOFF_FRACTION = 0.8


class _VectorEmitter:
    """Build constants and polynomials for one type of floating-point vector."""

    def __init__(self, builder: Any, float_type: Any) -> None:
        self.builder = builder
        self.finfo = np.finfo(np.float64 if float_type.element == ir.DoubleType() else np.float32)
        self.float_type = float_type
        self.integer_type = ir.VectorType(ir.IntType(self.finfo.bits), float_type.count)

    def make_float(self, value: float) -> Any:
        """Return a constant with `value` in every lane."""
        return self.float_type([self.float_type.element(value)] * self.float_type.count)

    def make_integer(self, value: int) -> Any:
        """Return a constant with `value` in every lane, as an integer of the float's size."""
        return self.integer_type([self.integer_type.element(int(value))] * self.float_type.count)

    def emit_fma(self, a: Any, b: Any, c: Any) -> Any:
        """Compute `a * b + c`."""
        return emit_intrinsic_call(self.builder, "fmuladd", self.float_type, [a, b, c])

    def emit_polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        """Compute the sum of `coefficients[i] * x**i` by Horner's rule."""
        value = self.make_float(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            value = self.emit_fma(value, x, self.make_float(coefficient))
        return value


@intrinsic
def exp(typing_context: Any, x: Any) -> IntrinsicDefinition:
    """Return `exp(x)` for a vector with `x <= 0`, and 0 for NaN or a result close to underflow.

    With `x / ln 2 = n + f` for an integer n and `|f| <= 1/2`, the result is `2**n * 2**f`. `2**f`
    comes from its Taylor series, and n is added to its exponent bits.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _VectorEmitter(builder, args[0].type)
        n_mantissa_bits = emitter.finfo.nmant
        min_power = emitter.make_float(_EXP_CUTOFF_FRACTION * emitter.finfo.minexp)
        power = builder.fmul(args[0], emitter.make_float(1 / _LN2))
        in_range = builder.fcmp_ordered(">", power, min_power)
        power = builder.select(in_range, power, min_power)

        # Adding this constant rounds to an integer, and leaves that integer in the lowest bits.
        rounding_constant = emitter.make_float(1.5 * 2.0**n_mantissa_bits)
        rounded = builder.fadd(power, rounding_constant)
        fraction = builder.fsub(power, builder.fsub(rounded, rounding_constant))

        n_terms = _EXP_TERM_COUNTS[emitter.finfo.bits]
        coefficients = [_LN2**term / math.factorial(term) for term in range(n_terms)]
        fraction_bits = builder.bitcast(
            emitter.emit_polynomial(fraction, coefficients), emitter.integer_type
        )
        exponent_bits = builder.shl(
            builder.bitcast(rounded, emitter.integer_type), emitter.make_integer(n_mantissa_bits)
        )
        result = builder.bitcast(builder.add(fraction_bits, exponent_bits), emitter.float_type)
        return builder.select(in_range, result, emitter.make_float(0))

    return x(x), codegen


@intrinsic
def log(typing_context: Any, x: Any) -> IntrinsicDefinition:
    """Return the natural logarithm of a vector with `x >= 1`.

    With `x = 2**n * m` and `sqrt(1/2) <= m < sqrt(2)`, the result is
    `n ln 2 + 2 artanh((m - 1) / (m + 1))`, where artanh comes from its Taylor series.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _VectorEmitter(builder, args[0].type)
        one = emitter.make_float(1)
        bits = builder.bitcast(args[0], emitter.integer_type)
        n_mantissa_bits = emitter.make_integer(emitter.finfo.nmant)
        sqrt_half_bits = builder.bitcast(emitter.make_float(math.sqrt(0.5)), emitter.integer_type)
        exponent = builder.ashr(builder.sub(bits, sqrt_half_bits), n_mantissa_bits)
        mantissa_bits = builder.sub(bits, builder.shl(exponent, n_mantissa_bits))
        mantissa = builder.bitcast(mantissa_bits, emitter.float_type)

        ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        n_terms = _LOG_TERM_COUNTS[emitter.finfo.bits]
        coefficients = [2 / (2 * term + 1) for term in range(n_terms)]
        series = emitter.emit_polynomial(builder.fmul(ratio, ratio), coefficients)
        log_mantissa = builder.fmul(ratio, series)
        float_exponent = builder.sitofp(exponent, emitter.float_type)
        return emitter.emit_fma(float_exponent, emitter.make_float(_LN2), log_mantissa)

    return x(x), codegen
