"""Divides groups of cuts, such as speakers, among splits.

A group that has had a split keeps it. New groups that share a cut or some audio stay together, as a
*cluster*, and the clusters fill the splits in the order of a hash. A cut that would still join two splits is
dropped.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.errors import Refused
from melmill.common.tables import column, combine_hashes, look_up
from melmill.common.words import counted
from melmill.dataset.schema import SPLIT, TRAIN
from melmill.steps.base import Decision

# The memory has the hash of each group, and of each cut's audio, that has ever had a split.
MEMORY = pa.schema({"hash": pa.uint64(), SPLIT: pa.string()})
FREE = -1  # Splits go by their numbers here. Number 0 is for training, and this one for no split yet.
# Audio that comes more often than this, such as a jingle or digital silence, would tie everything together.
MOST_LINKED_COPIES = 4
FULL_ENOUGH = 0.9  # A split with this share of its size takes no new groups, so that it stays comparable.


class Size(NamedTuple):
    seconds: float
    share: float


class Corpus(NamedTuple):
    """The cuts that may be held out, and their groups. A cut with two speakers is a member of two groups."""

    seconds: np.ndarray
    audio: np.ndarray  # A cut's hash is 0 if it is not known.
    group_hashes: np.ndarray
    member_cuts: np.ndarray  # These two have the indices of the cut and of the group of each membership.
    member_groups: np.ndarray

    @staticmethod
    def of(cuts: pa.Table) -> "Corpus":
        lists = cuts["groups"].combine_chunks()
        hashes, groups = np.unique(lists.flatten().to_numpy(), return_inverse=True)
        owners = pc.list_parent_indices(lists).to_numpy()
        return Corpus(column(cuts, "duration"), column(cuts, "audio_hash"), hashes, owners, groups)

    def highest_in_cuts(self, of_groups: np.ndarray) -> np.ndarray:
        """Takes a number for each group, and returns the highest among each cut's groups."""
        highest = np.full(len(self.seconds), np.iinfo(np.int64).min)
        np.maximum.at(highest, self.member_cuts, of_groups[self.member_groups])
        return highest


def choose_splits(cuts: pa.Table, memory: pa.Table | None, sizes: dict[str, Size]) -> Decision:
    """Takes each cut's `groups`, `duration` and `audio_hash`, and the `given_split` that the corpus has."""
    memory = MEMORY.empty_table() if memory is None else memory
    earlier = [*cuts["given_split"].drop_null().unique().to_pylist(), *memory[SPLIT].unique().to_pylist()]
    names = list(dict.fromkeys([TRAIN, *sizes, *earlier]))
    splits = numbers_of(cuts["given_split"], names)
    is_given = splits != FREE
    corpus = Corpus.of(cuts.filter(~is_given))
    remembered = look_up(corpus.group_hashes, column(memory, "hash"))
    earlier_splits = np.append(numbers_of(memory[SPLIT], names), FREE)
    of_audio = earlier_splits[look_up(corpus.audio, column(memory, "hash"))]
    of_groups = with_renamed_groups(corpus, earlier_splits[remembered], of_audio)

    durations = column(cuts, "duration")
    splits[~is_given] = corpus.highest_in_cuts(of_groups)
    present = np.bincount(splits[splits != FREE], durations[splits != FREE], len(names))
    targets = {names.index(name): size.seconds + size.share * durations.sum() for name, size in sizes.items()}
    needs = {at: target - present[at] for at, target in targets.items() if present[at] < FULL_ENOUGH * target}
    of_groups = with_new_groups(corpus, of_groups, needs, present)

    splits[~is_given] = corpus.highest_in_cuts(of_groups)
    messages = np.full(len(cuts), None, object)
    is_divided = -corpus.highest_in_cuts(-of_groups) != splits[~is_given]
    messages[np.flatnonzero(~is_given)[is_divided]] = "it belongs to groups in two splits"
    audio = column(cuts, "audio_hash") * ~messages.astype(bool)
    remembered_audio = look_up(audio, column(memory, "hash"))
    of_audio = splits_of_audio(audio, splits, is_given, earlier_splits[remembered_audio])
    for row in np.flatnonzero((audio != 0) & (splits != of_audio)).tolist():
        messages[row] = f"its audio belongs to the split {names[of_audio[row]]}"
    for name in (name for at, name in enumerate(names[: 1 + len(sizes)]) if len(cuts) and at not in splits):
        raise Refused(f"the cuts make {counted(len(of_groups), 'group')}, and none is left for {name}")

    is_new_audio = (audio != 0) & (remembered_audio < 0)
    hashes = np.append(corpus.group_hashes[remembered < 0], audio[is_new_audio])
    new_splits = np.append(of_groups[remembered < 0], of_audio[is_new_audio])
    new = pa.table([hashes, pa.array(names).take(new_splits)], MEMORY)
    values = pa.table({SPLIT: pa.array(names).take(splits), "message": pa.array(messages, pa.string())})
    return Decision(values, pa.concat_tables([memory, new]))


def numbers_of(splits: pa.ChunkedArray, names: list[str]) -> np.ndarray:
    return pc.index_in(splits, pa.array(names)).fill_null(FREE).to_numpy().astype(np.int64)


def with_renamed_groups(corpus: Corpus, of_groups: np.ndarray, of_audio: np.ndarray) -> np.ndarray:
    """Gives a new group the split that all of its audio has had, if no known group still has that audio."""
    is_taken = np.isin(corpus.audio, corpus.audio[corpus.highest_in_cuts(of_groups) != FREE])
    inherited = np.where(is_taken, FREE, of_audio)[corpus.member_cuts]
    lowest, highest = np.full(len(of_groups), np.iinfo(np.int64).max), np.full(len(of_groups), FREE)
    np.minimum.at(lowest, corpus.member_groups, inherited)
    np.maximum.at(highest, corpus.member_groups, inherited)
    return np.where((of_groups == FREE) & (lowest == highest), highest, of_groups)


def with_new_groups(
    corpus: Corpus, of_groups: np.ndarray, needs: dict[int, float], present: np.ndarray
) -> np.ndarray:
    """Returns a split for every group. Each split `needs` some seconds, and has those that are `present`."""
    is_new = of_groups == FREE
    clusters = clusters_of(corpus, is_new)
    count = clusters.max(initial=-1) + 1
    own_cluster = corpus.highest_in_cuts(np.where(is_new, clusters, FREE))
    tied_to = corpus.highest_in_cuts(of_groups)[own_cluster != FREE]
    cut_seconds, own_cluster = corpus.seconds[own_cluster != FREE], own_cluster[own_cluster != FREE]
    seconds = np.bincount(own_cluster, cut_seconds, count)
    # A cluster that shares cuts with a known group goes into training, unless it has only such cuts.
    splits = np.full(count, FREE)
    np.maximum.at(splits, own_cluster, tied_to)
    has_own_cuts = np.bincount(own_cluster, tied_to == FREE, count) > 0
    splits[has_own_cuts & (splits != FREE)] = 0

    keys = np.zeros(count, np.uint64)
    np.maximum.at(keys, clusters, corpus.group_hashes)
    order = np.argsort(combine_hashes(keys, keys))
    waiting = order[((splits == FREE) & has_own_cuts)[order]]
    empty = [at for at in (0, *needs) if not present[at]]
    for split, need in needs.items():
        to_spare = sum(other == 0 or other > split for other in empty)  # Each of those needs a cluster too.
        taken = filling(seconds[waiting], need, len(waiting) - to_spare, is_required=split in empty)
        splits[waiting[taken]] = split
        waiting = np.delete(waiting, taken)
    return np.where(is_new, np.maximum(splits, 0)[clusters], of_groups)


def clusters_of(corpus: Corpus, is_new: np.ndarray) -> np.ndarray:
    """Returns the number of each group's cluster. Only new groups are joined."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(is_new)
    anchors = corpus.highest_in_cuts(np.where(is_new, np.arange(count), FREE))  # One new group of each cut.
    _, firsts, audio, copies = np.unique(
        corpus.audio, return_index=True, return_inverse=True, return_counts=True
    )
    is_linked = (corpus.audio != 0) & (copies[audio] <= MOST_LINKED_COPIES)
    left = np.append(anchors[corpus.member_cuts], anchors[is_linked])
    right = np.append(corpus.member_groups, anchors[firsts[audio]][is_linked])
    is_edge = (left != FREE) & (right != FREE) & is_new[right]
    edges = coo_array((np.ones(is_edge.sum(), bool), (left[is_edge], right[is_edge])), (count, count))
    return connected_components(edges, directed=False)[1].astype(np.int64)


def filling(seconds: np.ndarray, need: float, most: int, is_required: bool) -> list[int]:
    """Returns the indices of the first clusters that fit, and of one more if that comes closer
    to the need.
    """
    taken: list[int] = []
    for at, own in enumerate(seconds.tolist()):
        if own <= need + 1e-6 and len(taken) < most:
            taken.append(at)
            need -= own
    rest = np.delete(np.arange(len(seconds)), taken)
    if len(taken) < most and len(rest) and (seconds[rest].min() < 2 * need or (is_required and not taken)):
        taken.append(int(rest[seconds[rest].argmin()]))
    return taken


def splits_of_audio(
    audio: np.ndarray, splits: np.ndarray, is_given: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """Returns the one split that each cut's audio may be in.

    That is the split in which the corpus holds the audio out, or else the `earlier` one, or else its first
    cut's.
    """
    order = np.argsort(~is_given, kind="stable")
    _, firsts, inverse = np.unique(audio[order], return_index=True, return_inverse=True)
    first = np.empty_like(order)
    first[order] = order[firsts[inverse]]
    return np.where(is_given[first] | (earlier == FREE), splits[first], earlier)
