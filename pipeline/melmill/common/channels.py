"""Cuts whose channels stay together.

Such a cut is a MultiCut. Each channel is computed and labelled as a cut of its own, under the same id. A
label then becomes a list, with a value for each channel.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from melmill.common.cuts import Cut, channels_of
from melmill.common.transcripts import Supervision, span_of

KEEP = "keep"
CHANNEL_FIELDS = "channel_fields"  # This custom field names those that have a value for each channel.
HAS_SPEECH = "channel_has_speech"


def keeps_channels(choice: str | None) -> bool:
    """Takes the value of `--channels`."""
    return choice == KEEP or "," in (choice or "")


def has_channels(cut: Cut) -> bool:
    return cut.get("type") == "MultiCut"


def channels_under(supervision: Supervision) -> list[int]:
    return channels_of({"channel": supervision.get("channel", 0)})


def channel_values(cut: Cut) -> dict[str, list[Any]]:
    """Returns the custom fields that have a value for each channel."""
    custom = cut.get("custom") or {}
    names = custom.get(CHANNEL_FIELDS) if has_channels(cut) else None
    return {
        name: values
        for name, values in (custom.items() if isinstance(names, list) else ())
        if name in (names or ()) and isinstance(values, list) and len(values) == len(channels_of(cut))
    }


def on_channel(cut: Cut, channel: int, cut_id: str) -> Cut:
    """Returns one channel of a MultiCut, as Lhotse's `to_mono` does."""
    on_it = (one for one in cut.get("supervisions") or () if channel in channels_under(one))
    supervisions = [supervision | {"channel": channel} for supervision in on_it]
    mono = cut | {"id": cut_id, "channel": channel, "supervisions": supervisions, "type": "MonoCut"}
    if lists := channel_values(cut):
        own = {name: values[channels_of(cut).index(channel)] for name, values in lists.items()}
        others = {name: one for name, one in cut["custom"].items() if name not in (*own, CHANNEL_FIELDS)}
        mono["custom"] = others | {name: value for name, value in own.items() if value is not None}
    return mono


def each_channel(cut: Cut) -> list[Cut]:
    """Returns a cut's channels under its id. A cut of another type is its own only channel."""
    return [on_channel(cut, one, cut["id"]) for one in channels_of(cut)] if has_channels(cut) else [cut]


def id_on_channel(whole_id: object, channel: int) -> str:
    """Returns the id of one channel's part of a cut or of a supervision."""
    return f"{whole_id}-{channel}"


def named_channels(cut: Cut) -> list[Cut]:
    """Returns the channels of a MultiCut, under the ids that `--channels split` gives them and edits use."""
    return [
        one | {"id": id_on_channel(cut["id"], one["channel"])}
        for one in each_channel(cut)
        if has_channels(cut)
    ]


def on_channels(cut: Cut, channels: list[int]) -> Cut:
    """Returns a MultiCut of some of a cut's channels, with the supervisions that lie on them."""
    supervisions = []
    for one in cut.get("supervisions") or ():
        if own := [channel for channel in channels_under(one) if channel in channels]:
            supervisions.append(one if own == channels_under(one) else one | {"channel": own})
    narrowed = cut | {"channel": channels, "supervisions": supervisions, "type": "MultiCut"}
    if lists := channel_values(cut):
        places = list(map(channels_of(cut).index, channels))
        narrowed["custom"] = cut["custom"] | {name: [own[at] for at in places] for name, own in lists.items()}
    return narrowed


def speaking(channels: Sequence[Cut]) -> list[Cut]:
    """Returns the channels that have speech, or all if none has. Without a label, supervisions tell it."""
    heard = [one for one in channels if (one.get("custom") or {}).get(HAS_SPEECH, one.get("supervisions"))]
    return heard or list(channels)


def with_channel_values(cut: Cut, channels: Sequence[Cut], names: Sequence[str]) -> Cut:
    """Gives a cut a list of its channels' values for each of some custom fields that any of them has."""
    lists = {name: [(one.get("custom") or {}).get(name) for one in channels] for name in names}
    lists = {name: values for name, values in lists.items() if any(one is not None for one in values)}
    all_names = list(channel_values(cut) | lists)
    return cut | {"custom": (cut.get("custom") or {}) | lists | {CHANNEL_FIELDS: all_names}} if lists else cut


def with_channel_supervisions(cut: Cut, channels: Sequence[Cut]) -> Cut:
    """Gives a cut the supervisions that its channels have now.

    One that lay on several channels stays one while they all agree on it. It then has the word times of the
    first of those `channels`.
    """

    def key_of(one: Supervision) -> str:
        return ascii([one.get(name) for name in ("id", "start", "duration", "text", "speaker", "language")])

    before = cut.get("supervisions") or []
    present = [one for channel in channels for one in channel["supervisions"]]
    copies = Counter(map(key_of, present))
    shared = {key_of(one): one for one in before if 1 < len(channels_under(one)) == copies[key_of(one)]}
    own_ids = {one.get("id") for one in before if len(channels_under(one)) == 1}
    joined: dict[Any, Supervision] = {}
    for number, one in enumerate(present):
        if whole := shared.get(key_of(one)):
            joined.setdefault(key_of(one), one | {"channel": whole["channel"]})
        else:
            joined[number] = (
                one if one.get("id") in own_ids else one | {"id": id_on_channel(one["id"], one["channel"])}
            )
    return cut | {
        "supervisions": sorted(joined.values(), key=lambda one: (span_of(one), channels_under(one)))
    }
