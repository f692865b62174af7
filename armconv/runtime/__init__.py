"""Running graphs: backends, the partition of a graph among them, and the network that users hold."""

from armconv.runtime.lowering import deploy
from armconv.runtime.network import Network, TensorInfo

__all__ = ["Network", "TensorInfo", "deploy"]
