"""The global mean and variance of the published cuts, from sums that the workers took."""

import io
import pickle
import struct
import zipfile

import numpy as np

from melmill_kernels.cpu.measure import moments


def sums_of(stored: np.ndarray) -> np.ndarray:
    """Returns the sum of each column and the sum of its squares, as `[2, dim]`."""
    return moments(stored, [len(stored)]).sums[0]


def mean_and_deviation(sums: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    mean, squares = sums / max(1, frames)
    return mean, np.sqrt(np.maximum(0, squares - mean**2))


def kaldi_form(sums: np.ndarray, frames: int) -> bytes:
    """Returns the text matrix that Kaldi's compute-cmvn-stats writes."""
    first, second = (" ".join(map(repr, row)) for row in sums.tolist())
    return f" [\n  {first} {float(frames)}\n  {second} 0.0 ]\n".encode()


def from_kaldi_form(content: bytes) -> tuple[np.ndarray, int]:
    matrix = np.array(content.split()[1:-1], float).reshape(2, -1)
    return matrix[:, :-1], int(matrix[0, -1])


def lhotse_form(sums: np.ndarray, frames: int) -> bytes:
    """Returns what `torch.save` writes for Lhotse's GlobalMVN. Importing torch would add seconds to a run."""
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
