"""The rules by which a wanted row may take a stored row. `matching.match` applies them.

The hashes of 32 bits only bring rows together. A row is reused on the evidence of its fingerprint, its keys
or its samples.
"""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import column
from melmill.plan.rows import FINGERPRINT, KEYS, MANIFEST_HASHES

Choice = Callable[[pa.Table], np.ndarray]  # A choice says for each row of a table whether to take it.


def any_row(rows: pa.Table) -> np.ndarray:
    return np.ones(len(rows), bool)


def has_a_hash(rows: pa.Table) -> np.ndarray:
    return column(rows, "audio_hash") != 0


def lacks_change_mark(rows: pa.Table) -> np.ndarray:
    return column(rows, "change_mark") == 0


class Rule(NamedTuple):
    same: tuple[str, ...]
    among: Choice = any_row  # The rule is only for these stored rows.


UNCHANGED = Rule((*FINGERPRINT, "change_mark"))


class ChangeMarks(Enum):
    """The rules for a row that is reused as it is. They differ in whether a file's change time counts."""

    MUST_MATCH = (UNCHANGED,)
    # A dry run reads no audio, so it expects a row without a change mark to be right.
    MAY_BE_ABSENT = (UNCHANGED, Rule(FINGERPRINT, lacks_change_mark))
    IGNORED = (UNCHANGED, Rule(FINGERPRINT))  # `verify` compares the rows with their audio in any case.


# The audio is not looked at.
SAME_SOURCE = (Rule((*MANIFEST_HASHES, *KEYS)),)
# The user says that the audio has moved, and it has its former size.
SAME_CONTENT = (Rule(("content",)),)
SAME_CONTENT_AND_ID = (Rule(("content", "id_hash")),)

# The rows that the remaining rules give are only candidates, until a worker has compared their samples.
TOUCHED = (
    Rule((*MANIFEST_HASHES, *FINGERPRINT)),  # Only the file's change time differs.
    Rule((*MANIFEST_HASHES, *KEYS)),
)
ELSEWHERE = (Rule(("id_hash", "processing_key"), has_a_hash),)
# Dither is seeded from the id, which therefore counts among the transforms. Where the id ends in the cut's
# position, an edit elsewhere in the manifest changes it, and the row may stay with its earlier seed.
RENUMBERED = (Rule(("paths_hash", "span_hash", "channels_hash"), has_a_hash),)
