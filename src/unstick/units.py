"""Durations and sizes, as people write and read them."""

from unstick.errors import UsageError

MB = 1 << 20
GB = 1 << 30
UNLIMITED = float("inf")

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {
    prefix + suffix: 1 << 10 * power for power, prefix in enumerate("kmgt", start=1) for suffix in ("", "b", "ib")
}


def parse_seconds(text: str) -> float:
    return _parse(text, _SECONDS, "a time, such as 90s, 5m or 1h")


def parse_bytes(text: str) -> int:
    return int(_parse(text, _BYTES, "a size with a unit, such as 800M or 4G"))


def _parse(text: str, units: dict[str, float] | dict[str, int], wanted: str) -> float:
    lowered = text.strip().lower()
    number = lowered.rstrip("abcdefghijklmnopqrstuvwxyz")
    try:
        value = float(number) * units[lowered[len(number) :]]
    except ValueError, KeyError:
        value = 0
    if not 0 < value < UNLIMITED:
        raise UsageError(f"{text!r} is not {wanted}")
    return value


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    count, unit = (seconds / 60, "min") if seconds < 7200 else (seconds / 3600, "h")
    return f"{round(count, 1):g} {unit}" if count < 10 else f"{count:,.0f} {unit}"


def size(count: float) -> str:
    return f"{count / GB:,.1f} GB" if count >= GB else f"{count / MB:.0f} MB"


def cpu_and_memory(seconds: float, memory: int) -> str:
    return f"{duration(seconds)} of CPU and {size(memory)}"
