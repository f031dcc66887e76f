"""Converts the output of student code to size-limited JSON data."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

# Converters from an array. Handouts rarely specify a table's type, so code may expect any of these.
CONTAINERS: Mapping[str, Callable[[Any], Any]] = {
    "array": np.array,
    "list": np.ndarray.tolist,
    "dict": lambda table: dict(enumerate(table.tolist())),
}
_MAX_DEPTH = 6
_MAX_RESULT_PARTS = 8
_MAX_STRING_LENGTH = 40


class _SizeLimitError(Exception):
    """The value has too many items, or is nested too deeply."""


def serialize_result(value: Any, size_limit: int) -> Any:
    """Convert `value` to numbers, short strings, lists and `{"dict": pairs}`.

    An unsupported object, or one with more than `size_limit` items, becomes `{"other": type_name}`.
    """
    # The limit applies to each part of a short tuple, so a long history does not hide the answer.
    if isinstance(value, tuple | list) and len(value) <= _MAX_RESULT_PARTS:
        return [_serialize_item(item, size_limit) for item in value]
    return _serialize_item(value, size_limit)


def _serialize_item(value: Any, size_limit: int) -> Any:
    remaining_size = size_limit

    def convert_item(item: Any, depth: int) -> Any:
        nonlocal remaining_size
        remaining_size -= (
            item.size if isinstance(item, np.ndarray) and item.dtype.kind in "biuf" else 1
        )
        if remaining_size < 0 or depth > _MAX_DEPTH:
            raise _SizeLimitError
        if item is None or isinstance(item, str):
            return item and str(item)[:_MAX_STRING_LENGTH]
        if isinstance(item, np.ndarray | np.generic):
            if item.dtype.kind in "biuf":
                return (item.astype(float) if item.dtype.kind == "f" else item).tolist()
            return convert_item(item.tolist(), depth + 1)
        if isinstance(item, int):
            return int(item) if abs(int(item)) < 2**53 else float("inf")
        if isinstance(item, complex):
            return item.real if abs(item.imag) < 1e-9 else str(item)
        if isinstance(item, Mapping) or _is_series_by_state(item):
            return {
                "dict": [
                    [convert_item(key, depth + 1), convert_item(part, depth + 1)]
                    for key, part in item.items()
                ]
            }
        if hasattr(item, "toarray") or hasattr(item, "__array__"):
            return convert_item(
                item.toarray() if hasattr(item, "toarray") else np.asarray(item), depth + 1
            )
        if hasattr(item, "__float__"):
            return float(item)
        if isinstance(item, Iterable) and not isinstance(item, set | frozenset):
            return [
                convert_item(part, depth + 1) for part in itertools.islice(item, size_limit + 1)
            ]
        return {"other": type(item).__name__[:_MAX_STRING_LENGTH]}

    try:
        return convert_item(value, 0)
    except _SizeLimitError:
        return {"other": f"very large {type(value).__name__[:_MAX_STRING_LENGTH]}"}
    except Exception:
        return {"other": type(value).__name__[:_MAX_STRING_LENGTH]}


def _is_series_by_state(item: Any) -> bool:
    return type(item).__name__ == "Series" and item.index.dtype.kind in "iu"
