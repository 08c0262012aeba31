"""The factored routing and its gradient, on pieces of ``PIECE`` voxels that stay in cache.

``source`` is (batch, voxels, embedding * paths), paths fastest, before its normalization and rectifier.
``mix`` is (embedding * paths, channels), and ``back`` its transpose.
"""

from functools import partial

import numpy as np

from medrot._compiling import compiled
from medrot.networks._matmul import matmul
from medrot.networks._norm_kernel import activated
from medrot.networks._simd import WIDE, aligned_zeros, load, splat, store

PIECE = 48
_SERIES = tuple(np.float32(1 / n) for n in range(8, 0, -1))


@partial(compiled, fastmath={"contract"})
def _sigmoid(logits: np.ndarray, out: np.ndarray) -> None:
    """exp(x) as the 32nd power of a series, which vectorizes where a call would not. It is right to 1e-6."""
    one, limit = np.float32(1), np.float32(24)
    for i in range(logits.size):
        x, power = min(max(logits[i], -limit), limit) * np.float32(-1 / 32), one
        for factor in _SERIES:
            power = one + power * (x * factor)
        for _ in range(5):
            power *= power
        out[i] = one / (one + power)


@compiled
def _gated(values: np.ndarray, gates: np.ndarray, out: np.ndarray, count: int, add: bool) -> None:
    """Each value times its path's gate."""
    size, paths = values.shape[1], gates.size // PIECE
    for voxel in range(count):
        for path in range(0, paths, WIDE):
            gate = load(gates, voxel * paths + path, WIDE)
            for at in range(voxel * size + path, (voxel + 1) * size, paths):
                store(out, at, gate * load(values, at, WIDE) + (load(out, at, WIDE) if add else splat(0, WIDE)))


@compiled
def _agree(first: np.ndarray, second: np.ndarray, out: np.ndarray, count: int) -> None:
    """Adds each path's scalar product."""
    size, paths = first.shape[1], out.size // PIECE
    for voxel in range(count):
        for path in range(0, paths, WIDE):
            total = load(out, voxel * paths + path, WIDE)
            for at in range(voxel * size + path, (voxel + 1) * size, paths):
                total = total + load(first, at, WIDE) * load(second, at, WIDE)
            store(out, voxel * paths + path, total)


@compiled
def _buffers(size: int, channels: int, paths: int, iterations: int) -> tuple:
    """The embeddings, the logits, and for each iteration the gates, the gated embeddings, their mix and its return."""
    return (
        aligned_zeros(PIECE * size).reshape(PIECE, size),
        aligned_zeros(PIECE * paths),
        aligned_zeros(iterations * PIECE * paths).reshape(iterations, -1) + np.float32(0.5),
        aligned_zeros(iterations * PIECE * size).reshape(iterations, PIECE, size),
        aligned_zeros(iterations * PIECE * channels).reshape(iterations, PIECE, channels),
        aligned_zeros(iterations * PIECE * size).reshape(iterations, PIECE, size),
    )


@compiled
def _iterate(
    source: np.ndarray, affine: np.ndarray, mix: np.ndarray, back: np.ndarray, buffers: tuple, kept: np.intp
) -> None:
    """All but the last mix, for one sample's piece. With ``kept`` 0 and not 1, the iterations share their buffers."""
    (hidden, logits, gates, gated, mixed, returned), (size, channels), count = buffers, mix.shape, len(source)
    for voxel in range(count):
        for channel in range(0, size, WIDE):
            store(hidden, voxel * size + channel, activated(source, voxel * size + channel, affine, channel, 0.0))
    for i in range(logits.size):
        logits[i] = 0
    for t in range(len(gates)):
        _gated(hidden, gates[t], gated[t * kept], count, False)
        if t + 1 < len(gates):
            matmul(gated[t * kept], size, 1, mix, mixed[t * kept], count, size, False)
            matmul(mixed[t * kept], channels, 1, back, returned[t * kept], count, channels, False)
            _agree(returned[t * kept], hidden, logits, count)
            _sigmoid(logits, gates[t + 1])


@compiled
def route(
    source: np.ndarray, affine: np.ndarray, mix: np.ndarray, back: np.ndarray, paths: int, iterations: int,
    out: np.ndarray, begin: int, end: int,
) -> None:  # fmt: skip
    """Pieces ``begin`` to ``end``, counted through the samples."""
    (size, channels), pieces = mix.shape, -(-source.shape[1] // PIECE)
    buffers = _buffers(size, channels, paths, iterations)
    for piece in range(begin, end):
        sample, first = piece // pieces, piece % pieces * PIECE
        part = source[sample, first : first + PIECE]
        _iterate(part, affine[sample], mix, back, buffers, np.intp(0))
        matmul(buffers[3][0], size, 1, mix, out[sample, first : first + PIECE], len(part), size, False)


@compiled
def route_gradient(
    source: np.ndarray, affine: np.ndarray, mix: np.ndarray, back: np.ndarray, paths: int, iterations: int,
    grad: np.ndarray, out: np.ndarray, begin: int, end: int,
) -> np.ndarray:  # fmt: skip
    """``out`` gets the gradient of the rectified embeddings. Returns these pieces' share of that of ``mix``."""
    (size, channels), pieces = mix.shape, -(-source.shape[1] // PIECE)
    buffers = _buffers(size, channels, paths, iterations)
    hidden, logits, gates, gated, mixed, returned = buffers
    wide, grad_logits, _, _, grad_mixed, _ = _buffers(size, channels, paths, 1)
    grad_mix = aligned_zeros(mix.size).reshape(mix.shape)
    for piece in range(begin, end):
        sample, first = piece // pieces, piece % pieces * PIECE
        _iterate(source[sample, first : first + PIECE], affine[sample], mix, back, buffers, np.intp(1))
        grad_hidden, narrow = out[sample, first : first + PIECE], grad[sample, first : first + PIECE]
        count = len(narrow)
        for t in range(iterations - 1, -1, -1):
            later = t + 1 < iterations
            if later:  # this mix served only the next logits
                _gated(returned[t], grad_logits, grad_hidden, count, True)
                _gated(hidden, grad_logits, wide, count, False)
                narrow = grad_mixed[0]
                matmul(wide, size, 1, mix, narrow, count, size, False)
                matmul(wide, 1, size, mixed[t], grad_mix, size, count, True)
            matmul(gated[t], 1, size, narrow, grad_mix, size, count, True)
            matmul(narrow, channels, 1, back, wide, count, channels, False)
            _gated(wide, gates[t], grad_hidden, count, later)
            if t:
                for i in range(logits.size):
                    logits[i] = 0
                _agree(wide, hidden, logits, count)
                gate = gates[t]
                for i in range(logits.size):
                    before = grad_logits[i] if later else np.float32(0)
                    grad_logits[i] = before + logits[i] * gate[i] * (np.float32(1) - gate[i])
    return grad_mix
