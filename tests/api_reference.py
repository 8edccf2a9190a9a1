"""Makes docs/api.md of the public names' docstrings. `python -m tests.api_reference` writes the file."""

import importlib
import inspect
import re
import textwrap

from tests.material import ROOT

PAGE = ROOT / "docs/api.md"
MODULES = ("melmill", "melmill.lhotse", "melmill.transformers", "melmill_kernels")
OPENING = """# API reference

These are the public names, apart from `melmill.__version__`. The examples assume a manifest `cuts.jsonl.gz`
with a cut `cut-7`, and one second of 16 kHz audio in the NumPy array `samples`. `fbank` is the manifest's
dataset, and `tts` is one with `features="bigvgan"` and `fields={"audio": "waveform"}`.
"""


def public_objects():
    """Yields the full name and the object of each public function, class, method and property."""
    for module in map(importlib.import_module, MODULES):
        for name in sorted(set(module.__all__) - {"__version__"}, key=lambda name: (name[0].isupper(), name)):
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            if name == "Dataset":
                members = [pair for pair in vars(value).items() if not pair[0].startswith("_")]
                yield from ((f"{name}.{key}", member) for key, member in members)


def parameters_of(value):
    """Returns the parameters that our own code declares. `melmill.run` lists its options by their flags."""
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if hasattr(value, "config_type"):
        function = value.__init__
    if not inspect.isfunction(function) or hasattr(value, "__dataclass_fields__") or is_error(value):
        return None
    bare = type(function)(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return [one for name, one in inspect.signature(bare).parameters.items() if name != "self"]


def is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def as_markdown(paragraph):
    title, _, rest = paragraph.partition(":\n")
    rest = textwrap.dedent(rest)
    if title == "Example":
        return f"```pycon\n{rest}\n```"
    if title in ("Args", "Raises"):
        entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", rest)]
        verb = "Raises " if title == "Raises" else ""
        return "\n".join(f"- {verb}`{name}`: {text}" for name, _, text in entries)
    return f"Returns {rest[0].lower()}{rest[1:]}" if title == "Returns" else paragraph


def section(name, value):
    parameters = parameters_of(value)
    heading = "##" if name.startswith("melmill") else "###"
    call = [] if parameters is None else [f"`{name.rpartition('.')[2]}{inspect.Signature(parameters)}`"]
    paragraphs = map(as_markdown, inspect.cleandoc(value.__doc__).split("\n\n"))
    return "\n\n".join([f"{heading} `{name}`", *call, *paragraphs]) + "\n"


def render():
    return "\n".join([OPENING, *(section(name, value) for name, value in public_objects())])


if __name__ == "__main__":
    PAGE.write_text(render())
