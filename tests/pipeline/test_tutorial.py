"""The second tutorial runs as it is written, with a smaller Whisper."""

import csv
import re
import shlex

import datasets
import pytest
import soundfile

import melmill
from tests.long_recording import RATE, long_recording
from tests.material import ROOT

pytestmark = pytest.mark.slow
CORRECTION = "This is what was said."


def correct_first_text(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    row = next(row for row in rows if row[0].lstrip("'") in melmill.open("tts"))
    row[1] = CORRECTION
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return row[0].lstrip("'")


def test_from_long_recordings_to_a_resumed_training_loop_and_an_export(
    tmp_path, monkeypatch, inline, cli, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "talks").mkdir()
    for number in range(2):
        soundfile.write(f"talks/{number}.flac", long_recording(seed=number)[: 18 * RATE], RATE)
    page = (ROOT / "docs/tutorial-tts.md").read_text().replace("whisper-small", "whisper-tiny")
    names = {}
    printed = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
            printed.append([line.split(" ", 1) for line in capsys.readouterr().out.splitlines()])
        for command in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            if "--edits" in command:
                edited = correct_first_text(tmp_path / "tts/report-edits.csv")
            status, _, errors = cli(*shlex.split(command)[1:])
            assert status == 0, errors
    ids = list(melmill.open("tts"))
    trained, resumed, _ = printed
    assert float(trained[-1][0]) < float(trained[0][0])
    assert len(resumed) > 1 and sorted(one for _, batch in resumed for one in eval(batch)) == sorted(ids)
    rows = names["rows"].remove_columns("audio")
    assert list(rows["id"]) == ids and rows[ids.index(edited)]["text"] == CORRECTION
    assert list(rows["text_model"]) == [None if one == edited else "openai/whisper-tiny" for one in ids]
    assert all(row["text"] and row["dnsmos"] >= 2.5 and len(row["codes"][0]) == 8 for row in rows)
    assert (
        "whisper-tiny" in (tmp_path / "shared/README.md").read_text().partition("Labels that models made")[2]
    )
