"""Makes the command line from the options that config/options.py declares."""

import argparse
import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

from melmill.common.errors import Refused
from melmill.common.validation import unknown
from melmill.config.flags import Flag, flags_of
from melmill.config.options import DatasetOptions
from melmill.version import VERSION


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # With abbreviations, a new flag could break a command that has worked so far.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message} (see `{self.prog} --help`)")


class OneValue(argparse.Action):
    """Refuses two different values for a flag that changes the result."""

    def __call__(self, parser: Any, given: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(given, self.dest)
        if earlier is not None and earlier != value:
            parser.error(f"{flag} is given twice, as {earlier!r} and as {value!r}: give only one")
        setattr(given, self.dest, value)


def make_parsers(commands: dict[str, type]) -> dict[str, Parser]:
    """Returns a parser for each command's options. The parser for `melmill` itself has the empty name."""
    top = Parser(prog="melmill", description="Speech corpora in, training features out.")
    top.add_argument("--version", action="version", version=f"melmill {VERSION}")
    subparsers = top.add_subparsers(dest="command", required=True)
    parsers = {"": top}
    for name, kind in commands.items():
        parser = parsers[name] = subparsers.add_parser(name, help=title_of(kind), description=kind.__doc__)
        for group in reversed(kind.__mro__[:-1]):
            is_own = group is kind or issubclass(group, DatasetOptions)
            holder = parser if is_own else parser.add_argument_group(title_of(group))
            for key in filter(flags_of(group).__contains__, inspect.get_annotations(group)):
                add_flag(holder, key, flags_of(group)[key], getattr(group, key))
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        parser.add_argument(
            "--debug", action="store_true", help="show the traceback of a failure, a worker's too"
        )
    parsers["run"].usage = "melmill run [INPUT...] -o DATASET [options]"
    return parsers


def title_of(kind: type) -> str:
    return (kind.__doc__ or "").lower().rstrip(".").replace("html", "HTML")


def add_flag(parser: Any, key: str, flag: Flag, default: Any) -> None:
    names = [*filter(None, [flag.short]), "--" + key.replace("_", "-")]
    words = f"{flag.help} (default: {default})".replace(".0)", ")") if default else flag.help
    if flag.is_positional:
        parser.add_argument(key, nargs="*" if flag.repeats else None, metavar=flag.value, help=words)
    elif flag.value:
        action = "append" if flag.repeats else "store" if flag.keeps_last else OneValue
        parser.add_argument(*names, metavar=flag.value, action=action, required=flag.is_required, help=words)
    elif flag.help:
        parser.add_argument(*names, action="store_true", default=None, help=words)


def parse(commands: dict[str, type], arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Returns the command, and the options that were given for it."""
    parsers = make_parsers(commands)
    if not arguments or arguments[0] not in commands:
        parsers[""].parse_args(arguments)
        parsers[""].error("name a command first")
    parser = parsers[arguments[0]]
    known, extra = parser.parse_known_intermixed_args(arguments[1:])
    if extra and extra[0].startswith("-"):
        flags = list(parser._option_string_actions)
        raise unknown("flag", extra[0].partition("=")[0], flags, f"see `{parser.prog} --help`")
    if extra:
        parser.error(f"unexpected argument {extra[0]!r}")
    given = vars(known).items()
    return arguments[0], {
        key: value for key, value in given if value is not None and key not in ("json", "debug")
    }
