import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread
from scipy import signal

from tests.material import babble

HOSTILE = "<script>alert(1)</script>\"'><img src=x onerror=y> & مرحبا"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "

    def pictures(self):
        sources = [
            found["src"].removeprefix("data:image/png;base64,") for tag, found in self.tags if tag == "img"
        ]
        return [imread(io.BytesIO(base64.b64decode(source))) for source in sources]


@pytest.fixture
def done(corpus, inline):
    corpus.fill(3)
    corpus.add("hushed", samples=np.zeros(16000))
    corpus.add("hum", samples=signal.lfilter(*signal.butter(8, 0.15), babble(16000)))
    corpus.add("loud", samples=np.clip(30 * babble(16000), -1, 1)).update(id=HOSTILE)
    corpus.cuts[-1]["supervisions"][0]["text"] = f"said {HOSTILE}"
    corpus.add("short", 0.001).update(id=f"bad {HOSTILE}")
    corpus.run()
    return corpus


def test_the_report_shows_what_is_wrong_and_keeps_text_as_text(done, cli):
    assert cli("report", done.out)[0] == 0
    page = Page(done.out / "report.html")
    for words in f"said {HOSTILE}", f"bad {HOSTILE}", "hushed", "hum", "--min-duration", "kernel", "decode":
        assert words in page.text
    assert (page.text.count("(1 cut)"), "cut0" in page.text) == (3, False)
    assert [picture.shape[:2] for picture in page.pictures()] == [(80, 100)] * 3
    assert not [tag for tag, found in page.tags if tag in ("script", "link") or "onerror" in found]
    links = [(tag, found["href"]) for tag, found in page.tags if "href" in found]
    assert links == [("a", "./report-suspicious.csv")]


def test_one_cut(done, cli):
    assert cli("report", done.out, "--cut", "hum", "-o", path := done.folder / "hum.html")[0] == 0
    (picture,) = Page(path).pictures()
    assert picture[..., :3].sum(axis=(1, 2)).argmax() > 45  # low sound is bright near the bottom
    assert cli("report", done.out, "--cut", "nobody")[0] == 2
    assert cli("report", done.out, "-o", done.out / "index.parquet")[0] == 2


def test_the_page_does_not_grow_with_the_dataset(corpus, inline, cli):
    silent, short = corpus.add("silent", samples=np.zeros(1600)), corpus.add("short", 0.001)
    corpus.cuts = [cut | {"id": f"{n}{cut['id']}{'x' * 500}"} for n in range(1000) for cut in (silent, short)]
    corpus.run()
    cli("report", corpus.out)
    assert (corpus.out / "report.html").stat().st_size < 30_000
