"""Catches local paths that the driver sees and a worker does not."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from melmill.errors import Refused
from melmill.storage import Place

if TYPE_CHECKING:
    from melmill.dataflow.cluster import Cluster

ADVICE = "Use storage that every node mounts at the same path, or an object store."


class Landmarks:
    """Files, with their sizes as the driver sees them."""

    def __init__(self, paths: Iterable[str | Place]) -> None:
        self.sizes = {
            path: size for path in map(str, paths) if path.startswith("/") and (size := size_of(path))
        }
        self.seen = False

    def unseen(self) -> list[str]:
        return [path for path, size in self.sizes.items() if size_of(path) != size]

    def require(self) -> None:
        """For a worker, whose node may have joined after `check`."""
        if not self.seen and (unseen := self.unseen()):
            raise Refused(f"node {os.uname().nodename} cannot see {unseen[0]} as the driver does. {ADVICE}")
        self.seen = True

    def check(self, cluster: "Cluster") -> None:
        if self.sizes and not cluster.is_embedded:
            for node, unseen in cluster.on_each_node(self.unseen).items():
                if unseen:
                    raise Refused(f"node {node} cannot see {unseen[0]} as the driver does. {ADVICE}")


def size_of(path: str) -> int:
    """Plus one, so that an empty file differs from none."""
    return 1 + os.path.getsize(path) if os.path.isfile(path) else 0
