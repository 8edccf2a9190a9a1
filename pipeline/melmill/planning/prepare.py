"""Makes of a manifest's cut the cuts to compute, and says how each is to be published."""

import json
import math
import warnings
from typing import Any, NamedTuple

from melmill.errors import Refused, Reject, explain
from melmill.job import Job
from melmill.planning import cuts
from melmill.planning.cuts import Cut
from melmill.planning.moves import Moves
from melmill.planning.steps import apply_steps

TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
# What the input readers give in place of a cut whose audio they could not find or open.
REJECTED = "Rejected"
LASTING_SOURCES = ("file", "url", "command")


class Prepared(NamedTuple):
    cut: Cut
    duration: float
    text: bytes  # for the worker
    shown: bytes = b""  # for cuts.jsonl.gz, if that differs


def check_fields(cut: Any) -> None:
    """Raises `Refused` for what is not a cut at all."""
    if not isinstance(cut, dict):
        raise Refused("expected a cut, which is a JSON object")
    kind = cut.get("type")
    if kind not in TYPES and kind != REJECTED:
        raise Refused(f"expected a cut, whose type is one of {', '.join(TYPES[:4])}; found {str(kind)[:50]}")
    if type(cut["id"]) not in (str, int) or cut["id"] == "":
        raise Refused("id must be text, and not empty")
    str(cut["id"]).encode()
    for key in {"MixedCut": (), REJECTED: (), "PaddingCut": ("duration",)}.get(kind, ("start", "duration")):
        if type(cut[key]) not in (int, float) or not math.isfinite(cut[key]):
            raise Refused(f"{key} must be a number of seconds, not {str(cut[key])[:50]!r}")
    if kind in ("MonoCut", "MultiCut", "Cut") and not all(type(c) is int for c in cuts.channels_of(cut)):
        raise Refused("channel must be a whole number, or a list of them")
    if not all(isinstance(supervision, dict) for supervision in cut.get("supervisions") or ()):
        raise Refused("supervisions must be a list of JSON objects")


class Preparer:
    def __init__(self, job: Job, moves: Moves) -> None:
        self.job, self.options, self.moves, self.rate = job, job.options, moves, job.spec.sampling_rate
        self.rewrites_paths = bool(job.options.audio_root or job.options.moved_audio)
        self.filtered = 0

    def expand(self, cut: Cut, text: bytes) -> list[Cut]:
        """After the steps and the choice of channels. The very same object, if those change nothing."""
        if cut["type"] == REJECTED:
            raise Reject(cut["reason"], cut["message"], cut["source"])
        if cut["type"] == "MonoCut" and not self.options.steps and isinstance(cut["channel"], int):
            return [cut]
        results = [json.loads(text)]
        if cut["type"] in ("Cut", "MonoCut"):
            results[0]["type"] = "MultiCut" if isinstance(cut["channel"], list) else "MonoCut"
        if self.options.steps:
            results, filtered = apply_steps(self.options.steps, results[0])
            self.filtered += filtered
        return [single for result in results for single in self.choose_channels(result)]

    def choose_channels(self, cut: Cut) -> list[Cut]:
        if cut["type"] != "MultiCut":
            return [cut]
        channels, choice = cuts.channels_of(cut), self.options.channels
        if choice == "split":
            return [cuts.on_channel(cut, channel, f"{cut['id']}-{channel}") for channel in channels]
        if len(channels) == 1:
            return [cuts.on_channel(cut, channels[0], cut["id"])]
        if choice and choice.isdigit() and int(choice) in channels:
            return [cuts.on_channel(cut, int(choice), cut["id"])]
        return [cut]

    def finish(self, cut: Cut, text: bytes | None) -> Prepared:
        """`text` is the cut's line, if the cut is still what that says."""
        kind, recording = cut["type"], cut.get("recording")
        if kind in ("MonoCut", "MultiCut"):
            if not recording:
                raise Reject("no_audio", "the cut has no recording")
            if (
                type(recording["sampling_rate"]) not in (int, float)
                or not 1 <= recording["sampling_rate"] <= 1e7
            ):
                raise Refused("the recording's sampling_rate must be a number from 1 to 10,000,000")
            if type(recording["id"]) not in (str, int) or not math.isfinite(recording["duration"]):
                raise Refused("the recording needs an id, and a duration in seconds")
        if kind == "MultiCut" and self.options.channels != "mix":
            reason = "wrong_channel" if self.options.channels else "multi_channel"
            advice = "pass --channels mix, --channels split, or --channels with one of them"
            raise Reject(reason, f"the cut has channels {cut['channel']}: {advice}")
        lasting = kind == "MonoCut" and all(s["type"] in LASTING_SOURCES for s in cut["recording"]["sources"])
        fits = lasting and cut["recording"]["sampling_rate"] == self.rate and "features" not in cut
        if text and fits and not self.rewrites_paths:
            return Prepared(cut, cut["duration"], text)
        cut = json.loads(text or cuts.dumps(cut))
        if self.rewrites_paths:
            self.rewrite_paths(cut)
        if kind in ("MixedCut", "PaddingCut"):
            return self.composite(cut)
        cut.pop("features", None)
        if cut["recording"]["sampling_rate"] != self.rate:
            cut["recording"] = cuts.resampled(cut["recording"], self.rate)
        shown = b"" if lasting else cuts.dumps(without_audio(cut, cut["duration"], cut.get("supervisions")))
        return Prepared(cut, cut["duration"], cuts.dumps(cut), shown)

    def rewrite_paths(self, cut: Cut) -> None:
        for recording in cuts.recordings_in(cut):
            for source in recording["sources"]:
                if source["type"] in ("file", "url") or source["type"].startswith("tar:"):
                    path = self.job.resolve(source["source"])
                    if (moved := self.moves.forward(path)) != path or self.options.audio_root:
                        source["source"] = moved
                        if source["type"] in ("file", "url"):
                            source["type"] = "file" if moved.startswith("/") else "url"

    def composite(self, cut: Cut) -> Prepared:
        try:
            with warnings.catch_warnings(action="ignore"):
                whole = cuts.to_lhotse(cut)
                if not whole.has_recording:
                    raise Reject("no_audio", "the cut has no recording")
                if whole.sampling_rate != self.rate:
                    whole = whole.resample(self.rate)
                    cut = cuts.from_lhotse(whole)
                supervisions = [supervision.to_dict() for supervision in whole.supervisions]
        except Reject:
            raise
        except Exception as error:
            raise Reject("invalid_cut", f"Lhotse cannot read the cut: {explain(error)}") from error
        # Lhotse finds a MixedCut's custom fields in its tracks.
        customs = [track["cut"].get("custom") or {} for track in reversed(cut.get("tracks", ()))]
        custom = {key: value for one in [*customs, cut.get("custom") or {}] for key, value in one.items()}
        shown = without_audio({"id": cut["id"], "custom": custom}, whole.duration, supervisions)
        return Prepared(cut, whole.duration, cuts.dumps(cut), cuts.dumps(shown))


def without_audio(cut: Cut, duration: float, supervisions: list[dict[str, Any]] | None) -> Cut:
    """For audio that no single recording on disk describes. Lhotse publishes a MixedCut the same way."""
    own = [supervision | {"recording_id": cut["id"], "channel": 0} for supervision in supervisions or ()]
    custom = {"custom": cut["custom"]} if cut.get("custom") else {}
    span = {"start": 0, "duration": duration, "channel": 0}
    return {"id": cut["id"], **span, "supervisions": own, **custom, "type": "MonoCut"}
