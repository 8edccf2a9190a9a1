"""The CUDA kernel and its launcher."""
