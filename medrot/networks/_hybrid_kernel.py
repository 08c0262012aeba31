"""The hybrid convolution's serial CPU kernels, on channels-last float32 arrays.

Sampling commutes with the mix of channels. So each input row is first multiplied by all filter taps at
once, into a ring of a few rows that stays in cache, and an output pixel is then a sum of short vectors
picked from the ring: at fixed places for the plain filters, and bilinearly for the rotated ones. The
backward pass scatters into such a ring and multiplies each finished row back.

In the ring a pixel holds, tap after tap, the plain filters and then the rotated ones, each group padded
with zero filters to a multiple of ``LANES``. Margins of zeros stand in for everything outside the image.
"""

from typing import NamedTuple

import numpy as np

from medrot._compiling import compiled
from medrot.networks._matmul import matmul
from medrot.networks._simd import absolute, aligned_zeros, item, load, splat, store, total

LANES = 8
_ZERO, _ONE = np.float32(0), np.float32(1)


class Plan(NamedTuple):
    """A layer's geometry, in input pixels."""

    plain: int  # filters of each kind
    rotated: int
    plain_lanes: int  # the same, padded
    rotated_lanes: int
    stride_y: int
    stride_x: int
    first_y: int  # the centre of the first patch
    first_x: int
    reach: int  # how far from its centre a turned patch reads
    margin: int  # columns of zeros on either side of a ring row


@compiled
def _copy(source: np.ndarray, target: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@compiled
def _sum_channels(row: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    """Each pixel's sum over channels, and the sum of their magnitudes."""
    width, channels = row.shape
    whole = channels // LANES * LANES
    for x in range(width):
        signed = size = _ZERO
        if whole:
            signed_lanes = size_lanes = splat(0, LANES)
            for c in range(0, whole, LANES):
                lanes = load(row, x * channels + c, LANES)
                signed_lanes, size_lanes = signed_lanes + lanes, size_lanes + absolute(lanes)
            signed, size = total(signed_lanes), total(size_lanes)
        for c in range(whole, channels):
            value = item(row, x * channels + c)
            signed, size = signed + value, size + abs(value)
        sums[x], sizes[x] = signed, size


@compiled
def _tap_starts(plan: Plan, taps: np.ndarray, centre: int, columns: int, starts: np.ndarray) -> None:
    """The ring pixel under each unturned tap of the first patch in the row at ``centre``."""
    for t in range(len(taps)):
        slot = (centre + int(taps[t, 1])) % (2 * plan.reach + 1)
        starts[t] = slot * columns + plan.margin + plan.first_x + int(taps[t, 0])


@compiled
def _angles(
    sums: np.ndarray, sizes: np.ndarray, starts: np.ndarray, step: int, taps: np.ndarray, noise: np.ndarray,
    angles: np.ndarray,
) -> None:  # fmt: skip
    """One output row's sine, cosine and 1 / |moment|, which is 0 where the angle has no gradient."""
    sine, cosine, inverse = angles[0], angles[1], angles[2]
    angles.fill(0)
    for t in range(len(taps)):
        dx, dy, start = taps[t, 0], taps[t, 1], starts[t]
        radius = abs(dx) + abs(dy)
        for x in range(len(sine)):
            value = item(sums, start + x * step)
            sine[x] += dy * value
            cosine[x] += dx * value
            inverse[x] += radius * item(sizes, start + x * step)
    relative, floor = noise[0], noise[1]
    for x in range(len(sine)):
        limit = relative * inverse[x] + floor
        has_y, has_x = abs(sine[x]) > limit, abs(cosine[x]) > limit
        my = sine[x] if has_y else _ZERO
        mx = cosine[x] if has_x else _ZERO if has_y else _ONE
        norm = np.sqrt(mx * mx + my * my)
        sine[x], cosine[x] = my / norm, mx / norm
        inverse[x] = _ONE / norm if has_x & has_y else _ZERO


@compiled
def _turn_taps(
    plan: Plan, taps: np.ndarray, centre: int, columns: int, angles: np.ndarray, corners: np.ndarray, turned: np.ndarray
) -> None:
    """Where each turned tap of one output row falls.

    ``corners[0 or 1, tap, x]`` is the ring pixel at its upper or lower left. ``turned[:, tap, x]`` is its
    distance from the upper left one (x, y), then its offset from the patch's centre (x, y).
    """
    sine, cosine = angles[0], angles[1]
    slots = np.int32(2 * plan.reach + 1)
    lowest = np.int32((centre - plan.reach) % slots + plan.reach)
    low, high = np.float32(-plan.reach), np.float32(plan.reach - 1)
    first, step, pitch = np.int32(plan.margin + plan.first_x), np.int32(plan.stride_x), np.int32(columns)
    for t in range(len(taps)):
        dx, dy = taps[t, 0], taps[t, 1]
        upper, lower = corners[0, t], corners[1, t]
        part_x, part_y, offset_x, offset_y = turned[0, t], turned[1, t], turned[2, t], turned[3, t]
        for x in range(len(sine)):
            offset_x[x], offset_y[x] = dx * cosine[x] - dy * sine[x], dx * sine[x] + dy * cosine[x]
        for x in range(len(sine)):
            left, top = np.floor(offset_x[x]), np.floor(offset_y[x])
            left, top = left if left > low else low, top if top > low else low  # keeps NaN inside the ring too
            left, top = left if left < high else high, top if top < high else high
            part_x[x], part_y[x] = offset_x[x] - left, offset_y[x] - top
            column = np.int32(first + x * step + np.int32(left))
            slot = np.int32(lowest + np.int32(top))
            slot = np.int32(slot - slots) if slot >= slots else slot
            below = np.int32(0) if slot == slots - 1 else np.int32(slot + 1)
            upper[x], lower[x] = slot * pitch + column, below * pitch + column


@compiled
def _gather(
    plan: Plan, ring: np.ndarray, starts: np.ndarray, corners: np.ndarray, turned: np.ndarray, bias: np.ndarray,
    angles: np.ndarray, out: np.ndarray, slopes: np.ndarray,
) -> None:  # fmt: skip
    """One output row and, unless ``slopes`` is empty, its rotated maps' derivatives by the angle.

    Padding lanes spill into the next channels, which are written afterwards; ``out`` has room for the last.
    """
    pitch, count, width = ring.shape[1], len(starts), angles.shape[1]
    group, channels, plane = plan.plain_lanes + plan.rotated_lanes, plan.plain + plan.rotated + 2, count * width
    for x in range(width):
        for f in range(0, plan.plain_lanes, LANES):
            value = load(bias, f, LANES)
            for t in range(count):
                value = value + load(ring, (item(starts, t) + x * plan.stride_x) * pitch + t * group + f, LANES)
            store(out, x * channels + f, value)
        for f in range(0, plan.rotated_lanes, LANES):
            value, slope = load(bias, plan.plain_lanes + f, LANES), splat(0, LANES)
            for t in range(count):
                at, lane = t * width + x, t * group + plan.plain_lanes + f
                upper, lower = item(corners, at) * pitch + lane, item(corners, plane + at) * pitch + lane
                part_x, part_y = splat(item(turned, at), LANES), splat(item(turned, plane + at), LANES)
                top, bottom = load(ring, upper, LANES), load(ring, lower, LANES)
                along_top, along_bottom = (
                    load(ring, upper + pitch, LANES) - top,
                    load(ring, lower + pitch, LANES) - bottom,
                )
                top = top + part_x * along_top
                down = bottom + part_x * along_bottom - top
                value = value + (top + part_y * down)
                if slopes.size:
                    along = along_top + part_y * (along_bottom - along_top)
                    offset_x, offset_y = item(turned, 2 * plane + at), item(turned, 3 * plane + at)
                    slope = slope + (splat(offset_x, LANES) * down - splat(offset_y, LANES) * along)
            store(out, x * channels + plan.plain + f, value)
            if slopes.size:
                store(slopes, x * plan.rotated_lanes + f, slope)
        out[(x + 1) * channels - 2], out[(x + 1) * channels - 1] = item(angles, x), item(angles, width + x)


@compiled
def forward(
    plan: Plan, taps: np.ndarray, noise: np.ndarray, images: np.ndarray, weights: np.ndarray, bias: np.ndarray,
    out: np.ndarray, angles: np.ndarray, slopes: np.ndarray, begin: int, end: int,
) -> None:  # fmt: skip
    """Fill output rows ``begin`` to ``end``, counted through the batch.

    Args:
        taps: (taps, 2), each one's x and y offset.
        noise: the relative and the absolute size under which a moment counts as zero.
        images: (batch, height, width, channels).
        weights: (channels, ring pixel).
        out: (batch, rows, columns * channels).
        angles: (batch, rows, 3, columns), kept for the backward pass.
        slopes: (batch, rows, columns * rotated lanes), likewise; or with an empty last axis.
    """
    _, height, width, channels = images.shape
    rows, out_width, pitch = out.shape[1], angles.shape[3], weights.shape[1]
    slots, columns = 2 * plan.reach + 1, width + 2 * plan.margin
    ring = aligned_zeros(slots * columns * pitch).reshape(slots * columns, pitch)
    sums, sizes = np.zeros(slots * columns, np.float32), np.zeros(slots * columns, np.float32)
    starts = np.empty(len(taps), np.intp)
    corners, turned = np.empty((2, len(taps), out_width), np.int32), np.empty((4, len(taps), out_width), np.float32)
    line = aligned_zeros(out.shape[2] + LANES)
    mixed = 0  # the ring is up to date above this input row
    for index in range(begin, end):
        n, row = index // rows, index % rows
        centre = plan.first_y + row * plan.stride_y
        if index == begin or row == 0 or mixed < centre - plan.reach:
            mixed = centre - plan.reach
        while mixed <= centre + plan.reach:
            at = mixed % slots * columns + plan.margin
            if 0 <= mixed < height:
                matmul(images[n, mixed], channels, 1, weights, ring[at:], width, channels, False)
                _sum_channels(images[n, mixed], sums[at:], sizes[at:])
            else:
                ring[at : at + width].fill(0)
                sums[at : at + width].fill(0)
                sizes[at : at + width].fill(0)
            mixed += 1
        _tap_starts(plan, taps, centre, columns, starts)
        _angles(sums, sizes, starts, plan.stride_x, taps, noise, angles[n, row])
        if plan.rotated:
            _turn_taps(plan, taps, centre, columns, angles[n, row], corners, turned)
        _gather(plan, ring, starts, corners, turned, bias, angles[n, row], line, slopes[n, row])
        _copy(line, out[n, row], out.shape[2])


@compiled
def _scatter(
    plan: Plan, ring: np.ndarray, starts: np.ndarray, corners: np.ndarray, turned: np.ndarray, grad: np.ndarray
) -> None:
    """The transpose of ``_gather``. What spills into padding lanes meets only zero filters."""
    pitch, count, width = ring.shape[1], len(starts), corners.shape[2]
    group, channels, plane = plan.plain_lanes + plan.rotated_lanes, plan.plain + plan.rotated + 2, count * width
    for x in range(width):
        for f in range(0, plan.plain_lanes, LANES):
            value = load(grad, x * channels + f, LANES)
            for t in range(count):  # no other output pixel reads this tap at this place
                store(ring, (item(starts, t) + x * plan.stride_x) * pitch + t * group + f, value)
        for f in range(0, plan.rotated_lanes, LANES):
            value = load(grad, x * channels + plan.plain + f, LANES)
            for t in range(count):
                at, lane = t * width + x, t * group + plan.plain_lanes + f
                upper, lower = item(corners, at) * pitch + lane, item(corners, plane + at) * pitch + lane
                part_x = splat(item(turned, at), LANES)
                bottom = value * splat(item(turned, plane + at), LANES)
                top = value - bottom
                top_right, bottom_right = top * part_x, bottom * part_x
                store(ring, upper, load(ring, upper, LANES) + (top - top_right))
                store(ring, upper + pitch, load(ring, upper + pitch, LANES) + top_right)
                store(ring, lower, load(ring, lower, LANES) + (bottom - bottom_right))
                store(ring, lower + pitch, load(ring, lower + pitch, LANES) + bottom_right)


@compiled
def _scatter_angles(
    plan: Plan, taps: np.ndarray, starts: np.ndarray, angles: np.ndarray, slopes: np.ndarray, grad: np.ndarray,
    pulls: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """Add one output row's gradient through the angle to that of the channel sums."""
    sine, cosine, inverse = angles[0], angles[1], angles[2]
    channels = plan.plain + plan.rotated + 2
    for x in range(len(sine)):
        lanes = splat(0, LANES)
        for f in range(0, plan.rotated_lanes, LANES):
            lanes = lanes + load(grad, x * channels + plan.plain + f, LANES) * load(
                slopes, x * plan.rotated_lanes + f, LANES
            )
        last = (x + 1) * channels - 1
        pulls[x] = inverse[x] * (total(lanes) + item(grad, last - 1) * cosine[x] - item(grad, last) * sine[x])
    for t in range(len(taps)):
        dx, dy, target = taps[t, 0], taps[t, 1], sums[starts[t] :]
        for x in range(len(sine)):
            target[np.uintp(x * plan.stride_x)] += pulls[x] * (dy * cosine[x] - dx * sine[x])


@compiled
def _add_to_channels(mixed: np.ndarray, sums: np.ndarray, line: np.ndarray, channels: int) -> None:
    """``line = mixed[:, :channels] + sums[:, None]``, flat."""
    for x in range(len(mixed)):
        shared = splat(sums[x], LANES)
        for c in range(0, channels, LANES):
            store(line, x * channels + c, load(mixed, x * mixed.shape[1] + c, LANES) + shared)


@compiled
def backward(
    plan: Plan, taps: np.ndarray, images: np.ndarray, transposed: np.ndarray, angles: np.ndarray, slopes: np.ndarray,
    grad_out: np.ndarray, grad_images: np.ndarray, begin: int, end: int,
) -> np.ndarray:  # fmt: skip
    """Fill input rows ``begin`` to ``end`` of ``grad_images``, and return their share of the weights' gradient.

    Args:
        transposed: (ring pixel, padded channels), the weights.
        grad_images: (batch, height, width * channels), or with an empty last axis when not wanted.
    """
    _, height, width, channels = images.shape
    rows, out_width = grad_out.shape[1], angles.shape[3]
    pitch, padded = transposed.shape
    slots, columns = 2 * plan.reach + 1, width + 2 * plan.margin
    ring = aligned_zeros(slots * columns * pitch).reshape(slots * columns, pitch)
    sums, pulls = np.zeros(slots * columns, np.float32), np.zeros(out_width, np.float32)
    starts = np.empty(len(taps), np.intp)
    corners, turned = np.empty((2, len(taps), out_width), np.int32), np.empty((4, len(taps), out_width), np.float32)
    grad, line = aligned_zeros(grad_out.shape[2] + LANES), aligned_zeros(width * channels + LANES)
    unmixed = aligned_zeros(width * padded).reshape(width, padded)
    grad_weights = aligned_zeros(channels * pitch).reshape(channels, pitch)
    used = len(taps) * (plan.plain_lanes + plan.rotated_lanes)
    for n in range(begin // height, (end + height - 1) // height):
        top, bottom = max(begin - n * height, 0), min(end - n * height, height)
        ring.fill(0)
        sums.fill(0)
        # Patches centred at y + reach are the last to touch row y. Rows above the band are only cleared.
        for y in range(top - 2 * plan.reach, bottom):
            centre = y + plan.reach
            row, between = divmod(centre - plan.first_y, plan.stride_y)
            if between == 0 and 0 <= row < rows:
                _copy(grad_out[n, row], grad, grad_out.shape[2])
                _tap_starts(plan, taps, centre, columns, starts)
                if plan.rotated:
                    _turn_taps(plan, taps, centre, columns, angles[n, row], corners, turned)
                _scatter(plan, ring, starts, corners, turned, grad)
                if grad_images.size:
                    _scatter_angles(plan, taps, starts, angles[n, row], slopes[n, row], grad, pulls, sums)
            slot = y % slots * columns
            if y >= top:
                done = ring[slot + plan.margin :]
                matmul(images[n, y], 1, channels, done, grad_weights, channels, width, True)
                if grad_images.size:
                    matmul(done, pitch, 1, transposed, unmixed, width, used, False)
                    _add_to_channels(unmixed, sums[slot + plan.margin :], line, channels)
                    _copy(line, grad_images[n, y], width * channels)
            ring[slot : slot + columns].fill(0)
            sums[slot : slot + columns].fill(0)
    return grad_weights
