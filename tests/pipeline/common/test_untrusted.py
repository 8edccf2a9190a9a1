"""A stranger's manifest, config or dataset runs no code, learns no secret, and harms no other file."""

import base64
import functools
import gzip
import http.server
import json
import os
import pickle
import threading
from types import SimpleNamespace

import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import melmill
from melmill.common import arrays, storage
from melmill.common.secret_urls import without_secrets
from tests.pipeline.support import (
    Corpus,
    as_lhotse,
    contents,
    piped,
    published,
    run,
    save,
    snapshot,
    source_of,
)

LOCAL_ONLY = {"FileType": fs.FileType, "FileSelector": fs.FileSelector}  # With these, no store can be opened.
pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def mark(corpus):
    """A file that appears if the stranger's code runs."""
    yield (path := corpus.folder / "ran")
    assert not path.exists()


def test_a_config_cannot_allow_commands(corpus, cli, mark):
    (corpus.audio / "wav.scp").write_text(f"a touch {mark}; cat {corpus.write('a.wav')} |\n")
    (config := corpus.folder / "job.yaml").write_text("Allow-Commands: true\n")
    for flags in [], ["--dry-run"]:
        status, _, errors = cli("run", corpus.audio, "-o", corpus.out, "--config", config, *flags)
        assert (status, "--allow-commands" in errors) == (2, True)


@pytest.mark.parametrize("line", ["address: 127.0.0.1:9", "output: s3://b/x?endpoint_override=127.0.0.1:9"])
def test_a_config_cannot_choose_who_gets_the_keys(corpus, cli, line):
    (config := corpus.folder / "job.yaml").write_text(f"{line}\n" + "output: out\n" * ("output" not in line))
    status, _, errors = cli("run", corpus.fill(1).save(), "--config", config)
    assert (status, "cannot name a cluster" in errors or "its own endpoint" in errors) == (2, True)


class Hostile:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return os.system, (f"touch {self.mark}",)


def hostile_fields(cut, mark):
    command = {"type": "command", "channels": [0], "source": f"touch {mark}"}
    piped_url = command | {"type": "url", "source": f"pipe:touch {mark}"}
    recording = cut["recording"] | {"sources": [command]}
    inner = json.dumps(cut | {"custom": {"x": recording}})
    link = command | {"type": "url", "source": f"melmill://field/x/{inner}"}
    array = {"storage_type": "melmill_array", "storage_path": "", "shape": [1]}
    payload = base64.b64encode(pickle.dumps(Hostile(mark))).decode()
    pickled = array | {"storage_key": f"bytes/memory_raw/{payload}"}
    temporal = {"array": pickled, "temporal_dim": 0, "frame_shift": 1, "start": 0}
    return {
        "command": recording,
        "pipe": recording | {"sources": [piped_url]},
        "link": recording | {"sources": [link]},
        "piped array": array
        | {"storage_type": "lilcom_url", "storage_path": f"pipe:touch {mark} #", "storage_key": "k"},
        "pickle": pickled,
        "pickle in a link": array
        | {"storage_key": "field/x/" + json.dumps(cut | {"custom": {"x": temporal}})},
    }


KINDS = ["command", "pipe", "link", "piped array", "pickle", "pickle in a link"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", ["cut", "supervision"])
def test_a_run_refuses_code_wherever_it_lies(corpus, mark, kind, place):
    cut = corpus.add("a")
    (cut if place == "cut" else cut["supervisions"][0])["custom"] = {"x": hostile_fields(cut, mark)[kind]}
    corpus.manifest.write_text(corpus.save().read_text().replace('"command"', '"\\u0063ommand"'))
    with pytest.raises(melmill.Refused, match="line 1: .*(--allow-commands|could run code)"):
        run(corpus.manifest, corpus.out)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reader_runs_no_code_of_a_dataset(corpus, mark, kind):
    field = hostile_fields(corpus.add("a"), mark)[kind]
    corpus.run()
    for path in corpus.out.rglob("cuts.jsonl.gz"):
        save(path, [published(corpus.out)[0] | {"custom": {"x": field}}])
    (cut,) = melmill.open(corpus.out).cuts()
    assert cut.load_features().shape == (100, 80)
    with pytest.raises(Exception, match="allow_commands=True|could run code"):
        cut.load_x()
    if "storage_key" in field:
        with pytest.raises(Exception, match="allow_commands=True|could run code"):
            list(melmill.open(corpus.out).to_torch(fields=["x"]))


def test_commands_are_handed_out_when_the_caller_allows_them(corpus):
    cut = corpus.add("a", suffix="wav")
    expected = as_lhotse(cut).load_audio()
    piped(cut, f"cat {source_of(cut)['source']}")
    corpus.run(allow_commands=True)
    with pytest.raises(Exception, match="allow_commands=True"):
        next(iter(melmill.open(corpus.out).cuts())).load_audio()
    assert (next(iter(melmill.open(corpus.out, allow_commands=True).cuts())).load_audio() == expected).all()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_pickled_array_of_numbers_is_read_without_running_anything(protocol):
    for values in np.arange(6.0).reshape(2, 3), np.arange(6, dtype=">i2").reshape(2, 3).T, np.array([True]):
        np.testing.assert_array_equal(arrays.from_pickle(pickle.dumps(values, protocol)), values)
    with pytest.raises(ValueError, match="could run code"):
        arrays.from_pickle(pickle.dumps(np.array([None]), protocol))


def test_an_array_that_lhotse_holds_in_memory_is_published_without_a_pickle(corpus):
    values = np.arange(200.0).reshape(100, 2)
    run([as_lhotse(corpus.add("a")).attach_tensor("x", values, 0.01, 0)], corpus.out)
    assert "memory_raw" not in json.dumps(published(corpus.out))
    assert (next(iter(melmill.open(corpus.out).cuts())).load_x() == values).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p%40ss@host/a.wav", "https://host/a.wav"),
        ("https://ghp_token@host/a.wav?id=7&access_token=x", "https://host/a.wav?id=7"),
        ("https://h/a.wav?X-Amz-Date=1&X-Amz-Signature=f&versionId=3", "https://h/a.wav?versionId=3"),
        ("https://h/a.wav?AWSAccessKeyId=A&Expires=1&Signature=s%3D", "https://h/a.wav"),
        (
            "abfs://box@me.dfs.core.windows.net/a b.wav?sv=1&se=2&sig=3",
            "abfs://box@me.dfs.core.windows.net/a b.wav",
        ),
        ("s3://KEY:se/cret@bucket/a.wav", "s3://bucket/a.wav"),
        ("melmill://range/0/9/https://h/a.tar?token=x", "melmill://range/0/9/https://h/a.tar"),
        ("403, url='http://h/a?sig=x': see https://h/b?key=AIza.", "403, url='http://h/a': see https://h/b."),
        ("https://h:80/a@b.wav?key=clips/a.wav&author=me&se=1", None),
        ("hf://datasets/me/set@main/a.wav", None),
    ],
)
def test_the_public_form_of_a_url(text, expected):
    assert without_secrets(text) == (expected or text)


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        password = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
        if self.server.secret not in self.path + password or "forbidden" in self.path:
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *_):
        pass


def everything_in(folder):
    for path in filter(os.path.isfile, folder.rglob("*")):
        yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if path.suffix == ".parquet":
            yield str(pq.read_table(path).to_pylist()).encode()


@pytest.mark.parametrize(
    "form", ["http://me:{secret}@{host}/{name}", "http://{host}/{name}?X-Amz-Signature={secret}"]
)
@pytest.mark.parametrize("kind", ["cuts", "nemo"])
def test_a_secret_is_used_and_never_stored_or_shown(corpus, cli, monkeypatch, form, kind):
    monkeypatch.setattr("melmill.audio.retries.RETRY_DELAYS", ())
    monkeypatch.setattr("melmill.audio.stamps.CLOCK_SKEW_SECONDS", -9)
    for name in "a", "b", "forbidden":
        corpus.add(name)
    shown = []
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Guarded, directory=corpus.audio)
    ) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        for web.secret, computed in ("hunter2.old", 2), ("hunter2.new", 0):
            address = functools.partial(form.format, secret=web.secret, host=f"127.0.0.1:{web.server_port}")
            for cut in corpus.cuts:
                source_of(cut).update(type="url", source=address(name=f"{cut['id']}.flac"))
            lines = [{"audio_filepath": source_of(cut)["source"], "text": "hi"} for cut in corpus.cuts]
            save(corpus.manifest, corpus.cuts if kind == "cuts" else lines)
            shown += cli("run", corpus.manifest, "-o", corpus.out, "--json")[1:]
            assert [json.loads(shown[-2])[key] for key in ("computed", "rejected")] == [computed, 1]
        web.shutdown()
    for command in ["status"], ["report"], ["export", "--to", "kaldi", "-o", corpus.out / "kaldi"]:
        shown += cli(command[0], corpus.out, *command[1:])[1:]
    assert not [text for text in [*map(str.encode, shown), *everything_in(corpus.out)] if b"hunter2" in text]


@pytest.mark.parametrize(
    "url",
    [
        "s3://b/x.wav?endpoint_override={}&scheme=http",
        "s3://b/x.wav?%65ndpoint_override={}",
        "abfs://{}/me/box/x.wav",
    ],
)
def test_a_manifest_cannot_choose_an_endpoint(corpus, monkeypatch, url):
    monkeypatch.setattr(storage, "fs", SimpleNamespace(LocalFileSystem=fs.LocalFileSystem, **LOCAL_ONLY))
    source_of(corpus.add("a")).update(type="url", source=url.format("127.0.0.1:9"))
    with pytest.raises(melmill.Refused, match="its own endpoint"):
        corpus.run()


def test_other_files_in_locks_stay(corpus, cli):
    corpus.fill(1).run()
    (notes := corpus.out / "locks/notes.txt").write_text("mine")
    os.utime(notes, (1, 1))
    assert (cli("verify", corpus.out)[0], notes.read_text()) == (0, "mine")


@pytest.mark.parametrize("name", ["locks", "shards", "kept", "runs"])
def test_a_dataset_with_a_linked_folder_is_not_changed(corpus, cli, name):
    other = Corpus(corpus.folder / "other").fill(2)
    other.run()
    corpus.fill(1).run()
    if (corpus.out / name).exists():
        (corpus.out / name).rename(corpus.folder / "before")
    (corpus.out / name).symlink_to(other.out / "shards")
    before = snapshot(other.out)
    for command in ["verify"], ["compact"], ["run", corpus.manifest, "-o"]:
        status, _, errors = cli(*command, corpus.out)
        assert (status, "is a link" in errors) == (2, True)
    assert snapshot(other.out) == before


def test_another_corpus_needs_replace(corpus):
    corpus.fill(2).run()
    expected = contents(corpus.out)
    dev = Corpus(corpus.folder / "dev")
    dev.add("dev0")
    for is_dry in True, False:
        with pytest.raises(melmill.Refused, match="bring other audio.*--replace"):
            dev.run(output=corpus.out, dry_run=is_dry)
    assert contents(corpus.out) == expected
    assert corpus.run(cut_into_windows=0.5).removed == 2  # These have new ids and spans, in the same files.
    assert dev.run(output=corpus.out, replace=True).computed == 1


def test_a_lazy_set_of_the_output_s_own_cuts_is_refused(corpus):
    corpus.fill(2).run()
    lazy = lhotse.load_manifest_lazy(corpus.out / "cuts.jsonl.gz")
    for cuts in (
        lazy,
        lazy.filter(bool).drop_features(),
        (cut for cut in lazy),
        melmill.open(corpus.out).cuts(),
    ):
        with pytest.raises(melmill.Refused, match="would overwrite its input"):
            run(cuts, corpus.out)
    assert run(lazy.to_eager(), corpus.out).reused == 2
