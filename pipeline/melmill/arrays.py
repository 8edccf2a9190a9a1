"""Where a published cut's custom arrays lie, when none of Lhotse's storage types can say it.

Their `storage_type` is `melmill_array`, and `melmill.lhotse` reads them. `storage_key` is one of:

    range/READER/OFFSET/SIZE  bytes of the file `storage_path`, for one of Lhotse's `memory_` readers
    bytes/READER/BASE64       such bytes that a manifest held in memory
    field/NAME/JSON           a custom array of another cut
"""

from urllib.parse import quote

from melmill.sources import Source

STORAGE_TYPE = "melmill_array"


def stored_as(key: str, path: str = "") -> dict[str, str]:
    return {"storage_type": STORAGE_TYPE, "storage_path": path, "storage_key": key}


def array_in_range(source: Source, reader: str) -> dict[str, str]:
    return stored_as("/".join(["range", reader, *source.details]), source.target)


def array_in_bytes(encoded: str, reader: str) -> dict[str, str]:
    return stored_as(f"bytes/{reader}/{encoded}")


def array_of_cut(name: str, cut: str) -> dict[str, str]:
    return stored_as(f"field/{quote(name, safe='')}/{cut}")
