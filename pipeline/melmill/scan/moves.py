"""`--moved-audio`: where a file is now, and where it was when its features were stored."""

from collections.abc import Sequence

from melmill.common.storage import StoragePath


class Moves:
    def __init__(self, moves: Sequence[str]) -> None:
        pairs = [
            [StoragePath.of(side.strip()).url.rstrip("/") for side in move.split("=", 1)] for move in moves
        ]
        self.to_new = {new: new for _, new in pairs} | {pair[0]: pair[1] for pair in pairs}
        self.to_old = {new: old for old, new in pairs}

    def forward(self, path: str) -> str:
        return swap_prefix(path, self.to_new)

    def back(self, path: str) -> str:
        return swap_prefix(path, self.to_old)


def swap_prefix(path: str, prefixes: dict[str, str]) -> str:
    """Replaces the longest matching prefix of a path. A prefix matches only whole names."""
    found = [prefix for prefix in prefixes if f"{path}/".startswith(f"{prefix}/")]
    return prefixes[longest := max(found, key=len)] + path[len(longest) :] if found else path
