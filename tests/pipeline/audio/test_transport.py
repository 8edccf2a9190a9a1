"""A fault of transport is tried again, and is never taken for a fault of the audio."""

import http.server
import threading

import pytest

from tests.pipeline.support import contents, make_cut, rejects, source_of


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
