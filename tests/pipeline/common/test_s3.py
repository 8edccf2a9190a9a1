"""Manifests, audio and the dataset on a real S3 server, and audio on a web server."""

import functools
import gzip
import http.server
import json
import multiprocessing
import os
import threading
import time

import lhotse
import pyarrow.parquet as pq
import pytest

import melmill
import melmill.lhotse
from melmill.audio import fetch
from melmill.common import storage
from melmill.common.storage import StoragePath
from melmill.config.options import CompactOptions
from melmill.dataset import lock
from melmill.maintain.compact import compact
from melmill.publish import files
from tests import s3
from tests.pipeline.publish.test_random_histories import killed_at
from tests.pipeline.support import MELMILL, call, contents, make_cut, run, save, source_of

pytestmark = pytest.mark.slow


def test_the_command_end_to_end_keeps_the_keys_to_itself(remote, corpus, server, inline):
    corpus.fill(4).run()
    corpus.add("gone"), (corpus.audio / "gone.flac").unlink()
    result = call(*MELMILL, "run", remote.upload().manifest.replace("cuts", "cu*"), "-o", remote.out)
    assert (result.returncode, "missing: 1" in result.stdout) == (3, True), result.stderr
    assert contents(remote.out) == contents(corpus.out)
    files = [
        StoragePath(remote.out) / name
        for name, info in StoragePath(remote.out).children(True).items()
        if info.is_file
    ]
    written = b"".join(file.read() for file in files) + (result.stdout + result.stderr).encode()
    assert server["AWS_SECRET_ACCESS_KEY"].encode() not in written
    (local := corpus.folder / "published.jsonl.gz").write_bytes(
        (StoragePath(remote.out) / "cuts.jsonl.gz").read()
    )
    assert [(cut.id, cut.load_features().tobytes()) for cut in lhotse.load_manifest(local)] == contents(
        corpus.out
    )


def test_reruns_verify_and_compact(remote, corpus, inline, cli):
    assert corpus.fill(6) and remote.upload().run(shard_hours=3 / 3600).computed == 6
    assert remote.run().reused == 6
    time.sleep(1.1)  # the store's times have whole seconds
    StoragePath(f"{remote.url}/audio/cut0.flac").write(corpus.write("cut0.flac").read_bytes())
    assert remote.run().why.keys() == {"audio changed"}
    victim = remote.shards()[0]
    victim.write(victim.read()[::-1])
    assert cli("verify", remote.out)[0] == 1
    assert 0 < remote.run().computed <= 2
    assert [cli(command, remote.out)[0] for command in ("compact", "verify", "status", "report")] == [0] * 4
    corpus.run()
    assert (contents(remote.out), len(remote.shards())) == (contents(corpus.out), 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fingerprints_come_from_a_listing_and_a_read_is_one_range(
    remote, corpus, inline, server, monkeypatch
):
    corpus.fill(40)
    remote.upload().run()
    with s3.proxy(server["AWS_ENDPOINT_URL"], 0) as (endpoint, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert remote.run().reused == 40
        assert not [request for request in requests if ".flac" in request]
        dataset = melmill.open(remote.out)
        dataset["cut3"], requests.clear(), dataset["cut4"]
        (request,) = requests
        first, last = map(int, request.lower().partition("range: bytes=")[2].split()[0].split("-"))
        assert last - first < dataset["cut4"].size * 2
    monkeypatch.setenv("AWS_ENDPOINT_URL", server["AWS_ENDPOINT_URL"])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert [x.tobytes() for x in pool.map(dataset.read, dataset)] == [x for _, x in contents(remote.out)]
    save(
        corpus.manifest,
        [json.loads(line) for line in lhotse.serialization.open_best(corpus.audio / "cuts.jsonl.gz")][:2],
    )
    assert run(corpus.manifest, remote.out).reused == 2


def test_large_objects_a_folder_and_a_root(remote, corpus, inline, monkeypatch):
    monkeypatch.setattr(fetch, "WHOLE_BYTES", 1000)
    call("ffmpeg", "-i", long := corpus.write("long.flac", 30), aac := corpus.audio / "aac.m4a", check=True)
    corpus.cuts = [
        make_cut(f"{path.stem}{start}", path, 30, start, 2) for path in (long, aac) for start in (20, 3)
    ]
    corpus.run()
    remote.upload().run()
    assert contents(remote.out) == contents(corpus.out)
    for cut in corpus.cuts:
        source_of(cut)["source"] = os.path.basename(source_of(cut)["source"])
    assert run(corpus.save(), remote.out, audio_root=f"{remote.url}/audio").reused == 4
    run(f"{remote.url}/audio", remote.out)
    assert list(melmill.open(remote.out)) == ["aac", "long"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kills_leave_a_claim_that_lapses_by_itself(remote, corpus, inline, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    corpus.fill(6).run()
    remote.upload()
    for point in 11, 14:
        assert killed_at(point, lambda: remote.run(shard_hours=3 / 3600))
    assert remote.run().reused >= 2
    assert killed_at(8, lambda: compact(CompactOptions(remote.out)))
    assert contents(remote.out) == contents(corpus.out)
    compact(CompactOptions(remote.out))
    assert (contents(remote.out), len(remote.shards())) == (contents(corpus.out), 1)


def test_a_live_claim_refuses_and_a_lost_one_does_not_publish(remote, corpus, inline, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    corpus.fill(1)
    remote.upload().run()
    with lock.claim(StoragePath(remote.out)) as held:
        with pytest.raises(melmill.Refused, match="another melmill command"):
            remote.run()
        held.check()
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 60)
    write = files.write

    def lose_the_lease(*arguments):
        for name in (locks := StoragePath(remote.out) / "locks").children():
            (locks / name).delete()
        write(*arguments)

    monkeypatch.setattr(files, "write", lose_the_lease)
    corpus.cuts[0]["id"] = "renamed"
    with pytest.raises(melmill.Failed, match="another took over"):
        remote.upload().run()
    assert [name for name, _ in contents(remote.out)] == ["cut0"]


def test_a_rerun_rewrites_a_shard_in_few_requests(remote, corpus, inline, server, monkeypatch):
    corpus.fill(40)
    remote.upload().run(workers=1, shard_hours=1)
    expected, reader = contents(remote.out), melmill.open(remote.out)
    lines = gzip.decompress(StoragePath(remote.manifest).read()).splitlines()
    StoragePath(remote.manifest).write(gzip.compress(b"\n".join(lines[::2])))
    with s3.proxy(server["AWS_ENDPOINT_URL"], 0) as (endpoint, requests), monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert remote.run().reused == 20
    assert sum("/shards/0" in request or "/kept/0" in request for request in requests) <= 16
    assert sum(pq.read_metadata(shard.random_access()).num_rows for shard in remote.shards()) == 20
    assert [(name, values.tobytes()) for name, values in reader.items()] == expected
    remote.run(features="mfcc", replace=True)
    assert [(name, values.tobytes()) for name, values in reader.items()] == expected


def test_an_object_that_is_replaced_at_once_by_one_of_its_size(remote, corpus, inline):
    corpus.add("a", suffix="wav")
    remote.upload()
    for _ in range(3):
        StoragePath(f"{remote.url}/audio/a.wav").write(corpus.write("a.wav").read_bytes())
        assert remote.run().computed == 1


def test_two_stars_also_match_the_top_level(remote, corpus, inline):
    (corpus.audio / "deep/er").mkdir(parents=True)
    for name in "top.wav", "deep/er/low.wav", "deep/._low.wav", "other.flac":
        corpus.write(name, format="WAV")
    run(f"{remote.upload().url}/audio/**/*.wav", corpus.out)
    assert sorted(melmill.open(corpus.out)) == ["low", "top"]


def test_the_user_may_choose_an_endpoint_in_a_url(remote, corpus, inline, server, monkeypatch):
    monkeypatch.setenv(storage.CHOSEN_ENDPOINTS, "[]")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    host = server["AWS_ENDPOINT_URL"].removeprefix("http://")
    url = f"s3://{s3.BUCKET}/chosen?scheme=http&region=us-east-1&endpoint_override={host}"
    corpus.fill(1).run(output=url)
    assert next(iter(melmill.open(url).cuts())).load_features().shape == (100, 80)


def test_wrong_keys_give_a_message(remote, corpus, cli, monkeypatch):
    corpus.fill(1)
    remote.upload()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    status, _, err = cli("run", remote.manifest, "-o", remote.out)
    assert (status, "cannot read s3://" in err, "wrong-secret" in err) == (2, True, False)


def test_audio_over_http_through_fsspec(corpus, inline):
    corpus.fill(2).run()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=corpus.audio)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        for cut in corpus.cuts:
            source_of(cut).update(type="url", source=f"http://127.0.0.1:{web.server_port}/{cut['id']}.flac")
        assert corpus.run(output=corpus.folder / "web").computed == 2
        assert contents(corpus.folder / "web") == contents(corpus.out)
        corpus.write("cut0.flac")
        assert corpus.run(output=corpus.folder / "web").computed == 1
        web.shutdown()


def test_several_outputs_are_stored_loaded_and_exported_there(remote, corpus, inline, cli, tmp_path):
    fields = {"audio": "waveform", "f0": "pitch"}
    corpus.fill(6).run(fields=fields)
    remote.upload().run(fields=fields)
    options = {"fields": list(fields), "batch_seconds": 1.5, "crop_seconds": 0.5}
    far, near = (melmill.open(out).to_torch(**options) for out in (remote.out, corpus.out))
    for batch, expected in zip(far, near, strict=True):
        assert batch["id"] == expected["id"] and all(batch[name].equal(expected[name]) for name in fields)
    for to in "huggingface", "webdataset", "nemo", "audiofolder", "shar":
        target = StoragePath(f"{remote.url}/{to}")
        for output in target.url, tmp_path / to:
            status, _, errors = cli("export", remote.out, "--to", to, "--audio", "flac", "-o", output)
            assert status == 0, errors
        assert sorted(target.children()) == sorted(path.name for path in (tmp_path / to).iterdir())
        run(target.url, tmp_path / f"from {to}")
        assert contents(tmp_path / f"from {to}") == contents(corpus.out)
