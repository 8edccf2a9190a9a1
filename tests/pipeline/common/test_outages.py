"""A real S3 server, behind a proxy that fails for a while."""

import time

import pytest

import melmill
from melmill.common import outages
from melmill.common.storage import StoragePath
from tests import s3
from tests.pipeline.support import contents, shards

pytestmark = pytest.mark.slow


class Outage:
    """Every request fails for some seconds, from the first one whose head has all the `marks`."""

    def __init__(self):
        self.marks = self.began = self.only = None

    def plan(self, kind, seconds, *marks):
        self.kind, self.seconds, self.marks, self.began = kind, seconds, marks, None

    def __call__(self, head):
        if self.began is None and self.marks and all(mark in head for mark in self.marks):
            self.began = time.monotonic()
        is_failing = self.began is not None and time.monotonic() < self.began + self.seconds
        return self.kind if is_failing and (self.only or "") in head else None


@pytest.fixture
def outage(remote, corpus, monkeypatch):
    corpus.fill(6).run()
    remote.upload()
    monkeypatch.setenv(outages.PATIENCE, "120")
    with s3.proxy(remote.server["AWS_ENDPOINT_URL"], 0, fault := Outage()) as (endpoint, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield fault


@pytest.mark.parametrize(
    "kind, seconds, marks",
    [
        ("drop", 7, ("GET ", "cuts.jsonl.gz")),
        ("drop", 12, ("GET ", "cut3.flac")),
        ("busy", 7, ("PUT ", "/shards/")),
        ("stall", 14, ("PUT ", "/out/index.parquet")),
    ],
)
def test_a_pause_costs_nothing(remote, corpus, outage, kind, seconds, marks):
    outage.plan(kind, seconds, *marks)
    summary = remote.run(executor="local", decode_timeout=8)
    assert outage.began and (summary.computed, summary.rejected) == (6, 0)
    assert contents(remote.out) == contents(corpus.out)


def test_an_object_that_fails_alone_costs_only_its_cut(remote, outage, inline):
    outage.only = "cut3.flac"
    outage.plan("busy", 1000, "GET ", "cut3.flac")
    summary = remote.run()
    assert (summary.computed, summary.rejects) == (5, {"unreadable": 1})


def test_a_store_that_stays_away_fails_the_run_and_keeps_what_is_finished(
    remote, corpus, outage, monkeypatch, inline
):
    all_cuts, corpus.cuts = corpus.cuts, corpus.cuts[:1]
    remote.out = corpus.folder / "from-s3"
    remote.upload().run()
    corpus.cuts = all_cuts
    monkeypatch.setenv(outages.PATIENCE, "4")
    monkeypatch.setattr("melmill.audio.fetch.AHEAD", 1)
    outage.plan("drop", 1000, "GET ", "cut1.flac")
    with pytest.raises(melmill.Failed, match="s3://corpus has not answered"):
        remote.upload().run(shard_hours=1 / 3600)
    assert list(melmill.open(remote.out)) == ["cut0"] and len(shards(remote.out)) > 1
    outage.plan(None, 0)
    summary = remote.run(trust_stored=True)
    assert summary.reused > 1 and contents(remote.out) == contents(corpus.out)


def test_a_missing_file_a_denied_request_and_a_wrong_address_are_not_waited_for(remote, outage, monkeypatch):
    monkeypatch.setattr(outages, "retried", lambda *_: pytest.fail("it waits"))
    manifest = StoragePath(remote.manifest)
    assert manifest.exists()
    with pytest.raises(FileNotFoundError):
        (manifest.parent / "absent").read()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        manifest.read()
    outage.plan("drop", 1000, "elsewhere")
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        StoragePath("s3://elsewhere/cuts.jsonl").read()
