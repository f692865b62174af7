"""Whole graphs drawn at random, in which views, homes, fusions and results that overwrite their operands meet."""

from armconv.layers import RELU, Pool, Softmax, Window
from tests.native.cases import case, conv, floats, pick, sizes

MOST_ELEMENTS = 200_000

TINY, WIDE, LARGE = ((1, 6), (1, 6)), ((1, 12), (20, 130)), ((45, 60), (24, 36))
"""Ranges of sides and of channels. Wide images reach Winograd and zero skipping, and large ones reach chains."""


class Tangle:
    """Each move adds a layer that reads x, and perhaps other tensors from anywhere before it."""

    def __init__(self, g, rng, x, channels):
        self.g, self.rng, self.channels = g, rng, channels
        self.tensors, self.joins = [x], []

    def grow(self):
        moves = [*[self.convolve] * 4, self.rectify, self.pool, self.combine, self.join, self.join, self.rearrange]
        x = pick(self.rng, self.tensors[-1:] if self.rng.random() < 0.7 else self.tensors)
        y = pick(self.rng, moves)(x)
        if y.type.size <= MOST_ELEMENTS:
            self.tensors.append(y)

    def partner(self, x, free_axis=None):
        def fits(other):
            return all(x.shape[axis] == other.shape[axis] for axis in range(4) if axis != free_axis)

        return pick(self.rng, list(filter(fits, self.tensors)))

    def convolve(self, x):
        rng, own = self.rng, x.shape[3]
        filters, groups = pick(rng, [(own, own), (own, 1), (*sizes(rng, 1, *self.channels), 1)])
        return conv(self.g, rng, x, filters, pick(rng, [1, 1, 3, 3, 5]), pick(rng, [1, 1, 1, 2]), groups)

    def rectify(self, x):
        return self.g.add(RELU, x)

    def pool(self, x):
        window = Window.of(sizes(self.rng, 2, 2, 3), sizes(self.rng, 2, 1, 2), padding="same_upper")
        return self.g.add(Pool(pick(self.rng, ["max", "average"]), window), x)

    def combine(self, x):
        operands = [x, self.partner(x)][:: pick(self.rng, [1, -1])]
        return self.g.binary(pick(self.rng, ["add", "add", "sub"]), *operands)

    def join(self, x):
        """Often with the parts of an earlier concatenation, in their order."""
        parts, axis = pick(self.rng, [*self.joins[-2:], ([x], pick(self.rng, [0, 1, 2, 3, 3, 3]))])
        parts = [*parts[pick(self.rng, [0, 0, -1]) :], self.partner(parts[0], axis)]
        self.joins.append((parts, axis))
        return self.g.concat(parts, axis)

    def rearrange(self, x):
        g, rng, axis = self.g, self.rng, int(self.rng.integers(4))
        batch, height, width, channels = x.shape
        moves = [
            lambda: g.slice(x, axis, x.shape[axis] // 3, step=pick(rng, [1, 2])),
            lambda: g.flip(x, axis),
            lambda: g.pad(x, [sizes(rng, 2, 0, 1) for _ in x.shape], 1.5),
            lambda: g.transpose(x, pick(rng, [(0, 2, 1, 3), (0, 3, 1, 2)])),
            lambda: g.reshape(g.transpose(x, (0, 2, 1, 3)), x.shape),
            lambda: g.reshape(x, [batch, width, height, channels]),
            lambda: g.add(Softmax(axis), x),
        ]
        return pick(rng, moves)()


def tangle(rng):
    sides, channels = pick(rng, [TINY, TINY, TINY, WIDE, LARGE])

    def build(g, x):
        growing = Tangle(g, rng, x, channels)
        for _ in range(rng.integers(4, 20 if sides == TINY[0] else 8)):
            growing.grow()
        return [growing.tensors[-1], pick(rng, growing.tensors)]

    return case(build, floats(rng, pick(rng, [1, 1, 2]), *sizes(rng, 2, *sides), *sizes(rng, 1, *channels)))


TANGLES = {tangle: 100}
