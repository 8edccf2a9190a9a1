"""The shortcut for plain cuts gives just what the general way gives, also for cuts that are nearly plain."""

import copy
import json
import random

import pytest

import melmill
from melmill.common.tables import Compressed
from melmill.config.resolve import resolve
from melmill.inputs.chunks import Chunk
from melmill.plan.wanted_rows import rows_for
from melmill.runner.admission import outputs_of
from melmill.scan.scanner import Scanner, scan_chunk
from tests.pipeline.support import make_cut, run, save, source_of

ABSENT = object()
ODD_VALUES = [
    ABSENT,
    None,
    True,
    0,
    1,
    -1,
    0.0,
    -0.0,
    1.0,
    1e-5,
    400,
    1e10,
    2**70,
    float("nan"),
    float("inf"),
]
ODD_VALUES += ["", "1", "é", "\udc80", "a\0b", [], [0], [1, 0], [[]], {}, [{}], {"$base64": "AA=="}]
ODD_VALUES += ["url", "command", "Cut", "file:///a.wav", "melmill://range/0/9/a.wav", "melmill://cut/1/{}"]
ODD_VALUES += [8000, 16000.0, [{"name": "Volume", "kwargs": {"factor": 2}}]]
EXTRA_FIELDS = ["features", "custom", "tracks", "transforms", "video", "channel_ids", "other"]


def objects_in(cut):
    return [cut, cut["recording"], cut["recording"]["sources"][0]]


def spoiled(cut, chance):
    holder = chance.choice(objects_in(cut))
    name = chance.choice([*holder, *EXTRA_FIELDS])
    value = chance.choice(ODD_VALUES)
    if value is ABSENT:
        holder.pop(name, None)
    else:
        holder[name] = copy.deepcopy(value)
    return cut


def plain_cut(paths, chance):
    path = chance.choice(paths)
    start = chance.choice([0, 0.5 / 16000, chance.uniform(0, 620)])
    duration = chance.choice([0.004, 0.25, 31, 310, chance.uniform(0, 40)])
    cut = make_cut(f"cut{chance.random()}", path, chance.choice([600, 600.5]), start, duration, channels=2)
    return cut | {"channel": chance.randrange(2)}


def scanned(job, cuts):
    """Returns the scanned cuts and their planned rows."""
    settings = job.scan_settings()
    text = "\n".join(map(json.dumps, cuts)).encode()
    chunk = scan_chunk(settings, Chunk("cuts.jsonl, line", range(1, len(cuts) + 1), Compressed.of(text)))
    if bad_line := chunk.summary.bad_line:
        return bad_line.args
    return chunk.cuts.to_pylist(), rows_for(settings, outputs_of(job)[0], 0, chunk.cuts).to_pylist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dry_run": True},
        {"trust_stored": True},
        {"features": "whisper", "set": {"pad_to_30s": True}},
        {"set": {"frame_opts.dither": 0.001}},
    ],
    ids=str,
)
@pytest.mark.slow
def test_both_ways_agree(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.wav", "b.mp3":
        (tmp_path / name).write_text(name)
    paths = [tmp_path / "a.wav", "a.wav", f"{tmp_path}/./b.mp3", tmp_path / "absent.flac"]
    job = resolve({"inputs": "cuts.jsonl", "output": "out", **options})
    chance = random.Random(str(options))
    chunks = []
    for _ in range(800):
        cuts = [plain_cut(paths, chance) for _ in range(4)]
        spoiled(chance.choice(cuts), chance)
        chunks.append(cuts)

    shortcuts = []
    add_plain = Scanner.add_plain

    def watched(scanner, item):
        shortcuts.append(add_plain(scanner, item))
        return shortcuts[-1]

    monkeypatch.setattr(Scanner, "add_plain", watched)
    quick = [scanned(job, cuts) for cuts in chunks]
    assert sum(shortcuts) > 500
    monkeypatch.setattr(Scanner, "add_plain", lambda *_: False)
    for cuts, result in zip(chunks, quick):
        assert result == scanned(job, cuts), cuts
    # Planning has a shortcut of its own, which reads a plain cut's columns and not its JSON.
    monkeypatch.setattr("melmill.scan.scanner.as_plain", lambda _: None)
    for cuts, result in zip(chunks[:200], quick):
        if isinstance(result[0], list):
            for own, other in zip(result[1], scanned(job, cuts)[1], strict=True):
                assert own | {"cost": 0} == other | {"cost": 0}, cuts


def with_link(link):
    cut = make_cut("a", "a.wav", 1.0)
    source_of(cut).update(type="url", source=link)
    return cut


@pytest.mark.parametrize(
    "cut, message",
    [
        (make_cut("a", "a.wav", 1.0) | {"tracks": 1}, "line 1: a MonoCut has no tracks"),
        (with_link("melmill://cut/16000/{}"), "line 1: the field 'type' is missing"),
        (
            with_link('melmill://cut/16000/{"type":"MonoCut","id":"a"}'),
            "line 1: the field 'start' is missing",
        ),
    ],
)
def test_a_cut_that_only_looks_plain_is_refused_by_its_line(cut, message, tmp_path):
    with pytest.raises(melmill.Refused, match=message):
        run(save(tmp_path / "cuts.jsonl", [cut]), tmp_path / "out")
