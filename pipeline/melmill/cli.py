"""The `melmill` command: parse, call one command, and print."""

import ctypes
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

from melmill.errors import MelmillError, Refused, explained
from melmill.flags import make_parsers
from melmill.secret_urls import public_copy
from melmill.validation import unknown
from melmill.words import for_terminal

OK, FAILED, REFUSED, REJECTS, INTERRUPTED = 0, 1, 2, 3, 130


class Result(NamedTuple):
    values: dict[str, Any]
    words: str
    status: int


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    parsers = make_parsers()
    if not arguments or arguments[0] not in parsers.keys() - {""}:
        parsers[""].parse_args(arguments)
        parsers[""].error("name a command first")
    parser = parsers[arguments[0]]
    known, extra = parser.parse_known_intermixed_args(arguments[1:])
    if extra and extra[0].startswith("-"):
        flags = list(parser._option_string_actions)
        raise unknown("flag", extra[0].partition("=")[0], flags, f"see `{parser.prog} --help`")
    if extra:
        parser.error(f"unexpected argument {extra[0]!r}")
    return arguments[0], {key: value for key, value in vars(known).items() if key not in ("json", "debug")}


def execute(command: str, given: dict[str, Any]) -> Result:
    importlib.import_module("melmill.tables").do_without_pandas()
    module = importlib.import_module(f"melmill.commands.{command}")
    if command == "run":
        from melmill.config.options import resolve

        summary = module.run(options := resolve(given))
        has_too_many = summary.rejected + summary.unreachable > options.allowed_rejects(summary.cuts)
        has_failed = (has_too_many or summary.rejected == summary.cuts) and not options.dry_run
        return Result(asdict(summary), str(summary), REJECTS if has_failed else OK)
    if "dataset" in given:
        importlib.import_module("melmill.storage").choose_endpoint(given["dataset"])
    values = getattr(module, command)(**given)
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


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    as_json = "--json" in arguments
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, given = parse(arguments)
        with explained(f"finish `melmill {command}`"), printing_to_stderr():
            result = execute(command, given)
    except MelmillError as error:
        if "--debug" in arguments:
            print(for_terminal("".join(traceback.format_exception(error))), file=sys.stderr)
        print(for_terminal(f"melmill: {error}"), file=sys.stderr)
        if as_json:
            print(json.dumps({"error": str(error)}))
        return REFUSED if isinstance(error, Refused) else FAILED
    except KeyboardInterrupt:
        print(
            "melmill: stopped. What was stored is kept: the same command goes on from there.", file=sys.stderr
        )
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
    stream = sys.stderr if as_json else sys.stdout
    print(
        for_terminal(result.words).encode(stream.encoding, "backslashreplace").decode(stream.encoding),
        file=stream,
    )
    if as_json:
        print(json.dumps(public_copy(result.values)))
    return result.status
