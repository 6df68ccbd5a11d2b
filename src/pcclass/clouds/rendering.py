"""Drawing a mesh or a cloud on white, in NumPy alone: nothing to compile and no display needed.

Both kinds are first reduced to a depth buffer that says which triangle or point each pixel
shows. Only those pixels are then coloured and lit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pcclass.clouds.cloud import GREY, Cloud
from pcclass.clouds.surface import Mesh, with_area

_DISTANCE = 4.0  # Of the camera, in the object's radii.
_FILL = 0.9  # Of the picture's side.
_PROBES = 64  # Points at which a cloud's spacing is measured.
_NEIGHBOUR = 5  # The spacing is the distance to this nearest point.
_STRAY = 2.0  # In widths of the object, from its middle.
_LIGHT = np.array([-0.35, 0.65, 0.675], np.float32)
_AMBIENT, _KEY, _HEADLIGHT, _OCCLUSION = 0.45, 0.45, 0.2, 0.35
_BLACK, _WHITE = 0.04, 0.88  # So that black shows its shape, and white stands out from the paper.
_OVERSAMPLING = 2
_FRAGMENTS_AT_ONCE = 1 << 20
_EMPTY = np.iinfo(np.int64).max
_DEPTH_STEPS = 2**27


class Projection(NamedTuple):
    """An object's n vertices as one camera sees them."""

    seen: np.ndarray  # (3, n) in the camera's frame
    screen: np.ndarray  # (2, n) column and row
    nearness: np.ndarray  # (n,) the camera's distance over the vertex's; linear on the screen
    side: int  # of the picture, in pixels
    zoom: float  # pixels a radius


class Fragments(NamedTuple):
    """The n pixels that the object covers."""

    pixels: np.ndarray  # (n,) places in the flattened picture
    depths: np.ndarray  # (n,) in radii, rising away from the camera
    colours: np.ndarray  # (3, n)
    normals: np.ndarray  # (3, n) unit vectors in the camera's frame, facing it


class Subject:
    """An object that is ready to be drawn from any side. `vertices` (3, n) fit the unit sphere."""

    vertices: np.ndarray

    def draw(self, camera: np.ndarray, size: int) -> np.ndarray:
        """A (size, size, 3) uint8 picture. `camera`'s rows point right, up and at the viewer."""
        side = size * _OVERSAMPLING
        seen = np.einsum("ij,jn->in", camera.astype(np.float32), self.vertices)
        nearness = _DISTANCE / (_DISTANCE - seen[2])
        screen = np.stack([seen[0] * nearness, -seen[1] * nearness])
        low, high = screen.min(axis=1, keepdims=True), screen.max(axis=1, keepdims=True)
        zoom = _FILL * side / max(float((high - low).max()), 1e-6)
        screen = (screen - (low + high) / 2) * zoom + (side - 1) / 2
        return _lit(self._fragments(Projection(seen, screen, nearness, side, zoom)), size)

    def _fragments(self, projection: Projection) -> Fragments:
        raise NotImplementedError


class MeshSubject(Subject):
    """Triangles with their colours and textures, but for strays far from the `sample` (n, 3)."""

    def __init__(self, mesh: Mesh, sample: np.ndarray) -> None:
        blocks = mesh.blocks
        corners = np.concatenate([block.corners for block in blocks])
        self._colours = np.empty((3, 3, len(corners)), np.float32)  # channel, corner, triangle
        self._uv = np.zeros((2, 3, len(corners)), np.float32)
        # All textures lie end to end, after one white texel for the triangles that have none.
        self._texture = np.repeat([[0], [1], [1]], len(corners), axis=1)  # start, height, width
        self._is_cut = np.zeros(len(corners), bool)
        texels, starts, end = [np.full((1, 4), 255, np.uint8)], {}, 0
        for block in blocks:
            rows = slice(end, end := end + len(block.corners))
            plain = GREY if block.texture is None else 1
            self._colours[..., rows] = plain if block.colours is None else block.colours.T
            if block.texture is not None and block.uv is not None:
                if id(block.texture) not in starts:
                    starts[id(block.texture)] = sum(map(len, texels)), block.texture[..., 3].min()
                    texels.append(block.texture.reshape(-1, 4))
                start, least_alpha = starts[id(block.texture)]
                self._texture[:, rows] = np.array([start, *block.texture.shape[:2]])[:, None]
                self._uv[..., rows] = np.nan_to_num(block.uv.T, posinf=0, neginf=0)
                self._is_cut[rows] = least_alpha < 128
        self._texels = np.concatenate(texels)

        corners = corners.transpose(2, 1, 0) - sample.mean(axis=0)[:, None, None]
        with np.errstate(all="ignore"):
            is_drawn = np.concatenate([with_area(block) for block in blocks])
            is_drawn &= np.abs(corners).max(axis=(0, 1)) < _STRAY * np.ptp(sample, axis=0).max()
        self.vertices = _in_unit_sphere(corners.compress(is_drawn, axis=2).reshape(3, -1))
        self._colours, self._uv, self._texture, self._is_cut = (
            each.compress(is_drawn, axis=-1)
            for each in (self._colours, self._uv, self._texture, self._is_cut)
        )

    def _fragments(self, projection: Projection) -> Fragments:
        seen, screen, nearness, side, _ = projection
        (x, y), nearness = screen.reshape(2, 3, -1), nearness.reshape(3, -1)
        buffer = np.full(side * side, _EMPTY)
        for pixels, faces, near in _rasterised(x, y, nearness, side):
            if self._is_cut.any():
                shares = _corner_shares(x, y, nearness, pixels, faces, side)
                solid = self._texel(faces, shares)[:, 3] >= 128
                pixels, faces, near = pixels[solid], faces[solid], near[solid]
            _keep_nearest(buffer, pixels, _DISTANCE / near, faces)
        pixels, depths, faces = _visible(buffer)

        if len(self._texels) > 1 or np.ptp(self._colours, axis=1).any():
            shares = _corner_shares(x, y, nearness, pixels, faces, side)
            colours = (self._colours.take(faces, axis=2) * shares).sum(axis=1)
            if len(self._texels) > 1:
                colours *= self._texel(faces, shares)[:, :3].T * np.float32(1 / 255)
        else:
            colours = self._colours[:, 0].take(faces, axis=1)
        first, second, third = seen.reshape(3, 3, -1).swapaxes(0, 1)
        normals = np.cross(second - first, third - first, axis=0)
        normals *= np.sign(_DISTANCE * normals[2] - (normals * first).sum(axis=0))
        return Fragments(pixels, depths, colours, _unit(normals).take(faces, axis=1))

    def _texel(self, faces: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(n, 4) the texture at each place."""
        uv = (self._uv.take(faces, axis=2) * shares).sum(axis=1)
        start, height, width = self._texture.take(faces, axis=1)
        column, row = uv - np.floor(uv)
        row = np.minimum((row * height).astype(np.intp), height - 1)
        column = np.minimum((column * width).astype(np.intp), width - 1)
        return self._texels.take(start + row * width + column, axis=0)


class CloudSubject(Subject):
    """Points, as discs that are just large enough to close the gaps between them."""

    def __init__(self, cloud: Cloud) -> None:
        self.vertices = _in_unit_sphere(cloud.points.T)
        colours = cloud.attributes.get("colour", np.full(cloud.points.shape, GREY))
        self._colours = np.nan_to_num(colours.T.astype(np.float32, order="C")).clip(0, 1)
        probes = self.vertices[:, :: -(-len(cloud.points) // _PROBES), None]
        squares = sum(np.square(axis - at) for axis, at in zip(self.vertices, probes, strict=True))
        nth = min(_NEIGHBOUR, len(cloud.points) - 1)
        self._radius = 0.8 * float(np.median(np.partition(squares, nth, axis=1)[:, nth])) ** 0.5

    def _fragments(self, projection: Projection) -> Fragments:
        seen, screen, _, side, zoom = projection
        radius = min(max(self._radius * zoom, 1), (1 - _FILL) / 2 * side - 1)
        down, across = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
        squares = (down**2 + across**2) / radius**2
        steps = (down * side + across)[squares <= 1]
        # A disc bulges, so that on one surface each pixel goes to the nearest point.
        bulge = (squares[squares <= 1] * (2 * radius / zoom)).astype(np.float32)
        column, row = np.rint(screen).astype(np.intp)
        buffer, depths = np.full(side * side, _EMPTY), _DISTANCE - seen[2]
        for part in np.array_split(
            np.arange(len(row)), 1 + len(row) * len(steps) // _FRAGMENTS_AT_ONCE
        ):
            part = part[:, None]
            _keep_nearest(
                buffer, row[part] * side + column[part] + steps, depths[part] + bulge, part
            )
        # Where chance left a gap, the back or the background would show through.
        closed = _closed(buffer.reshape(side, side), round(radius * 0.9)).ravel()
        is_gap = (buffer >> 32) - (closed >> 32) > 4 * radius / zoom * _DEPTH_STEPS
        pixels, _, owners = _visible(np.where(is_gap, closed, buffer))

        # Points have no faces to light, so the slope of the smoothed depth serves.
        smooth: np.ndarray = np.zeros((2, side * side), np.float32)
        smooth[0, pixels], smooth[1, pixels] = 1, depths[owners] - _DISTANCE
        smooth = smooth.reshape(2, side, side)
        for _ in range(2):
            smooth = _blurred(smooth, max(round(radius * 0.6), 1))
        depth = (smooth[1] / np.maximum(smooth[0], 1)).ravel()
        right, below = (depth[pixels + step] - depth[pixels - step] for step in (1, side))
        normals = _unit(np.stack([right, -below, np.full_like(right, 2 / zoom)]))
        return Fragments(
            pixels, depth[pixels] + _DISTANCE, self._colours.take(owners, axis=1), normals
        )


def _in_unit_sphere(columns: np.ndarray) -> np.ndarray:
    columns = (
        columns - (columns.min(axis=1, keepdims=True) + columns.max(axis=1, keepdims=True)) / 2
    )
    columns /= np.abs(columns).max()
    return (columns / np.sqrt(np.square(columns).sum(axis=0).max())).astype(np.float32, order="C")


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(axis=0) + np.float32(1e-30))


def _counting(lengths: np.ndarray) -> np.ndarray:
    """0 to length - 1 for each of `lengths`, end to end."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) - (ends - lengths).repeat(lengths)


def _rasterised(
    x: np.ndarray, y: np.ndarray, values: np.ndarray, side: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The pixels inside triangles of corners x, y (3, T), as (pixel, triangle, its `values`)."""
    top = np.ceil(y.min(axis=0))
    heights = (np.ceil(y.max(axis=0)) - top).astype(np.intp)
    boxes = heights * (np.ceil(x.max(axis=0)) - np.ceil(x.min(axis=0))).astype(np.intp)
    drawn = np.flatnonzero(boxes)
    parts = np.flatnonzero(np.diff(boxes[drawn].cumsum() // _FRAGMENTS_AT_ONCE)) + 1
    for faces in np.split(drawn, parts):
        order = y[:, faces].argsort(axis=0)
        corners = np.stack([each[order, faces] for each in (x, y, values)], axis=1)
        rows = top[faces].repeat(heights[faces]) + _counting(heights[faces]).astype(np.float32)
        upper, middle, lower = corners.repeat(heights[faces], axis=2)
        # Each row runs from the long edge to whichever short edge it meets.
        is_above = rows < middle[1]
        one = _crossing(upper, lower, rows)
        short: Any = np.where(is_above, upper, middle), np.where(is_above, middle, lower)
        other = _crossing(short[0], short[1], rows)
        left = np.ceil(np.minimum(one[0], other[0]))
        widths = (np.ceil(np.maximum(one[0], other[0])) - left).astype(np.intp)
        slopes = (other[2] - one[2]) / np.where(widths, other[0] - one[0], 1)
        along = _counting(widths)
        pixels = (rows * side + left).astype(np.intp).repeat(widths) + along
        found = (one[2] + slopes * (left - one[0])).repeat(widths)
        found += slopes.repeat(widths) * along.astype(np.float32)
        yield pixels, faces.repeat(heights[faces]).repeat(widths), found


def _crossing(start: np.ndarray, end: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(x, y, value) where edges between such corners (3, n) meet `rows` (n,)."""
    return start + (end - start) * ((rows - start[1]) / (end[1] - start[1]))


def _corner_shares(
    x: np.ndarray,
    y: np.ndarray,
    nearness: np.ndarray,
    pixels: np.ndarray,
    faces: np.ndarray,
    side: int,
) -> np.ndarray:
    """(3, n) how much each corner of its triangle counts at each pixel, in perspective."""
    row, column = np.divmod(pixels.astype(np.int32), side)
    dx = x.take(faces, axis=1) - column.astype(np.float32)
    dy = y.take(faces, axis=1) - row.astype(np.float32)
    shares = np.stack([np.abs(dx[a] * dy[b] - dx[b] * dy[a]) for a, b in ((1, 2), (2, 0), (0, 1))])
    shares = shares * nearness.take(faces, axis=1) + np.float32(1e-20)
    return shares / shares.sum(axis=0)


def _keep_nearest(
    buffer: np.ndarray, pixels: np.ndarray, depths: np.ndarray, owners: np.ndarray
) -> None:
    """A depth and its owner share one integer, so that one minimum settles both."""
    keys = (depths * _DEPTH_STEPS).astype(np.int64) << 32 | owners
    np.minimum.at(buffer, pixels.ravel(), keys.ravel())


def _visible(buffer: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The covered pixels, their depths and their owners."""
    pixels = np.flatnonzero(buffer != _EMPTY)
    kept = buffer[pixels]
    return pixels, (kept >> 32).astype(np.float32) / _DEPTH_STEPS, kept & 0xFFFFFFFF


def _closed(depths: np.ndarray, reach: int) -> np.ndarray:
    """A square image of `depths` without its pits of up to 2 reach pixels."""
    closed = np.pad(depths, 2 * reach, constant_values=_EMPTY)
    for extreme in (np.minimum, np.minimum, np.maximum, np.maximum):
        width = 1
        while step := min(width, 2 * reach + 1 - width):
            closed, width = extreme(closed[step:], closed[:-step]), width + step
        closed = closed.T
    return closed


def _blurred(image: np.ndarray, reach: int) -> np.ndarray:
    """Sums over a square of 2 reach + 1 pixels, along the last two axes."""
    for _ in range(2):
        sums = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(reach + 1, reach), (0, 0)]).cumsum(
            axis=-2
        )
        image = (sums[..., 2 * reach + 1 :, :] - sums[..., : -2 * reach - 1, :]).swapaxes(-1, -2)
    return image


def _lit(fragments: Fragments, size: int) -> np.ndarray:
    pixels, depths, colours, normals = fragments
    side = size * _OVERSAMPLING
    key = np.maximum(np.einsum("i,in->n", _LIGHT, normals), 0)
    light = _AMBIENT + _KEY * key + _HEADLIGHT * np.abs(normals[2])
    row, column = np.divmod(pixels, side)
    final = row // _OVERSAMPLING * size + column // _OVERSAMPLING

    def summed(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(final, values, size * size).astype(np.float32).reshape(size, size)

    cover, depth = summed(None), summed(depths - _DISTANCE)
    # What lies deeper than its surroundings gets less of the sky's light.
    around = _blurred(np.stack([cover, depth]), max(size // 28, 1))
    behind = depth / np.maximum(cover, 1) - around[1] / np.maximum(around[0], 1)
    shade = 1 - _OCCLUSION * np.clip(behind * 8, 0, 1)
    lit = np.minimum((_BLACK + (_WHITE - _BLACK) * colours) * light, 1)
    picture = np.stack([summed(channel) * shade - cover for channel in lit], axis=2)
    return (picture * (255 / _OVERSAMPLING**2) + 255.5).astype(np.uint8)


def camera(azimuth: float, elevation: float) -> np.ndarray:
    """The (3, 3) camera that circles the y axis from z towards x, by angles in degrees."""
    turn, tilt = np.radians([azimuth, elevation])
    right = np.array([np.cos(turn), 0, -np.sin(turn)])
    towards = np.array([np.sin(turn) * np.cos(tilt), np.sin(tilt), np.cos(turn) * np.cos(tilt)])
    return np.stack([right, np.cross(towards, right), towards])
