"""What decides a cut's numbers, and the hashes of it. Changing a hash here recomputes every dataset."""

import json
import os
import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from melmill.errors import Refused, Reject
from melmill.job import Job
from melmill.planning import cuts
from melmill.planning.cuts import Cut
from melmill.planning.moves import Moves
from melmill.planning.stamps import Stamp

LOW_64 = (1 << 64) - 1
MAX_TRACK_DEPTH = 32


@dataclass(slots=True)
class Recipe:
    """All that a cut's samples depend on. Text, speaker and order are left out."""

    sources: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # whose stamps count
    span: list[Any] = field(default_factory=list)
    channels: list[Any] = field(default_factory=list)
    transforms: list[Any] = field(default_factory=list)
    start: float = 0.0  # seconds into the first source, for decoding in order


class Hashes(NamedTuple):
    fingerprint: tuple[int, int]
    origin: tuple[int, tuple[int, ...]]  # see schema.ORIGIN
    former: int  # the content hash under the paths that the audio was moved from


class Fingerprinter:
    def __init__(self, job: Job, moves: Moves) -> None:
        self.job, self.moves, self.rate = job, moves, job.spec.sampling_rate
        header = job.header
        kind = json.dumps([header.features, header.encoding, header.step, job.row_frames], sort_keys=True)
        self.salt = xxhash.xxh3_128_hexdigest(kind.encode())

    def recipe(self, cut: Cut) -> Recipe:
        recipe = Recipe()
        self.add_cut(cut, recipe, 0)
        if self.job.spec.dither:
            recipe.transforms.append(["dither", str(cut["id"])])
        return recipe

    def add_cut(self, cut: Cut, recipe: Recipe, depth: int) -> None:
        if cut["type"] == "MixedCut":
            if depth > MAX_TRACK_DEPTH:
                raise Refused(f"tracks are nested more than {MAX_TRACK_DEPTH} deep")
            recipe.transforms.append(["mix", len(cut["tracks"]), self.job.options.channels == "mix"])
            for track in cut["tracks"]:
                recipe.span.append(float(track.get("offset", 0)))
                snr = None if track.get("snr") is None else float(track["snr"])
                recipe.transforms.append([snr, bool(track.get("is_snr_reference")), bool(track.get("mute"))])
                self.add_cut(cuts.track_cut(track), recipe, depth + 1)
            self.add_transforms(cut.get("transforms"), recipe)
        elif cut["type"] == "PaddingCut":
            recipe.span.append(["silence", cuts.count_samples(cut["duration"], self.rate)])
        else:
            self.add_recorded(cut, recipe)

    def add_recorded(self, cut: Cut, recipe: Recipe) -> None:
        recording, first = cut.get("recording"), not recipe.sources
        if not recording:
            raise Reject("no_audio", f"its track {cut['id']} has no recording")
        for source, columns in cuts.wanted_sources(cut):
            self.add_source(source, recipe)
            recipe.channels.append([columns, len(source["channels"])])
        start, duration = float(cut["start"]), float(cut["duration"])
        if start < 0 or duration < 0:
            raise Reject(
                "invalid_cut", f"its start ({start} s) and duration ({duration} s) must not be negative"
            )
        if start > recording["duration"]:
            raise Reject("past_end", f"it starts at {start} s, in a recording of {recording['duration']} s")
        if recording.get("video") or any("video" in source for source in recording["sources"]):
            recipe.transforms.append("video")
        recipe.span.append([cuts.count_samples(start, self.rate), cuts.count_samples(duration, self.rate)])
        if transforms := recording.get("transforms"):
            # Lhotse rounds the times anew for each transform, and reads a nearly whole recording to its end.
            recipe.transforms.append([start, duration, abs(duration - recording["duration"]) <= 1e-3])
            self.add_transforms(transforms, recipe)
            for transform in transforms:
                start *= transform["kwargs"]["factor"] if transform["name"] in ("Speed", "Tempo") else 1
        if first:
            recipe.start = start

    def add_transforms(self, transforms: list[dict[str, Any]] | None, recipe: Recipe) -> None:
        for transform in json.loads(json.dumps(transforms or [])):
            for recording in cuts.recordings_in(transform):
                for source in recording["sources"]:
                    self.add_source(source, recipe)
                    source["source"] = source["type"] = ""
            recipe.transforms.append(json.dumps(transform, sort_keys=True))
            if transform["name"] not in ("Speed", "Volume"):
                recipe.transforms.append(self.job.resampler)

    def add_source(self, source: dict[str, Any], recipe: Recipe) -> None:
        kind, target = source["type"], source["source"]
        if kind in ("file", "url") or kind.startswith("tar:"):
            path = self.job.resolve(target)
            recipe.files.append(path)
            if path.startswith("/") and ("/." in path or "//" in path):
                path = os.path.normpath(path)
            recipe.sources.append(path if kind in ("file", "url") else f"{path}/{kind}")
        elif kind == "command":
            if not self.job.options.allow_commands:
                raise Refused("its audio comes from a shell command: pass --allow-commands if you trust it")
            recipe.files += command_files(target, self.job)
            recipe.sources.append(f"command {target}")
        elif kind == "memory":
            recipe.sources.append(f"memory {xxhash.xxh3_128_hexdigest(target[cuts.BYTES].encode())}")
        elif kind == "shar":
            raise Reject("no_audio", "its audio is in a Shar archive: give the Shar folder as the input")
        else:
            raise Reject("invalid_cut", f"Lhotse has no audio source of type {kind!r}")

    def hashes(self, recipe: Recipe, stamps: list[Stamp]) -> Hashes:
        traits = [ascii(t) for t in (recipe.sources, stamps, recipe.span, recipe.channels, recipe.transforms)]
        rest = f"{[size for size, _ in stamps]}{traits[2]}{traits[3]}{traits[4]}{self.salt}"
        content = former = xxhash.xxh3_64_intdigest(f"{traits[0]}{rest}".encode())
        if self.moves.to_old:
            former = xxhash.xxh3_64_intdigest(
                f"{list(map(self.moves.back, recipe.sources))!a}{rest}".encode()
            )
        whole = xxhash.xxh3_128_intdigest(f"{traits[0]}{traits[1]}{rest}".encode())
        short = tuple([xxhash.xxh32_intdigest(trait.encode()) for trait in traits])
        return Hashes((whole >> 64, whole & LOW_64), (content, short), former)


def command_files(command: str, job: Job) -> list[str]:
    """The words of a command that name files. A change to one of those changes the fingerprint."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return [path for word in words if os.path.isfile(path := job.resolve(word))]
    except ValueError:
        return []
