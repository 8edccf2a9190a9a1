"""Numbers as people read them."""


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def amount(size: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def in_hours(hours: float) -> str:
    return f"{hours:,.2f} h" if hours >= 0.1 or not hours else f"{hours:.2g} h"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: object) -> str:
    """Arrow takes only valid Unicode, and file names need not be that."""
    return str(text).encode(errors="backslashreplace").decode()
