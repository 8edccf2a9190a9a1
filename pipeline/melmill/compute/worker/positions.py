"""A unit may have rows of several outputs. Its column `cut` holds the output's number above the position."""

OUTPUT_SHIFT = 56  # This leaves room for 127 outputs in a signed number.


def output_of(cut: int) -> int:
    return cut >> OUTPUT_SHIFT


def position_of(cut: int) -> int:
    return cut & ((1 << OUTPUT_SHIFT) - 1)
