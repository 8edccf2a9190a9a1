"""`melmill features`: what `--features` takes."""

from typing import Any

from melmill.common.documents import read_text
from melmill.config import shipped
from melmill.config.features import PREFIXES
from melmill.config.options import FeaturesOptions
from melmill.extractors import EXTRACTORS

FILES = "YAML with a `type` and options, a config from Lhotse's to_yaml, or Kaldi's fbank.conf or mfcc.conf"


def features(_: FeaturesOptions) -> dict[str, Any]:
    found = {name: kind.about for name, kind in EXTRACTORS.items() if kind.about}
    for name, place in shipped.definitions().items():
        found.setdefault(name, read_text(place).partition("\n")[0].strip("# ."))
    found |= {f"{prefix}:{one.argument}": one.about for prefix, one in PREFIXES.items()}
    return {"features": found | {"FILE": FILES}}


def describe(result: dict[str, Any]) -> str:
    width = max(map(len, result["features"])) + 2
    return "\n".join(f"{name:{width}}{about}" for name, about in result["features"].items())
