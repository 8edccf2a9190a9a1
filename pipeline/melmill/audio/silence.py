"""Names the cause where a cut's own processing, and not its file, makes its samples silent or not finite."""

import numpy as np

from melmill.audio.loader import open_cut
from melmill.audio.open_sources import OpenSources
from melmill.common import cuts
from melmill.common.channels import on_channel
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill_kernels.spec import as_float

LOUDNESS = "LoudnessNormalization"
FAINT_RMS = 0.005  # Only a sum of channels that is fainter than this is compared with one of them.
AUDIBLE_RMS = 0.001
CANCELLED_SHARE = 0.03  # The mean is then 30 dB below the channels.


def why_not_finite(cut: Cut, sources: OpenSources, start: int, stop: int) -> Reject:
    holder = cut.get("recording", cut)
    transforms = holder.get("transforms") or []
    if any(one["name"] == LOUDNESS for one in transforms):
        before = holder | {"transforms": [one for one in transforms if one["name"] != LOUDNESS]}
        unscaled = before if holder is cut else cut | {"recording": before}
        if np.isfinite(open_cut(unscaled, sources).read(start, stop)).all():
            return Reject("silent", "its loudness cannot be measured, as it is silent or below -70 LUFS")
    return Reject("not_finite", "the audio holds NaN or infinity")


def require_no_cancelling(cut: Cut, sources: OpenSources, start: int, stop: int, rms: float) -> None:
    """Rejects a sum of channels, whose samples have this level, if they cancel each other."""
    if cut["type"] != "MultiCut" or rms > FAINT_RMS:
        return
    channel = cuts.channels_of(cut)[0]
    alone = as_float(open_cut(on_channel(cut, channel, cut["id"]), sources).read(start, stop))
    own_rms = np.sqrt(np.mean(np.square(alone, dtype=float)))
    if own_rms > AUDIBLE_RMS and rms < CANCELLED_SHARE * own_rms:
        message = f"its channels are in opposite phase, and cancel each other: pass --channels {channel}"
        raise Reject("silent", message)
