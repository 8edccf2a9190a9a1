"""Functions that tests name with `--score python:`."""

import os

import numpy as np

NAME = "python:tests.pipeline.own_scores"


def note(cut):
    if (path := os.environ.get("SCORED")) and cut.id != "test":
        with open(path, "a") as file:
            print(cut.id, file=file)


def facts(samples, cut):
    note(cut)
    text = cut.supervisions[0].text if cut.supervisions else None
    return {"seconds": len(samples) / 16000, "shout": text and f"=<b>{text.lower()}</b>"}


def loudest(samples, cut):
    note(cut)
    return np.abs(samples).max()


def fragile(samples, cut):
    faults = {"raises": lambda: 1 / 0, "crashes": os.abort, "nan": lambda: np.nan, "array": lambda: samples}
    return faults.get(cut.id, lambda: 1)()
