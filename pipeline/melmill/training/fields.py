"""Loads the fields that a cut has of its own, as opposed to those that its dataset stores."""

from typing import Any

from melmill.common import cuts


def load_fields(encoded: bytes | None) -> dict[str, Any]:
    """Parses one value of the column `fields`.

    A custom array is loaded, as `cut.load_NAME()` would load it.
    """
    if encoded is None:
        return {}
    start, duration, fields = cuts.loads(encoded)
    return {
        name: load_array(value, start, duration) if is_array(value) else value
        for name, value in fields.items()
    }


def is_array(value: Any) -> bool:
    return isinstance(value, dict) and ("temporal_dim" in value or value.keys() >= {"storage_type", "shape"})


def load_array(manifest: dict[str, Any], start: float, duration: float) -> Any:
    from lhotse.array import Array, TemporalArray

    import melmill.lhotse  # noqa: F401

    if "array" in manifest:
        return TemporalArray.from_dict(manifest).load(start, duration)
    return Array.from_dict(manifest).load()
