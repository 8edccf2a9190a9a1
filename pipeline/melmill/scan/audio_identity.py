"""Lists everything that a cut's samples depend on. Text, speaker and order are left out.

Fingerprints are hashed from these lists, so any change here would make every dataset be computed again.
"""

import json
import os
from typing import Any

import xxhash

from melmill.audio.programs import files_in_command
from melmill.audio.stored import key_in
from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Refused, Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import IN_A_FILE, Source
from melmill.scan.settings import ScanSettings

MAX_TRACK_DEPTH = 32


class AudioIdentity:
    """What decides the samples of one cut. `span` counts samples at the sampling rate `rate`."""

    def __init__(self, settings: ScanSettings, rate: int, cut: Cut | None = None) -> None:
        self.settings = settings
        self.rate = rate
        self.sources: list[str] = []
        self.files: list[str] = []  # The stamps of these files count.
        self.span: list[Any] = []
        self.channels: list[Any] = []
        self.transforms: list[Any] = []
        # These two only order the decoding.
        self.first_source: Source | None = None
        self.start = 0.0  # The cut starts so many seconds into the first source.
        if cut:
            self.add_cut(cut, 0)

    def add_cut(self, cut: Cut, depth: int) -> None:
        if depth > MAX_TRACK_DEPTH:
            raise Refused(f"tracks are nested more than {MAX_TRACK_DEPTH} deep")
        if cut["type"] == "MixedCut":
            self.transforms.append(["mix", len(cut["tracks"]), self.settings.channels == "mix"])
            for track in cut["tracks"]:
                self.span.append(float(track.get("offset", 0)))
                snr = None if track.get("snr") is None else float(track["snr"])
                self.transforms.append([snr, bool(track.get("is_snr_reference")), bool(track.get("mute"))])
                self.add_cut(cuts.track_cut(track), depth + 1)
            self.add_transforms(cut.get("transforms"))
        elif cut["type"] == "PaddingCut":
            self.span.append(["silence", cuts.count_samples(cut["duration"], self.rate)])
        else:
            self.add_recorded(cut, depth)

    def add_recorded(self, cut: Cut, depth: int) -> None:
        recording = cut.get("recording")
        is_first = not self.sources
        if not recording:
            raise Reject("no_audio", f"its track {cut['id']} has no recording")
        for source, columns in cuts.wanted_sources(cut):
            self.add_source(source, depth)
            self.channels.append([columns, len(source["channels"])])
        start = float(cut["start"])
        duration = float(cut["duration"])
        if start < 0 or duration < 0:
            message = f"its start ({start} s) and duration ({duration} s) must not be negative"
            raise Reject("invalid_cut", message)
        if start > recording["duration"]:
            raise Reject("past_end", f"it starts at {start} s, in a recording of {recording['duration']} s")
        if recording.get("video") or any("video" in source for source in recording["sources"]):
            self.transforms.append("video")
        self.add_span(recording, start, duration)
        if is_first:
            for transform in recording.get("transforms") or ():
                start *= transform["kwargs"]["factor"] if transform["name"] in ("Speed", "Tempo") else 1
            self.start = start

    def add_span(self, recording: dict[str, Any], start: float, duration: float) -> None:
        self.span.append([cuts.count_samples(start, self.rate), cuts.count_samples(duration, self.rate)])
        if transforms := recording.get("transforms"):
            # Lhotse rounds the times anew for each transform, and reads a nearly whole recording to its end.
            self.transforms.append([start, duration, abs(duration - recording["duration"]) <= 1e-3])
            self.add_transforms(transforms)

    def add_transforms(self, transforms: list[dict[str, Any]] | None) -> None:
        for transform in transforms or ():
            if transform["name"] not in cuts.STREAMABLE:
                transform = json.loads(json.dumps(transform))
                for recording in cuts.recordings_in(transform):
                    for source in recording["sources"]:
                        self.add_source(source, 0)
                        source["source"] = source["type"] = ""
            self.transforms.append(json.dumps(transform, sort_keys=True))
            if transform["name"] not in ("Speed", "Volume"):
                self.transforms.append(self.settings.resampler)

    def add_source(self, listed: dict[str, Any], depth: int) -> None:
        reading = self.settings.reading
        source = Source.parse(listed).under(reading.root)
        if source.kind in IN_A_FILE:
            self.files.append(path := source.target)
            if path.startswith("/") and ("/." in path or "//" in path):
                path = os.path.normpath(path)
            tag = {"file": "", "range": "/tar:", "cell": "/cell:"}[source.kind]
            self.sources.append(without_secrets(path) + tag + ":".join(source.details))
        elif source.kind == "command":
            if not reading.allow_commands:
                raise Refused("its audio comes from a shell command: pass --allow-commands if you trust it")
            self.files += files_in_command(source.target, reading.root)
            self.sources.append(f"command {without_secrets(source.target)}")
        elif source.kind == "bytes":
            self.sources.append(f"memory {xxhash.xxh3_128_hexdigest(source.target.encode())}")
        # The checksums stay the same when a run or a move takes the rows elsewhere.
        elif source.kind == "stored":
            self.sources.append(f"stored {[address.checksum for address in key_in(source).addresses]}")
        elif source.kind == "cut":
            self.transforms.append(["cut", *source.details])
            self.add_cut(cuts.cut_in_link(source), depth + 1)
        else:
            raise Reject("invalid_cut", "its recording is a link to a custom field of another cut")
        self.first_source = self.first_source or source
