"""One target's LASSO path, event by event.

Columns and target are centred and of unit length on the first `rows` entries. Inner products see
only those; updates carry the held-out rest. With Z the active columns, signed so that their slopes
are positive, and D = Z (Z'Z)^-1, the state is b = D'y, w = (Z'Z)^-1 1, e = y - Z b and u = Z w. At
time t, the inverse of the penalty, the slopes are b - w / t and the residual is e + u / t. They are
optimal while theta = t e + u has |z'theta| <= 1 for every column.
"""

import math
from typing import NamedTuple

import numpy as np

from factorkit._kernels.twins.jit import jit, jit_sums
from factorkit._typing import Floats, Ints

END_OF_TIME = 1e15
SAME_TIME = 1e-12  # relative
NO_SLOPE = 1e-11
ON_BOUNDARY = 1e-12
# A near copy with a smaller slope waits, so that two swaps of copies do not overlap.
CREEPING = 1e-6
TIED = 1e-9
BREACH = 1e-10  # a column this far past the penalty fails the path
# Squared distances of a column from the span of the others.
ORTHOGONALISE_AGAIN, REBUILD, IN_SPAN = 1e-3, 1e-4, 1e-23
FREE, ACTIVE, BARRED = 0, 1, 2  # a barred column lies in the active span, until one leaves it


class PathState(NamedTuple):
    y: Floats
    e: Floats
    u: Floats
    q: Floats
    b: Floats
    w: Floats
    v: Floats
    z: Floats
    d: Floats
    signs: Floats
    theta: Floats
    columns: Ints
    roles: Ints  # of every column
    # The columns that the screen kept: their numbers, their values side by side, z'e and z'u.
    kept: Ints
    block: Floats
    slopes: Floats
    levels: Floats
    scores: np.ndarray


@jit
def new_state(columns: int, window: int) -> PathState:
    return PathState(
        y=np.empty(window),
        e=np.empty(window),
        u=np.empty(window),
        q=np.empty(window),
        b=np.empty(window),
        w=np.empty(window),
        v=np.empty(window),
        z=np.empty((window, window)),
        d=np.empty((window, window)),
        signs=np.empty(window),
        theta=np.empty(window),
        columns=np.empty(window, np.int64),
        roles=np.empty(columns, np.int64),
        kept=np.empty(columns, np.int64),
        block=np.empty((window, columns)),
        slopes=np.empty(columns),
        levels=np.empty(columns),
        scores=np.empty(columns, np.float32),
    )


@jit_sums
def dot(a: Floats, b: Floats, rows: int) -> float:
    total = 0.0
    for row in range(rows):
        total += a[row] * b[row]
    return total


@jit_sums
def _project(d: Floats, x: Floats, size: int, rows: int, out: Floats) -> None:
    for slot in range(size):
        total = 0.0
        for row in range(rows):
            total += d[slot, row] * x[row]
        out[slot] = total


@jit_sums
def _combine(vectors: Floats, weights: Floats, count: int, length: int, out: Floats) -> None:
    """Add the weighted sum of the first `count` vectors to the first `length` entries of `out`."""
    for vector in range(count):
        weight = weights[vector]
        for entry in range(length):
            out[entry] += weight * vectors[vector, entry]


@jit_sums
def _pivot(s: PathState, size: int, inverse: float, b: float, w: float) -> None:
    q, v, d = s.q, s.v, s.d
    for row in range(len(q)):
        s.e[row] -= b * q[row]
        s.u[row] += w * q[row]
    for slot in range(size):
        s.b[slot] -= b * v[slot]
        s.w[slot] -= w * v[slot]
        share = inverse * v[slot]
        for row in range(len(q)):
            d[slot, row] -= share * q[row]


@jit
def _enter(s: PathState, size: int, rows: int, time: float, least_gap: float) -> bool:
    """Add the column in z[size], unless it lies within `least_gap` of the span of the others.

    Its slope starts at exactly 0 at `time`; with a time of 0, u becomes the projection of s.theta.
    Solving for w would divide rounding errors by the square of a distance that may be tiny.
    """
    q, v, part = s.q, s.v, s.d[-1]  # the last slot is never used
    s.v[:] = 0.0
    for row in range(len(q)):
        q[row], s.d[size, row] = s.z[size, row], 0.0
    for _ in range(2):
        _project(s.d, q, size, rows, part)
        for slot in range(size):
            v[slot] += part[slot]
            part[slot] = -part[slot]
        _combine(s.z, part, size, len(q), q)
        gap = dot(q, q, rows)
        if gap >= ORTHOGONALISE_AGAIN:
            break
    if not gap > least_gap:
        return False
    s.b[size], s.w[size], v[size] = 0.0, 0.0, -1.0
    b = dot(q, s.e, rows) / gap
    _pivot(s, size + 1, 1 / gap, b, time * b if time else dot(q, s.theta, rows) / gap)
    return True


@jit
def _clear(s: PathState) -> None:
    for row in range(len(s.y)):
        s.e[row], s.u[row] = s.y[row], 0.0


@jit
def _rebuild(s: PathState, size: int, rows: int, time: float) -> bool:
    """Nearly dependent columns leave errors that would outlast them. Any that remain go in last."""
    for row in range(rows):
        s.theta[row] = time * s.e[row] + s.u[row]
    _clear(s)
    slot, deferred = 0, size
    while slot < size:
        if _enter(s, slot, rows, np.float64(0), REBUILD if slot < deferred else IN_SPAN):
            slot += 1
        elif slot < deferred:
            deferred -= 1
            for row in range(len(s.y)):
                s.z[slot, row], s.z[deferred, row] = s.z[deferred, row], s.z[slot, row]
            s.columns[slot], s.columns[deferred] = s.columns[deferred], s.columns[slot]
            s.signs[slot], s.signs[deferred] = s.signs[deferred], s.signs[slot]
        else:
            return False
    return True


@jit
def _leave(s: PathState, slot: int, size: int, rows: int, time: float) -> bool:
    """Remove a column; the last one takes its slot. Returns whether the rest are still sound."""
    last, inverse = size - 1, 1 / dot(s.d[slot], s.d[slot], rows)
    b, w = s.b[slot] * inverse, s.w[slot] * inverse
    s.roles[s.columns[slot]] = FREE
    for row in range(len(s.q)):
        s.q[row] = -s.d[slot, row]
        s.d[slot, row], s.z[slot, row] = s.d[last, row], s.z[last, row]
    s.b[slot], s.w[slot] = s.b[last], s.w[last]
    s.columns[slot], s.signs[slot] = s.columns[last], s.signs[last]
    if inverse < REBUILD:
        return _rebuild(s, last, rows, time)
    _project(s.d, s.q, last, rows, s.v)
    for other in range(last):
        s.v[other] = -s.v[other]
    _pivot(s, last, -inverse, b, w)
    return True


@jit_sums
def _screen(s: PathState, z: Floats, rough: np.ndarray, centre: Floats, radius: float) -> int:
    """Keep the columns that can reach the boundary while theta is within `radius` of `centre`."""
    rows, scores = len(rough), s.scores
    scores[:] = 0.0
    for row in range(rows):
        weight = np.float32(centre[row])
        for column in range(len(scores)):
            scores[column] += weight * rough[row, column]
    bar = 1 - radius - 1e-7 * (rows + 2) * math.sqrt(dot(centre, centre, rows))
    count = 0
    for column in range(len(scores)):
        if abs(scores[column]) > bar:
            s.kept[count] = column
            for row in range(rows):
                s.block[row, count] = z[column, row]
            count += 1
    return count


@jit
def _is_earlier(time: float, column: int, best: float, best_column: int) -> bool:
    """Simultaneous events go lowest column first, which rules out cycles."""
    return time < best * (1 - SAME_TIME) or (
        time <= best * (1 + SAME_TIME) and column < best_column
    )


@jit
def _next_event(
    s: PathState, size: int, kept: int, rows: int, now: float, end: float
) -> tuple[float, int, float, bool]:
    """Its time (NaN on a breach), column (-1 at the end), sign (0 for an exit), and any tie."""
    best, chosen, side, tied = end, -1, 0.0, False
    for slot in range(size):
        b, w = s.b[slot], s.w[slot]
        if b < -NO_SLOPE:
            time = w / b if b * now - w > 0.1 * ON_BOUNDARY * now else now
            if _is_earlier(time, s.columns[slot], best, chosen):
                best, chosen = min(best, time), s.columns[slot]
    slopes, levels, columns, roles = s.slopes, s.levels, s.kept, s.roles
    for place in range(kept):
        slopes[place], levels[place] = 0.0, 0.0
    _combine(s.block, s.e, rows, kept, slopes)
    _combine(s.block, s.u, rows, kept, levels)
    for place in range(kept):
        column, slope, level = columns[place], slopes[place], levels[place]
        if abs(now * slope + level) > 1 + BREACH * now and roles[column] != ACTIVE:
            return math.nan, -1, 0.0, False
        if abs(best * slope + level) < 1 - 2 * TIED or roles[column] == ACTIVE:
            continue
        if not abs(slope) > NO_SLOPE or size == rows - 1 or roles[column] == BARRED:
            tied |= abs(level) > 1 - TIED
            continue
        sign = math.copysign(1.0, slope)
        time = (sign - level) / slope
        if sign * (now * slope + level) > 1 - ON_BOUNDARY:
            time = now + (0.1 * ON_BOUNDARY / abs(slope) if abs(slope) < CREEPING else 0.0)
        if _is_earlier(time, column, best, chosen):
            best, chosen, side = min(best, time), column, sign
    return best, chosen, side, tied


@jit
def _time_in_ball(s: PathState, centre: Floats, radius: float, rows: int, now: float) -> float:
    speed, drift, room = 1e-300, 0.0, radius * radius
    for row in range(rows):
        offset = now * s.e[row] + s.u[row] - centre[row]
        speed += s.e[row] ** 2
        drift += offset * s.e[row]
        room -= offset**2
    return (math.sqrt(max(drift * drift + speed * room, 0.0)) - drift) / speed


@jit
def follow(
    s: PathState,
    z: Floats,
    rough: np.ndarray,
    times: Floats,
    relative: bool,
    most_steps: int,
    stop: Ints,
    residuals: Floats,
) -> tuple[int, bool, bool]:
    """Follow the path of s.y through the ascending `times`, storing the residuals at each.

    `relative` times are multiples of the first entry's, and are replaced by their value (infinite
    if nothing enters). `rough` is z's training rows in float32, transposed. Returns the number of
    active columns, or -1 on failure, and whether the last stretch, and any stretch, had a tie.
    """
    rows, centre = len(rough), np.empty(len(s.y))
    _clear(s)
    s.roles[:] = FREE
    size, kept, point, idle, barred = 0, -1, 0, 0, False
    now, radius, was_tied = 1.0, min(1.3 / math.sqrt(rows), 0.5), False
    for _ in range(most_steps):
        if kept < 0:
            if idle > 4:  # a point that crosses ball after ball is far from every column
                radius = END_OF_TIME
            lead = 0.98 * min(radius, 1.0) / math.sqrt(dot(s.e, s.e, rows) + 1e-200)
            for row in range(rows):
                centre[row] = (now + lead) * s.e[row] + s.u[row]
            kept = _screen(s, z, rough, centre, radius)
        end = END_OF_TIME if relative else min(times[-1], END_OF_TIME)
        time, column, sign, tied = _next_event(s, size, kept, rows, now, end)
        if math.isnan(time) or stop[0]:
            break
        surface = now + _time_in_ball(s, centre, radius, rows, now)
        if surface < time and radius < 1:
            now, kept, idle = max(now, surface), -1, idle + 1
            continue
        was_tied |= tied and time > now * (1 + SAME_TIME)
        if relative:
            for place in range(len(times)):
                times[place] *= time if column >= 0 else math.inf
            relative, column = False, column if times[-1] * (1 - SAME_TIME) > time else -1
        while point < len(times) and (column < 0 or times[point] < time):
            for row in range(len(s.y)):
                residuals[point, row] = s.e[row] + s.u[row] / times[point]
            point += 1
        if column < 0:
            return size, tied, was_tied
        now, idle = time, 0
        if sign != 0:
            for row in range(len(s.y)):
                s.z[size, row] = sign * z[column, row]
            s.columns[size], s.signs[size] = column, sign
            if _enter(s, size, rows, now, IN_SPAN):
                s.roles[column], size = ACTIVE, size + 1
            else:
                s.roles[column], barred = BARRED, True
            continue
        slot = 0
        while s.columns[slot] != column:
            slot += 1
        if not _leave(s, slot, size, rows, now):
            break
        size -= 1
        for other in range(len(s.roles) * barred):
            s.roles[other] = FREE if s.roles[other] == BARRED else s.roles[other]
        barred = False
    return -1, False, False


@jit
def confirm_slopes(s: PathState, size: int, rows: int, time: float) -> bool:
    """Leave the slopes at `time` in b, refined until they meet their optimality conditions."""
    for slot in range(size):
        s.b[slot] -= s.w[slot] / time
    for round_ in range(3):
        for row in range(rows):
            s.q[row], s.u[row] = -s.y[row], 0.0
        _combine(s.z, s.b, size, rows, s.q)
        _project(s.z, s.q, size, rows, s.v)
        worst, lowest = 0.0, 0.0
        for slot in range(size):
            s.v[slot] += 1 / time
            worst, lowest = max(worst, abs(s.v[slot])), min(lowest, s.b[slot])
        if worst < 1e-13 or round_ == 2:
            break
        _combine(s.d, s.v, size, rows, s.u)
        _project(s.d, s.u, size, rows, s.v)
        for slot in range(size):
            s.b[slot] -= s.v[slot]
    return worst < 1e-10 and lowest > -1e-10
