"""A pass that folds a multiplication into the Snake before it."""

from dataclasses import replace

from armconv.graph import Node, Tensor
from armconv.layers import Binary, Builder
from armconv.passes import Pass, Skip, rewrite
from armconv.passes.matching import scalar_operand
from armconv_snake.layer import Snake


@rewrite(Binary, producer=Snake)
def fold_gain_into_snake(g: Builder, node: Node, snake: Node) -> Tensor | Skip:
    if node.layer != Binary("mul") or not (match := scalar_operand(node)):
        return Skip("this is no multiplication by one number")
    layer, (_, factor) = snake.layer_as(Snake), match
    return g.add(replace(layer, gain=layer.gain * factor), *snake.inputs)


FUSE_SNAKES = Pass("snake", [fold_gain_into_snake])
