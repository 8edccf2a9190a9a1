"""The global mean and variance of the published cuts, from sums that the workers took."""

import io
import pickle
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from melmill.dataset import rows
from melmill.dataset.catalog import Catalog, Listed
from melmill.dataset.folder import Folder
from melmill.dataset.schema import Layout
from melmill.errors import Damaged
from melmill_kernels.cpu.measure import moments


def sums_of(stored: np.ndarray) -> np.ndarray:
    return moments(stored, [len(stored)])[0][0]


def live_sums(folder: Folder, layout: Layout, catalog: Catalog, live: np.ndarray) -> np.ndarray:
    """Reads a shard's superseded rows to subtract them or, if they are fewer, its live rows to add them."""
    entries, units = catalog.entries, np.array([[layout.step], [layout.step**2]])

    def of_shard(shard: Listed) -> np.ndarray:
        own, alive = entries[shard.rows], live[shard.rows]
        subtract = own["frames"][~alive].sum() < own["frames"][alive].sum()
        total = np.zeros((2, layout.dim))
        try:
            for entry in own[~alive if subtract else alive]:
                total += sums_of(rows.read_stored(folder.place, layout, rows.address_of(shard.name, entry)))
        except Damaged:
            damaged.append(shard.name)
        return shard.sums - total * units if subtract else total * units

    damaged: list[str] = []
    with ThreadPoolExecutor(16 if folder.place.remote else 1) as pool:
        used = [shard for shard in catalog.shards if live[shard.rows].any()]
        total = sum(pool.map(of_shard, used), np.zeros((2, layout.dim)))
    if damaged:
        folder.mark_damaged(folder.damaged() | set(damaged))
        raise Damaged(f"{folder.place / 'shards' / damaged[0]} is damaged: run again to recompute its cuts")
    return total


def mean_and_deviation(sums: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    mean, squares = sums / max(1, frames)
    return mean, np.sqrt(np.maximum(0, squares - mean**2))


def kaldi_form(sums: np.ndarray, frames: int) -> bytes:
    """The text matrix that compute-cmvn-stats writes."""
    first, second = (" ".join(map(repr, row)) for row in sums.tolist())
    return f" [\n  {first} {float(frames)}\n  {second} 0.0 ]\n".encode()


def from_kaldi_form(content: bytes) -> tuple[np.ndarray, int]:
    matrix = np.array(content.split()[1:-1], float).reshape(2, -1)
    return matrix[:, :-1], int(matrix[0, -1])


def lhotse_form(sums: np.ndarray, frames: int) -> bytes:
    """What `torch.save` gives for GlobalMVN. Spelled out, as importing torch adds seconds to a run."""
    mean, deviation = mean_and_deviation(sums, frames)
    # GlobalMVN divides by this, so a bin that never changes gets 1.
    vectors = {"norm_means": mean, "norm_stds": np.where(deviation > 1e-6 * np.abs(mean), deviation, 1)}

    def opcodes(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    count = b"J" + struct.pack("<i", len(mean))
    state = b"\x80\x02}("
    for name in vectors:
        storage = b"(" + opcodes("storage") + b"ctorch\nFloatStorage\n" + opcodes(name, "cpu") + count + b"tQ"
        shape = opcodes(0, (len(mean),), (1,), False) + b"ccollections\nOrderedDict\n)R"
        state += opcodes(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + shape + b"tR"
    members = {"data.pkl": state + b"u.", "byteorder": b"little", "version": b"3\n"}
    members |= {f"data/{name}": vector.astype("<f4").tobytes() for name, vector in vectors.items()}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(f"cmvn/{name}"), member)
    return content.getvalue()
