"""The native CPU code: the mel kernel, and the decoders and sums on either side of it."""
