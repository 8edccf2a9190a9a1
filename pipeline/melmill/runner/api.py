"""`melmill.run`."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from melmill.common.errors import explained
from melmill.config.options import RunOptions
from melmill.config.resolve import resolve
from melmill.runner import pipeline
from melmill.runner.summary import Summary

P = ParamSpec("P")


def with_signature_of(options: Callable[P, Any]) -> Callable[[Any], Callable[P, Summary]]:
    """Gives a function the parameters of an options class, for editors, type checkers and `help`."""

    def decorate(function: Any) -> Callable[P, Summary]:
        function.__signature__ = inspect.signature(options).replace(return_annotation=Summary)
        return function

    return decorate


@with_signature_of(RunOptions)
def run(inputs: Any = (), output: Any = None, **options: Any) -> Summary:
    """Computes the cuts that a dataset lacks, and publishes it, as `melmill run` does.

    Args:
        inputs: A path, a pattern or a URL, a list of those, or a Lhotse `CutSet`.
        output: The dataset's folder or URL.
        **options: The flags of `melmill run`, with `_` for `-`. `features` may also be a mapping or a Lhotse
            extractor. `fields` maps names to any of those, `set` is a mapping, and `steps` a list as in a
            config.

    Returns:
        A `Summary`. Rejected cuts are counted there, and raise nothing.

    Raises:
        Refused: The options or the inputs are wrong.
        Failed: The work stopped. What was stored or published before is intact.

    Example:
        >>> summary = melmill.run("cuts.jsonl.gz", "fbank", min_duration=0.5, quiet=True)
        >>> summary.cuts == summary.computed + summary.reused + summary.rejected
        True
    """
    with explained("finish the run"):
        return pipeline.run(resolve({"inputs": inputs, "output": output, **options}))
