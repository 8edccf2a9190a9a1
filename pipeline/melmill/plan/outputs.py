"""An *output* is one thing that a dataset stores for every cut. Its definition decides the numbers."""

import json
from dataclasses import dataclass, replace
from typing import Any

import xxhash

from melmill.common.storage import StoragePath
from melmill.common.validation import flatten
from melmill.dataset.header import Header
from melmill.dataset.schema import PCM, STEP_TYPES
from melmill.extractors.base import Extractor, as_json

# These options are always hashed. Any other option is hashed only if it differs from its default.
KALDI_OPTIONS = """
    frame_opts sampling_rate frame_shift frame_length dither preemph_coeff remove_dc_offset window_type
    round_to_power_of_two blackman_coeff snip_edges mel_opts num_bins low_freq high_freq vtln_low vtln_high
    htk_mode debug_mel use_energy energy_floor raw_energy htk_compat
"""
ALWAYS_HASHED = {
    "fbank": f"{KALDI_OPTIONS} use_log_fbank use_power".split(),
    "mfcc": f"{KALDI_OPTIONS} num_ceps cepstral_lifter".split(),
    "whisper": ["num_bins", "pad_to_30s"],
    "mel": ["sampling_rate", "fft_size", "fft_step", "num_bins", "low_freq", "high_freq", "filters"],
}


@dataclass(frozen=True)
class Output:
    extractor: Extractor
    header: Header
    place: StoragePath  # This folder has the output's shards and index.

    @staticmethod
    def of(
        extractor: Extractor, place: StoragePath, field: str | None, encoding: str | None = None
    ) -> "Output":
        """`encoding` is the user's choice, if there is one."""
        frames = extractor.frame_format
        if encoding and frames.encoding == PCM:
            encoding = PCM if encoding == "compact" else f"{PCM}-{encoding}"
        encoding = encoding or frames.encoding
        header = Header(
            features=extractor.options(),
            encoding=encoding,
            step=frames.step if encoding in STEP_TYPES else 1.0,
            num_features=frames.width,
            sampling_rate=frames.sampling_rate,
            frame_shift=frames.frame_shift,
            lhotse_type=frames.lhotse_type,
            padding=frames.padding,
            field=field,
            labels=frames.labels,
        )
        return Output(extractor, header, place)

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def definition_hash(self) -> str:
        """A hash of the extractor's options and the encoding. Every fingerprint includes it."""
        options = hashed_options(type(self.extractor), self.extractor.options())
        definition = [options, self.header.encoding, self.header.step, self.extractor.row_frames]
        return xxhash.xxh3_128_hexdigest(json.dumps(definition, sort_keys=True).encode())

    def with_revision(self, revision: str) -> "Output":
        return replace(self, header=replace(self.header, revision=revision))

    def differences(self, earlier: Header) -> list[str]:
        """Describes each option in which an earlier header has another definition than this output."""
        now = self.header
        if earlier.features["type"] != now.features["type"]:
            return [f"type: {earlier.features['type']}, now {now.features['type']}"]
        kind = type(self.extractor)
        defaults = dict(flatten(as_json(kind())))
        old, new = (defaults | dict(flatten(h.features)) | {"encoding": h.encoding} for h in (earlier, now))
        changed = [key for key in new | old if old.get(key) != new.get(key)]
        changed = [key for key in changed if key.partition(".")[0] not in kind.unhashed]
        return [f"{key}: {str(old.get(key))[:60]}, now {str(new.get(key))[:60]}" for key in changed]


def hashed_options(kind: type[Extractor], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that count. An option that a later release adds leaves old hashes as they are."""
    always = ALWAYS_HASHED.get(kind.name, [])

    def counting(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for key, value in values.items():
            if isinstance(value, dict) and key in always:
                found[key] = counting(value, defaults[key])
            elif key in always or key not in defaults or value != defaults[key]:
                found[key] = value
        return found

    return counting({key: options[key] for key in options if key not in kind.unhashed}, as_json(kind()))
