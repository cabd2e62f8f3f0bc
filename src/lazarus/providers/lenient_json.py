"""Reading JSON that may have any shape."""

import json
from typing import Any, cast

from lazarus.data.text import scrub

_DEEPEST = 100


class Json:
    """A value in which whatever is missing, or of the wrong type, reads as empty."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, data: bytes | str) -> "Json":
        """Empty if `data` is not JSON. Half a surrogate pair is kept, as the next delta may complete it."""
        try:
            return cls(json.loads(data.decode(errors="replace") if isinstance(data, bytes) else data))
        except (ValueError, RecursionError):
            return cls()

    def __getitem__(self, key: str) -> "Json":
        return Json(self.fields.get(key))

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def fields(self) -> dict[str, Any]:
        value = self.value
        return cast(dict[str, Any], value) if isinstance(value, dict) else {}

    @property
    def items(self) -> "list[Json]":
        value = self.value
        return [Json(item) for item in cast(list[Any], value)] if isinstance(value, list) else []

    @property
    def first(self) -> "Json":
        return next(iter(self.items), Json())

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def count(self) -> int:
        return int(self.amount or 0)

    @property
    def amount(self) -> float | None:
        return float(self.value) if type(self.value) in (int, float) and 0 <= self.value < 2**40 else None

    @property
    def source(self) -> str:
        """A string as it is, and anything else as JSON: servers give a call's arguments either way."""
        if self.value is None or isinstance(self.value, str):
            return self.text
        return json.dumps(storable(self.value), ensure_ascii=False)


def storable(value: Any, depth: int = 0) -> Any:
    """A copy that any JSON encoder takes: no lone surrogates, and nothing nested absurdly deep."""
    if isinstance(value, str):
        return scrub(value)
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return {scrub(key): storable(item, depth + 1) for key, item in cast(dict[str, Any], value).items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in cast(list[Any], value)]
    return value
