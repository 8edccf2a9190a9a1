"""The docs name every public thing, their links lead somewhere, and the API's examples run."""

import doctest
import importlib
import re

import numpy as np
import pytest
import torch

import melmill
from melmill.cli.command import COMMANDS
from melmill.cli.parser import make_parsers
from tests import api_reference
from tests.material import ROOT, babble
from tests.pipeline.support import RATE, run, save

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_api_reference_is_what_the_docstrings_say():
    assert api_reference.PAGE.read_text() == api_reference.render(), "run: python -m tests.api_reference"


@pytest.mark.slow
def test_every_public_name_describes_its_arguments_and_has_an_example_that_runs(corpus, cluster, monkeypatch):
    monkeypatch.chdir(corpus.folder)
    for number in range(8):
        corpus.add(f"cut-{number}", 1 + number / 8)
    run(save(corpus.folder / "cuts.jsonl.gz", corpus.cuts), "fbank")
    run("cuts.jsonl.gz", "tts", features="bigvgan", fields={"audio": "waveform"})
    names = {"melmill": melmill, "torch": torch, "samples": babble(RATE, 0).astype(np.float32)}
    for module in map(importlib.import_module, api_reference.MODULES[1:]):
        names |= {name: getattr(module, name) for name in module.__all__}
    for name, value in api_reference.public_objects():
        for parameter in api_reference.parameters_of(value) or ():
            assert f"{parameter.name}: " in value.__doc__, name
        examples = doctest.DocTestParser().get_doctest(value.__doc__, dict(names), name, None, 0)
        assert examples.examples or isinstance(value, property), name
        assert not doctest.DocTestRunner().run(examples).failed, name


def test_the_docs_name_every_flag():
    text = "".join(page.read_text() for page in PAGES)
    flags = {flag for parser in make_parsers(COMMANDS).values() for flag in parser._option_string_actions}
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    assert flags - named <= {"-h"}


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_lead_somewhere(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), (target, anchor)
    for path in re.findall(r"`([\w/]+/\w+\.py)`", text if page.name == "development.md" else ""):
        assert (ROOT / path).exists() or (ROOT / "pipeline/melmill" / path).exists(), path
