"""Opens a GPU for an extractor, and tells apart the ways in which a device fails."""

import re
import sys
from typing import TYPE_CHECKING

from melmill.common.errors import causes

if TYPE_CHECKING:
    from melmill_kernels.cuda.card import Card

# Only torch's own allocator raises OutOfMemoryError. The CUDA runtime raises AcceleratorError, and cuBLAS,
# cuDNN, cuFFT and the driver give a plain RuntimeError. So the message has to tell.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OUT_OF_MEMORY|can't allocate memory|ALLOC(ATION)?_FAILED|cudaErrorMemoryAllocation"
    # cuDNN says this if no algorithm has room for its workspace.
    r"|unable to find an engine|Unable to find a valid cuDNN algorithm"
)
CUDA_ERROR = re.compile(r"CUDA (driver )?error|CUDA_ERROR_|CUBLAS_STATUS_|CUDNN_STATUS_|cuFFT error")


def open_card(memory_share: float) -> "Card":
    """Returns this process's GPU, limited to a share of its memory and set to full float32 precision."""
    import torch

    from melmill_kernels.cuda.card import Card

    # TF32 would round the inputs of convolutions and matrix products to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    card = Card("cuda")
    card.limit_memory(memory_share)
    return card


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError)
        or type(cause).__name__ == "OutOfMemoryError"
        or (isinstance(cause, RuntimeError) and OUT_OF_MEMORY.search(str(cause)))
        for cause in causes(error)
    )


def is_cuda_error(error: BaseException) -> bool:
    """Returns whether it is a CUDA error other than a lack of memory."""
    return not is_out_of_memory(error) and any(
        type(cause).__name__ == "AcceleratorError" or CUDA_ERROR.search(str(cause)) for cause in causes(error)
    )


def release_cached_memory() -> None:
    """Gives the card the blocks that torch keeps for later. cuBLAS and cuDNN cannot allocate from those."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
