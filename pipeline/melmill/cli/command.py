"""The `melmill` command: parse, call one command, and print."""

import atexit
import ctypes
import gc
import importlib
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any, NamedTuple

from melmill.cli.parser import parse
from melmill.common.errors import MelmillError, Refused, explained
from melmill.common.secret_urls import public_copy
from melmill.common.storage import choose_endpoint
from melmill.common.tables import do_without_pandas
from melmill.common.validation import updated
from melmill.common.words import for_terminal, show
from melmill.config.options import (
    CompactOptions,
    ExportOptions,
    FeaturesOptions,
    ReportOptions,
    RunOptions,
    StatusOptions,
    TagOptions,
    VerifyOptions,
)

COMMANDS: dict[str, type] = {
    "run": RunOptions,
    "features": FeaturesOptions,
    "status": StatusOptions,
    "tag": TagOptions,
    "verify": VerifyOptions,
    "compact": CompactOptions,
    "export": ExportOptions,
    "report": ReportOptions,
}
OK, FAILED, REFUSED, REJECTS, INTERRUPTED = 0, 1, 2, 3, 130


class Result(NamedTuple):
    values: dict[str, Any]
    words: str
    status: int


def execute(command: str, given: dict[str, Any]) -> Result:
    do_without_pandas()
    if command == "run":
        from melmill.config.resolve import resolve
        from melmill.runner.pipeline import run

        summary = run(job := resolve(given))
        has_too_many = summary.rejected + summary.unreachable > job.allowed_rejects(summary.cuts)
        has_failed = (has_too_many or summary.rejected == summary.cuts) and not summary.dry_run
        return Result(asdict(summary), str(summary), REJECTS if has_failed else OK)
    choose_endpoint(given.get("dataset", ""))
    # Each of the other commands has a module, with a function of its name and one that describes the result.
    module = importlib.import_module(f"melmill.maintain.{command}")
    values = getattr(module, command)(updated(COMMANDS[command](), given))
    return Result(values, module.describe(values), OK if values.get("ok", True) else FAILED)


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Keeps stdout for the result alone, whatever a library or a user's extractor prints meanwhile."""
    sys.stdout.flush()
    descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)  # Native code has buffers of its own.
        sys.stdout.flush()
        os.dup2(descriptor, 1)
        os.close(descriptor)


def collect_garbage_seldom() -> None:
    """Saves a quarter of the time of imports, which make many objects that are never freed."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # The command has this process to itself.
        arguments = sys.argv[1:]
        collect_garbage_seldom()
    as_json = "--json" in arguments
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, given = parse(COMMANDS, arguments)
        with explained(f"finish `melmill {command}`"), printing_to_stderr():
            result = execute(command, given)
    except MelmillError as error:
        if "--debug" in arguments:
            show(for_terminal("".join(traceback.format_exception(error))), sys.stderr)
        show(for_terminal(f"melmill: {error}"), sys.stderr)
        if as_json:
            show(json.dumps({"error": str(error)}), sys.stdout)
        return REFUSED if isinstance(error, Refused) else FAILED
    except KeyboardInterrupt:
        show("melmill: stopped. What was stored is kept: the same command goes on from there.", sys.stderr)
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
    show(for_terminal(result.words), sys.stderr if as_json else sys.stdout)
    if as_json:
        show(json.dumps(public_copy(result.values)), sys.stdout)
    return result.status
