"""Puts cuts' audio into a page, as Opus, within a limit on the page's size."""

import base64
from dataclasses import dataclass, field

import numpy as np

from melmill.audio import published
from melmill.audio.open_sources import OpenSources
from melmill.common import cuts, untrusted
from melmill.common.channels import channels_under, named_channels
from melmill.common.cuts import Cut
from melmill.common.errors import MelmillError
from melmill.maintain.exports.sounds import Sound
from melmill.maintain.report_pages.markup import Html, tag
from melmill.steps.edit_files import Values, values_of

MOST_BYTES = 17_000_000  # The rest of a page has far less than the 3 MB that are left of 20.
RATE = 24000
CLIP_SECONDS = 30


@dataclass
class Players:
    sources: OpenSources
    room: int = field(default_factory=lambda: MOST_BYTES)
    shown: dict[str, Values] = field(default_factory=dict)  # The cuts go into the file for corrections.

    def of(self, cut: Cut, seconds: float = CLIP_SECONDS) -> Html:
        """Returns a player of a cut's beginning, or the reason why there is none."""
        has_own_texts = any(len(channels_under(one)) == 1 for one in cut.get("supervisions") or ())
        for part in (named_channels(cut) if has_own_texts else []) or [cut]:
            self.shown[str(part["id"])] = values_of(part)
        try:
            content = base64.b64encode(self.encoded(cut, seconds)).decode() if self.room > 0 else ""
        except (MelmillError, OSError):
            return tag("p", "The audio cannot be reached.", class_="faint")
        self.room -= len(content)
        if self.room <= 0:
            return tag("p", "The page has no room for more audio.", class_="faint")
        player = tag("audio", controls="", preload="none", src=Html(f"data:audio/ogg;base64,{content}"))
        note = f"This is the first {seconds:g} s." if cuts.duration_of(cut) > seconds + 0.5 else ""
        return tag("div", player, tag("p", note, class_="faint"))

    def encoded(self, cut: Cut, seconds: float) -> bytes:
        from scipy.signal import resample_poly

        cut = untrusted.without_commands(cut)
        rate = cuts.rate_of(cut) if "recording" in cut else RATE
        samples = resample_poly(
            published.read_samples(cut, self.sources, 0, round(seconds * rate)), RATE, rate
        )
        return Sound(np.nan_to_num(samples / max(1, np.abs(samples).max())), RATE, 1.0).encoded("opus")
