"""Applies `--channels` to a cut. A sum or a mean of channels is left to the loading of the audio."""

from melmill.audio.centre import centre_of
from melmill.common import cuts
from melmill.common.channels import KEEP, channels_under, has_channels, id_on_channel, on_channel, on_channels
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.scan.settings import ScanSettings

CHANNELS_ADVICE = "pass --channels with mean, mix, split, keep, centre, or one of them"
CENTRE = ("centre", "center")
BY_CHANNEL = (*cuts.STREAMABLE, "Tempo")  # These transforms change a channel as they would change it alone.


def separate_channels(cut: Cut, settings: ScanSettings) -> list[Cut]:
    """Returns a MonoCut for each chosen channel, or the cut itself if none is to be taken out of it."""
    if cut["type"] != "MultiCut" or settings.leaves_channels:
        return [cut]
    channels = cuts.channels_of(cut)
    choice = settings.channels
    if choice == "split":
        return [split_off(cut, channel, settings.trims_later) for channel in channels]
    if len(channels) == 1:
        return [on_channel(cut, channels[0], cut["id"])]
    if choice in CENTRE and len(channels) != 2 and cut.get("recording"):
        choice = str(centre_of(cut, settings.reading.root, settings.reading.scan_id))
    if choice and choice.isdigit() and int(choice) in channels:
        return [on_channel(cut, int(choice), cut["id"])]
    return [cut]


def split_off(cut: Cut, channel: int, trims_later: bool) -> Cut:
    # Trimming gives a cut its supervision's id, which two channels must not share.
    if trims_later:
        supervisions = [
            one | {"id": id_on_channel(one["id"], channel)} if len(channels_under(one)) > 1 else one
            for one in cut.get("supervisions") or ()
        ]
        cut = cut | {"supervisions": supervisions}
    return on_channel(cut, channel, id_on_channel(cut["id"], channel))


def with_kept_channels(cut: Cut, choice: str) -> Cut:
    """Returns a MultiCut of the channels to keep together. A cut of one channel keeps that one."""
    if not has_channels(cut):
        own = [one | {"channel": cut["channel"]} for one in cut.get("supervisions") or ()]
        cut = cut | {"supervisions": own}
    present = cuts.channels_of(cut)
    wanted = present if choice == KEEP or len(present) == 1 else list(map(int, choice.split(",")))
    if not present or not set(wanted) <= set(present):
        raise Reject("wrong_channel", f"the cut has channels {present}: {CHANNELS_ADVICE}")
    recording = cut.get("recording") or {}
    for transform in recording.get("transforms") or ():
        if transform["name"] not in BY_CHANNEL and len(wanted) > 1:
            fault = f"its transform {transform['name']} may join its channels"
            raise Reject("multi_channel", f"{fault}: pass --channels mean or --channels split")
    # Lhotse loads the channels in the recording's order, whatever the cut's.
    listed = (one for source in recording.get("sources", ()) for one in source["channels"])
    return on_channels(cut, [one for one in dict.fromkeys([*listed, *wanted]) if one in wanted])
