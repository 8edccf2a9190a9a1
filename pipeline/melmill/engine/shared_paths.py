"""Catches local paths that the driver sees and a worker does not."""

import os
from collections.abc import Iterable, Mapping

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.engine.pools import PoolExecutor

ADVICE = "Use storage that every node mounts at the same path, or an object store."


class SharedPathCheck:
    """Files and folders, with their sizes as the driver sees them."""

    def __init__(self, paths: Iterable[str | StoragePath]) -> None:
        local = [path for path in map(str, paths) if path.startswith("/")]
        self.sizes = {path: size for path in local if (size := size_of(path)) is not None}
        self.is_passed = False

    def unseen(self) -> list[str]:
        return [path for path, size in self.sizes.items() if size_of(path) != size]

    def require(self) -> None:
        """Runs the check in a worker, whose node may have joined after the others were asked."""
        if not self.is_passed:
            refuse_unseen({os.uname().nodename: self.unseen()})
        self.is_passed = True


def require_shared(executor: PoolExecutor, check: SharedPathCheck) -> None:
    if check.sizes:
        refuse_unseen(executor.on_other_nodes(check.unseen))


def refuse_unseen(unseen_by_node: Mapping[str, list[str]]) -> None:
    for node, unseen in unseen_by_node.items():
        if unseen:
            raise Refused(f"node {node} cannot see {unseen[0]} as the driver does. {ADVICE}")


def size_of(path: str) -> int | None:
    if os.path.isdir(path):
        return 0
    return os.path.getsize(path) if os.path.isfile(path) else None
