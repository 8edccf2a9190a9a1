"""Translates Kaldi's `fbank.conf` and `mfcc.conf`, with Kaldi's own defaults, into our options."""

from typing import Any

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import convert, plain, unknown

KINDS = ("fbank", "mfcc", "spectrogram")
FRAME = "dither remove_dc_offset window_type blackman_coeff round_to_power_of_two snip_edges"
MEL = "low_freq high_freq vtln_low vtln_high vtln_warp debug_mel"
OTHERS = "use_energy energy_floor raw_energy htk_compat use_log_fbank use_power num_ceps cepstral_lifter"
NAMES = {
    **{name: f"frame_opts.{name}" for name in FRAME.split()},
    **{name: f"mel_opts.{name}" for name in MEL.split()},
    **{name: name for name in f"{OTHERS} subtract_mean".split()},
    "sample_frequency": "frame_opts.sampling_rate",
    "frame_length": "frame_opts.frame_length_ms",
    "frame_shift": "frame_opts.frame_shift_ms",
    "preemphasis_coefficient": "frame_opts.preemph_coeff",
    "num_mel_bins": "mel_opts.num_bins",
}
CHANGE_NO_NUMBER = ("allow_downsample", "allow_upsample", "max_feature_vectors", "verbose", "print_args")
FLAGS_INSTEAD = {"channel": "--channels", "min_duration": "--min-duration"}
TRUTHS = {"t": "true", "f": "false"}


def is_kaldi_config(place: StoragePath, text: str) -> bool:
    first = next((line for _, line in meaningful_lines(text)), "")
    return place.name.lower().endswith((".conf", ".config")) and not first or first[:2] == "--" != first[1:3]


def meaningful_lines(text: str) -> list[tuple[int, str]]:
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def translated(place: StoragePath, text: str, kind: str | None) -> dict[str, Any]:
    """Returns our options for a Kaldi config. `kind` is the type that the user has given, if any."""
    named = [kind] if kind else [one for one in KINDS if one in place.name.lower()]
    if len(named) != 1 or named[0] not in KINDS:
        raise Refused("its name does not tell what it is for: pass --set type=fbank or --set type=mfcc")
    options: dict[str, Any] = {"type": named[0], "sample_scale": 32768, "energy_floor": 0}
    options |= {"frame_opts.dither": 1, "frame_opts.snip_edges": True, "frame_opts.center_as_kaldi": True}
    if named[0] != "spectrogram":
        options |= {"mel_opts.num_bins": 23, "mel_opts.high_freq": 0, "use_energy": named[0] == "mfcc"}
    for number, line in meaningful_lines(text):
        try:
            options |= option_in(line)
        except Refused as error:
            raise Refused(f"line {number}: {error}") from None
    return options


def option_in(line: str) -> dict[str, Any]:
    if not line.startswith("--"):
        raise Refused("expected --option=value")
    flag, has_value, value = (part.strip() for part in line.partition("="))
    name = plain(flag[2:])
    if name in FLAGS_INSTEAD and convert(value, float, flag) != (-1 if name == "channel" else 0):
        raise Refused(f"in place of {flag}, pass {FLAGS_INSTEAD[name]} to melmill")
    if name in FLAGS_INSTEAD or name in CHANGE_NO_NUMBER:
        return {}
    if name not in NAMES:
        raise unknown("option", flag, [f"--{known.replace('_', '-')}" for known in NAMES])
    return {NAMES[name]: TRUTHS.get(value.lower(), value) if has_value else True}
