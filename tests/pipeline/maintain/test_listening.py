"""`report --listen`, read as text and opened in Chromium."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
import soundfile

from tests.material import babble
from tests.pipeline.support import RATE

pytestmark = pytest.mark.usefixtures("inline")


def sounds_in(html):
    return [
        soundfile.read(io.BytesIO(base64.b64decode(one)))
        for one in re.findall('data:audio/ogg;base64,([^"]*)', html)
    ]


def section_of(page, title):
    return page.partition(f"<h2>{title}</h2>")[2].partition("</section>")[0]


@pytest.fixture
def graded(corpus):
    """Each cut has a tone whose pitch tells its `grade`."""
    for grade in range(10):
        tone = 0.3 * np.sin(2 * np.pi * (300 + 100 * grade) * np.arange(RATE) / RATE)
        cut = corpus.add(f"cut{grade}", samples=tone * (grade > 0) + babble(RATE, grade) / 50)
        words = [["WORDS", 0, 0.3, 0.9], ["OF", 0.3, 0.2, 0.1], [f"cut{grade}", 0.5, 0.4, 0.9]]
        cut["supervisions"][0] |= {"speaker": f"<s{grade % 2}>", "alignment": {"word": words}}
        cut["custom"] = {"grade": grade}
    corpus.run(filter="grade >= 5", filter_audio="level > -30")
    return corpus


def test_both_sides_of_a_threshold_play_and_no_audio_is_there_without_the_flag(graded, cli):
    cli("report", graded.out)
    assert "data:audio" not in (graded.out / "report.html").read_text()
    (graded.audio / "cut7.flac").unlink()
    assert cli("report", graded.out, "--listen")[0] == 0
    page = (graded.out / "report.html").read_text()
    grades = section_of(page, "Listen: grade")
    pitches = [np.abs(np.fft.rfft(samples, rate)).argmax() for samples, rate in sounds_in(grades)]
    assert pitches == [500, 600, 700, 800, 900] and grades.count("cannot be reached") == 1
    assert re.findall('class="badge[^>]*>(\\w+)', grades) == ["dropped"] * 3 + ["published"] * 3
    assert "<td><b>5 (now)</b></td><td>0.0014 h</td>" in grades and "<mark>OF</mark>" in grades
    assert "Listen: level" in page and "&lt;s1&gt;" in section_of(page, "The largest speakers")
    assert not re.search(r'(src|href)="(?!data:|\./)', page)


def test_the_page_keeps_to_its_size(graded, cli, monkeypatch):
    monkeypatch.setattr("melmill.maintain.report_pages.players.MOST_BYTES", 20_000)
    cli("report", graded.out, "--listen")
    page = (graded.out / "report.html").read_text()
    assert (
        0 < sum(map(len, re.findall('data:audio/ogg;base64,([^"]*)', page))) <= 20_000 and "no room" in page
    )


@pytest.mark.slow
def test_the_players_play_in_chromium_and_the_page_fits_a_phone(graded, cli):
    from playwright.sync_api import sync_playwright

    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    cli("report", graded.out, "--listen")
    cli("report", graded.out, "--listen", "--cut", "cut8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(
            viewport={"width": 390, "height": 800}
        )
        for name in "report.html", "cut.html":
            page.goto((graded.out / name).as_uri())
            page.click("h1")
            page.evaluate("document.querySelector('audio').play()")
            page.wait_for_timeout(100)
            ended = "audio => audio.ended || new Promise(done => audio.onended = () => done(true))"
            assert page.locator("audio").first.evaluate(ended)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        picture, word = (page.locator(one).last.bounding_box() for one in (".timeline", ".word"))
        assert (word["x"] - picture["x"]) / picture["width"] == pytest.approx(0.5, abs=0.01)
        assert page.locator(".turn").inner_text() == "<s0>"
