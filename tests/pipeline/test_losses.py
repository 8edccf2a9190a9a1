"""Stored features outlive an empty manifest, audio that has gone, and a store's bad minute."""

import http.server
import json
import shutil
import threading

import pytest

import melmill
from tests.pipeline.support import contents, make_cut, published, rejects, shard_ids, snapshot, source_of


@pytest.fixture
def done(corpus, inline):
    corpus.fill(4).run()
    return corpus


@pytest.mark.parametrize("text", ["", "\n\r\n"])
def test_an_empty_manifest_is_refused(done, cli, text):
    expected = contents(done.out)
    done.manifest.write_text(text)
    status, _, err = cli("run", done.manifest, "-o", done.out)
    assert (status, "the inputs hold no cuts" in err, contents(done.out)) == (2, True, expected)


def test_steps_that_leave_nothing_are_refused(done):
    with pytest.raises(melmill.Refused, match="the steps filter out every cut"):
        done.run(min_duration=99)


def test_a_run_says_how_many_cuts_it_removes(done, cli):
    del done.cuts[:3]
    done.add("new")
    assert "would remove 3 cuts" in cli("run", done.save(), "-o", done.out, "--dry-run")[1]
    _, out, err = cli("run", done.manifest, "-o", done.out, "--json")
    assert (json.loads(out)["removed"], "removed 3 cuts" in err) == (3, True)
    assert done.run().removed == 0


def without_the_audio_of_cut1(done):
    """Takes the cut out of the publication, and then names it again while its file is away."""
    everything = done.cuts
    done.cuts = [cut for cut in everything if cut["id"] != "cut1"]
    done.run()
    done.cuts = everything
    (done.audio / "cut1.flac").rename(done.folder / "away")
    done.run()
    assert rejects(done.out) == {"cut1": "missing"}


def test_compact_keeps_rows_whose_audio_is_gone(done, cli):
    expected = contents(done.out)
    without_the_audio_of_cut1(done)
    for _ in range(2):
        assert "Kept 1 row" in cli("compact", done.out)[1]
        assert shard_ids(done.out) == ["cut0", "cut2", "cut3"]
    assert (done.run(trust_stored=True).reused, contents(done.out)) == (4, expected)
    assert cli("compact", done.out)[0] == cli("verify", done.out)[0] == 0
    assert (shard_ids(done.out), contents(done.out)) == ([cut["id"] for cut in done.cuts], expected)


def test_compact_drops_them_when_told_to(done, cli):
    without_the_audio_of_cut1(done)
    cli("compact", done.out)
    assert json.loads(cli("compact", done.out, "--drop-missing", "--json")[1])["kept_rows"] == 0
    assert (done.run(trust_stored=True).reused, rejects(done.out)) == (3, {"cut1": "missing"})


def test_kept_rows_are_reused_when_the_audio_is_back(done, cli):
    without_the_audio_of_cut1(done)
    cli("compact", done.out)
    (done.folder / "away").rename(done.audio / "cut1.flac")
    assert done.run().reused == 4
    done.check()


def test_a_transcript_is_fixed_without_the_audio(done):
    expected = contents(done.out)
    shutil.rmtree(done.audio)
    done.cuts[2]["supervisions"][0]["text"] = "FIXED"
    assert (done.run(trust_stored=True).reused, contents(done.out)) == (4, expected)
    assert published(done.out)[2]["supervisions"][0]["text"] == "FIXED"


def test_trust_does_not_reach_to_another_span(done):
    shutil.rmtree(done.audio)
    done.cuts[2]["duration"] = 0.5
    assert (done.run(trust_stored=True).reused, rejects(done.out)) == (3, {"cut2": "missing"})


def test_verify_does_not_condemn_rows_whose_audio_has_changed(done, cli):
    done.write("cut0.flac")
    (done.audio / "cut1.flac").unlink()
    result = json.loads(cli("verify", done.out, "--sources", "--json")[1])
    assert (result["ok"], result["recomputed"], sum(result["not_compared"].values())) == (True, 2, 2)


def test_verify_does_not_condemn_another_backend_or_resampler(corpus, inline, cli, monkeypatch):
    corpus.fill(2).add("resampled", rate=8000)
    corpus.run(backend="torch", encoding="float32")
    with monkeypatch.context() as patch:
        patch.setattr("melmill.config.job.resampler_in_use", lambda: "sox")
        result = json.loads(cli("verify", corpus.out, "--recompute", 9, "--json")[1])
    assert (result["ok"], result["recomputed"]) == (True, 2)
    assert corpus.run(encoding="float32").reused == 3


def test_a_reader_that_compact_left_behind_is_told_to_reopen(done, cli):
    dataset, before = melmill.open(done.out), snapshot(done.out / "shards")
    del done.cuts[0]
    done.run()
    cli("compact", done.out)
    assert snapshot(done.out / "shards") != before
    with pytest.raises(melmill.MelmillError, match="(?i)open (it|the dataset) again|reopen") as caught:
        dataset["cut0"]
    assert "damaged" not in str(caught.value)


class Server(http.server.BaseHTTPRequestHandler):
    """Serves one file. `server.fault` says what goes wrong with each GET, by its number."""

    def do_HEAD(self):
        self.answer(None, has_body=False)

    def do_GET(self):
        self.server.requests += 1
        self.answer(self.server.fault(self.server.requests), has_body=True)

    def answer(self, fault, has_body):
        if fault == "busy":
            return self.send_error(503)
        body = whole = self.server.content
        if "Range" in self.headers and fault != "no ranges":
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            body = whole[int(first) : int(last or len(whole)) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(whole)}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if has_body:
            self.wfile.write(body[: len(body) // 2] if fault == "cut off" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(params=[("wav", 600), ("flac", 600), ("wav", 3)], ids=str)
def served(corpus, inline, monkeypatch, request):
    """A server, and a corpus that it serves. A large file is read by ranges."""
    monkeypatch.setattr("melmill.audio.retries.RETRY_DELAYS", (0, 0))
    suffix, seconds = request.param
    path = corpus.write(f"a.{suffix}", seconds)
    corpus.cuts = [make_cut(f"at{start}", path, seconds, start, 1) for start in (0, seconds - 1)]
    corpus.run(output=corpus.folder / "local")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.content, server.requests = path.read_bytes(), 0
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        for cut in corpus.cuts:
            source_of(cut).update(type="url", source=f"http://127.0.0.1:{server.server_port}/{path.name}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["busy", "cut off"])
def test_one_fault_of_transport_costs_nothing(corpus, served, fault):
    for failing in 1, 2, 3:
        served.requests = 0
        served.fault = lambda number, failing=failing: fault if number == failing else None
        assert corpus.run(output=(out := corpus.folder / f"out{failing}")).rejected == 0
        assert contents(out) == contents(corpus.folder / "local")


@pytest.mark.parametrize("fault", ["busy", "cut off"])
def test_a_lasting_fault_of_transport_is_no_verdict(corpus, served, fault):
    served.fault = lambda _: fault
    corpus.run()
    assert set(rejects(corpus.out).values()) == {"unreadable"}
    served.fault = lambda _: None
    corpus.run()
    assert contents(corpus.out) == contents(corpus.folder / "local")


def test_a_server_that_ignores_ranges(corpus, served):
    served.fault = lambda _: "no ranges"
    corpus.run()
    assert contents(corpus.out) == contents(corpus.folder / "local")
