"""Turns `--features`, `--field`, `fields` and `--set` into the outputs that a run is asked for."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from melmill.common.documents import parse_yaml
from melmill.common.errors import Refused
from melmill.common.validation import convert, flatten, plain
from melmill.config import features
from melmill.config.options import RunOptions
from melmill.dataset.folder import is_field_name
from melmill.dataset.header import FEATURES
from melmill.dataset.keys import AUDIO
from melmill.extractors.base import Extractor
from melmill.extractors.waveform import Waveform

MOST_OUTPUTS = 64
VECTOR_FIELD = "embedding"
# A field cannot have these names, as `cut.NAME` or `cut.load_NAME()` is taken.
TAKEN_FIELDS = """
    id type start end duration channel supervisions recording recording_id features custom video tracks
    frame_shift sampling_rate num_frames num_features num_samples num_channels features_type text source_cut
"""
Encoding = Literal["compact", "float16", "float32"]


class Request(NamedTuple):
    """One output, as the options ask for it."""

    extractor: Extractor
    field: str | None
    encoding: str | None = None
    is_main: bool = False  # The option `features` names this output.
    chunk_size: int | None = None

    @property
    def name(self) -> str:
        return self.field or FEATURES


def parse_set(given: Any) -> dict[str, Any]:
    """Returns the values of `--set` by their keys."""
    if isinstance(given, Mapping):
        return dict(flatten(given))
    pairs = [text.partition("=") for text in convert(given, tuple[str, ...], "set")]
    if wrong := [key for key, sign, _ in pairs if not sign]:
        raise Refused(f"--set takes KEY=VALUE, such as mel_opts.num_bins=40, not {wrong[0]!r}")
    found: dict[str, Any] = {}
    for key, _, text in pairs:
        value = parse_yaml(text, f"--set {key}")
        if repr(found.setdefault(plain(key), value)) != repr(value):
            raise Refused(f"--set gives {key} two values, {found[plain(key)]} and {value}: give only one")
    return found


def fields_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the extractor of each field, by its name. A field that stores the main features has None."""
    listed = given.get("fields") or {}
    if not isinstance(listed, Mapping) or any(value is None for value in listed.values()):
        raise Refused("fields must map each name to an extractor, as in `fields: {f0: pitch}`")
    pairs = [(str(name), value) for name, value in listed.items()]
    for text in convert(given.get("field", ()), tuple[str, ...], "field"):
        name, sign, extractor = text.partition("=")
        pairs.append((name, extractor.strip() if sign else None))
    found: dict[str, Any] = {}
    for name, extractor in pairs:
        name = name.strip()
        if not is_field_name(name) or extractor == "":
            raise Refused(f"field must be a name such as codes, or NAME=EXTRACTOR, not {name[:100]!r}")
        if name in TAKEN_FIELDS.split():
            raise Refused(f"a cut has its own {name}: give --field another name")
        if found.setdefault(name, extractor) != extractor:
            raise Refused(f"--field gives {name} twice, with two extractors: give only one")
    return found


def requests_of(
    saved: Mapping[str, Any], flags: Mapping[str, Any], changes: dict[str, Any], allows_code: bool
) -> list[Request]:
    """Returns the outputs, with the main features first. The `flags` override what a config has `saved`."""
    given = {**saved, **flags}
    typed = fields_in(flags)
    fields = fields_in(saved)
    if None in typed.values():
        fields = {name: extractor for name, extractor in fields.items() if extractor is not None}
    fields |= typed
    own_changes = {name: take_changes(changes, name) for name in fields}
    bare = [name for name, extractor in fields.items() if extractor is None]
    chosen = given.get("features", RunOptions.features)
    if len(bare) > 1:
        raise Refused(
            f"--field is given twice, as {bare[0]!r} and as {bare[1]!r}: write NAME=EXTRACTOR for each"
        )

    requests = []
    if isinstance(chosen, str) and plain(chosen) == "none":
        check_without_features(fields, bare, [*changes, *(given.keys() & {"encoding"})])
    else:
        changes |= own_changes[bare[0]] if bare else {}
        changes = ({"encoding": given["encoding"]} if "encoding" in given else {}) | changes
        is_allowed = allows_code or features.names_code(flags.get("features"))
        main = request_for(chosen, next(iter(bare), None), changes, is_allowed, None)
        is_vector = not main.field and not main.extractor.frame_format.frame_shift
        requests.append(main._replace(is_main=True, field=VECTOR_FIELD if is_vector else main.field))
    lead = requests[0].extractor if requests else None
    for name in (name for name in fields if name not in bare):
        is_allowed = allows_code or features.names_code(typed.get(name))
        try:
            requests.append(request_for(fields[name], name, own_changes[name], is_allowed, lead))
        except Refused as error:
            raise Refused(f"field {name}: {error}") from None
    check_names(requests)
    return requests


def take_changes(changes: dict[str, Any], name: str) -> dict[str, Any]:
    """Takes the keys that begin with the name of a field or a step out of the changes."""
    prefix = f"{plain(name)}."
    return {key.removeprefix(prefix): changes.pop(key) for key in list(changes) if key.startswith(prefix)}


def check_without_features(fields: Mapping[str, Any], bare: list[str], keys: list[str]) -> None:
    if not fields or bare:
        raise Refused("--features none needs at least one field, and each as --field NAME=EXTRACTOR")
    if keys:
        raise Refused(
            f"{keys[0]} is no option of a field, and there are no main features. "
            f"Write --set NAME.KEY=VALUE, where NAME is one of {', '.join(fields)}."
        )


def request_for(
    chosen: Any, field: str | None, changes: dict[str, Any], allows_code: bool, lead: Extractor | None
) -> Request:
    encoding = changes.pop("encoding", chosen.get("encoding") if isinstance(chosen, Mapping) else None)
    if isinstance(chosen, Mapping):
        chosen = {key: value for key, value in chosen.items() if key != "encoding"}
    extractor, chunk_size = features.choose(chosen, changes, allows_code, lead)
    encoding = convert(encoding, Encoding | None, "encoding")
    frames = extractor.frame_format
    if encoding and frames.encoding.startswith("int"):
        raise Refused("integers are stored exactly: leave --encoding out")
    if encoding == "compact" and not frames.step:
        raise Refused("no fixed step suits these values: leave --encoding out, or pass --encoding float32")
    return Request(extractor, field, encoding, chunk_size=chunk_size)


def check_names(requests: list[Request]) -> None:
    if len(requests) > MOST_OUTPUTS:
        raise Refused(f"a dataset may have at most {MOST_OUTPUTS} outputs")
    names = [plain(request.name) for request in requests]
    for request in requests:
        if names.count(plain(request.name)) > 1:
            raise Refused(f"two outputs are named {request.name}, letter case aside: give one another name")
        if request.field == AUDIO and not isinstance(request.extractor, Waveform):
            raise Refused("a cut has its own audio: only a waveform can be the field of that name")
