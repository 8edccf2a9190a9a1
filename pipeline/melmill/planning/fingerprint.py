"""What decides a cut's numbers, and the hashes of it. Changing a hash here recomputes every dataset."""

import json
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from melmill import cuts
from melmill.audio.programs import files_in_command
from melmill.audio.stamps import Stamp
from melmill.cuts import Cut
from melmill.dataset.schema import Header
from melmill.errors import Refused, Reject
from melmill.extractors.base import Extractor, as_json
from melmill.planning.moves import Moves
from melmill.planning.settings import ScanSettings
from melmill.secret_urls import without_secrets
from melmill.sources import IN_A_FILE, Source
from melmill.validation import flatten

LOW_64 = (1 << 64) - 1
MAX_TRACK_DEPTH = 32
# The first release hashed every option. All others count only where they differ from their defaults.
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


def identity(kind: type[Extractor], options: dict[str, Any]) -> dict[str, Any]:
    """The options that tell a definition from others, whichever release wrote them down."""
    always = ALWAYS_HASHED.get(kind.name, [])

    def telling(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for key, value in values.items():
            if isinstance(value, dict) and key in always:
                found[key] = telling(value, defaults[key])
            elif key in always or key not in defaults or value != defaults[key]:
                found[key] = value
        return found

    return telling({key: options[key] for key in options if key not in kind.unhashed}, as_json(kind()))


def definition_hash(extractor: Extractor, header: Header) -> str:
    kind = [
        identity(type(extractor), extractor.options()),
        header.encoding,
        header.step,
        extractor.row_frames,
    ]
    return xxhash.xxh3_128_hexdigest(json.dumps(kind, sort_keys=True).encode())


def differences(earlier: Header, now: Header, kind: type[Extractor]) -> list[str]:
    """In words. None if both hold the same numbers."""
    if earlier.features["type"] != now.features["type"]:
        return [f"type: {earlier.features['type']}, now {now.features['type']}"]
    defaults = dict(flatten(as_json(kind())))
    old, new = (defaults | dict(flatten(h.features)) | {"encoding": h.encoding} for h in (earlier, now))
    changed = [key for key in new | old if old.get(key) != new.get(key)]
    changed = [key for key in changed if key.partition(".")[0] not in kind.unhashed]
    return [f"{key}: {str(old.get(key))[:60]}, now {str(new.get(key))[:60]}" for key in changed]


@dataclass(slots=True)
class Ingredients:
    """All that a cut's samples depend on. Text, speaker and order are left out."""

    sources: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # whose stamps count
    span: list[Any] = field(default_factory=list)
    channels: list[Any] = field(default_factory=list)
    transforms: list[Any] = field(default_factory=list)
    # These two only order the decoding.
    first_source: Source | None = None
    start: float = 0.0  # seconds into that


class Hashes(NamedTuple):
    fingerprint_high: int
    fingerprint_low: int
    content: int
    source_trait: int
    audio_trait: int
    span_trait: int
    channel_trait: int
    transforms_trait: int
    change_mark: int
    former_content: int


class Fingerprinter:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.root = settings.reading.root
        self.moves = Moves(settings.moved_audio)
        self.rate = settings.header.sampling_rate
        self.is_seeded = settings.extractor.is_seeded
        self.salt = definition_hash(settings.extractor, settings.header) + settings.header.revision

    def ingredients(self, cut: Cut) -> Ingredients:
        found = Ingredients()
        self.add_cut(cut, found, 0)
        if self.is_seeded:
            found.transforms.append(["dither", without_secrets(str(cut["id"]))])
        return found

    def add_cut(self, cut: Cut, found: Ingredients, depth: int) -> None:
        if depth > MAX_TRACK_DEPTH:
            raise Refused(f"tracks are nested more than {MAX_TRACK_DEPTH} deep")
        if cut["type"] == "MixedCut":
            found.transforms.append(["mix", len(cut["tracks"]), self.settings.channels == "mix"])
            for track in cut["tracks"]:
                found.span.append(float(track.get("offset", 0)))
                snr = None if track.get("snr") is None else float(track["snr"])
                found.transforms.append([snr, bool(track.get("is_snr_reference")), bool(track.get("mute"))])
                self.add_cut(cuts.track_cut(track), found, depth + 1)
            self.add_transforms(cut.get("transforms"), found)
        elif cut["type"] == "PaddingCut":
            found.span.append(["silence", cuts.count_samples(cut["duration"], self.rate)])
        else:
            self.add_recorded(cut, found, depth)

    def add_recorded(self, cut: Cut, found: Ingredients, depth: int) -> None:
        recording = cut.get("recording")
        is_first = not found.sources
        if not recording:
            raise Reject("no_audio", f"its track {cut['id']} has no recording")
        for source, columns in cuts.wanted_sources(cut):
            self.add_source(source, found, depth)
            found.channels.append([columns, len(source["channels"])])
        start = float(cut["start"])
        duration = float(cut["duration"])
        if start < 0 or duration < 0:
            raise Reject(
                "invalid_cut", f"its start ({start} s) and duration ({duration} s) must not be negative"
            )
        if start > recording["duration"]:
            raise Reject("past_end", f"it starts at {start} s, in a recording of {recording['duration']} s")
        if recording.get("video") or any("video" in source for source in recording["sources"]):
            found.transforms.append("video")
        found.span.append(self.span_in_samples(start, duration))
        if transforms := recording.get("transforms"):
            # Lhotse rounds the times anew for each transform, and reads a nearly whole recording to its end.
            found.transforms.append([start, duration, abs(duration - recording["duration"]) <= 1e-3])
            self.add_transforms(transforms, found)
            for transform in transforms:
                start *= transform["kwargs"]["factor"] if transform["name"] in ("Speed", "Tempo") else 1
        if is_first:
            found.start = start

    def span_in_samples(self, start: float, duration: float) -> list[int]:
        return [cuts.count_samples(start, self.rate), cuts.count_samples(duration, self.rate)]

    def add_transforms(self, transforms: list[dict[str, Any]] | None, found: Ingredients) -> None:
        for transform in transforms or ():
            if transform["name"] not in cuts.STREAMABLE:
                transform = json.loads(json.dumps(transform))
                for recording in cuts.recordings_in(transform):
                    for source in recording["sources"]:
                        self.add_source(source, found, 0)
                        source["source"] = source["type"] = ""
            found.transforms.append(json.dumps(transform, sort_keys=True))
            if transform["name"] not in ("Speed", "Volume"):
                found.transforms.append(self.settings.resampler)

    def add_source(self, listed: dict[str, Any], found: Ingredients, depth: int) -> None:
        source = Source.parse(listed).under(self.root)
        if source.kind in IN_A_FILE:
            found.files.append(path := source.target)
            if path.startswith("/") and ("/." in path or "//" in path):
                path = os.path.normpath(path)
            tag = {"file": "", "range": "/tar:", "cell": "/cell:"}[source.kind]
            found.sources.append(without_secrets(path) + tag + ":".join(source.details))
        elif source.kind == "command":
            if not self.settings.reading.allow_commands:
                raise Refused("its audio comes from a shell command: pass --allow-commands if you trust it")
            found.files += files_in_command(source.target, self.root)
            found.sources.append(f"command {without_secrets(source.target)}")
        elif source.kind == "bytes":
            found.sources.append(f"memory {xxhash.xxh3_128_hexdigest(source.target.encode())}")
        elif source.kind == "cut":
            found.transforms.append(["cut", *source.details])
            self.add_cut(cuts.cut_in_link(source), found, depth + 1)
        else:
            raise Reject("invalid_cut", "its recording is a link to a custom field of another cut")
        found.first_source = found.first_source or source

    def hasher(self, found: Ingredients, stamps: list[Stamp]) -> "Hasher":
        return Hasher(found, stamps, self.salt, self.moves)


class Hasher:
    """For cuts whose ingredients are the same, but for their spans."""

    def __init__(self, found: Ingredients, stamps: list[Stamp], salt: str, moves: Moves) -> None:
        sources = ascii(found.sources).encode()
        audio = ascii([(stamp.size, stamp.modified) for stamp in stamps]).encode()
        sizes = ascii([stamp.size for stamp in stamps]).encode()
        channels = ascii(found.channels).encode()
        transforms = ascii(found.transforms).encode()
        self.source_trait = xxhash.xxh32_intdigest(sources)
        self.audio_trait = xxhash.xxh32_intdigest(audio)
        self.channel_trait = xxhash.xxh32_intdigest(channels)
        self.transforms_trait = xxhash.xxh32_intdigest(transforms)
        self.change_mark = xxhash.xxh3_64_intdigest(ascii([stamp.changed for stamp in stamps]).encode()) or 1
        # Each long hash is of its own head, the span and the tail.
        self.whole_head = sources + audio + sizes
        self.content_head = sources + sizes
        self.former_head = (
            ascii(list(map(moves.back, found.sources))).encode() + sizes if moves.to_old else b""
        )
        self.tail = channels + transforms + salt.encode()

    def __call__(self, span: list[Any]) -> Hashes:
        span_text = ascii(span).encode()
        rest = span_text + self.tail
        whole = xxhash.xxh3_128_intdigest(self.whole_head + rest)
        content = xxhash.xxh3_64_intdigest(self.content_head + rest)
        return Hashes(
            fingerprint_high=whole >> 64,
            fingerprint_low=whole & LOW_64,
            content=content,
            source_trait=self.source_trait,
            audio_trait=self.audio_trait,
            span_trait=xxhash.xxh32_intdigest(span_text),
            channel_trait=self.channel_trait,
            transforms_trait=self.transforms_trait,
            change_mark=self.change_mark,
            former_content=xxhash.xxh3_64_intdigest(self.former_head + rest) if self.former_head else content,
        )


def source_trait(path: str) -> int:
    """Of a cut that is made from just this file."""
    return xxhash.xxh32_intdigest(ascii([without_secrets(path)]).encode())
