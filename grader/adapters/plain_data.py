"""The JSON encoding of the values that pass between an instructor's tests and student code.

Both processes use it. Numbers, strings, containers and NumPy arrays are copied, and every other
object stays in the kernel and is referred to by a handle.
"""

import base64
import copy
import math
import numbers
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from decimal import Decimal
from typing import Any

import numpy as np
import numpy.random

MAX_ITEMS = 2_000_000  # per value; `limits.result_mb` also bounds its encoded size
_MAX_DEPTH = 32
_NUMERIC_KINDS = "biufc"

# Bound at import time, because student code can replace the attributes of a module.
_seed_random, _seed_numpy = random.seed, np.random.seed


class ValueTooLargeError(ValueError):
    """A value has more than `MAX_ITEMS` items, or is nested too deeply."""


def seed_generators(random_seed: int) -> None:
    """Seed the global generators, and the NumPy generators that are later created without a seed.

    These include the generators of gymnasium's environments and spaces.
    """
    _seed_random(random_seed)
    _seed_numpy(random_seed)
    vars(np.random.bit_generator)["randbits"] = random.Random(random_seed).getrandbits


def encode_value(value: Any, get_handle: Callable[[Any], Any]) -> Any:
    """Return `value` as JSON data. `get_handle` encodes each object that is not plain data."""
    remaining_items = MAX_ITEMS

    def encode_item(item: Any, depth: int) -> Any:
        nonlocal remaining_items
        kind = type(item)  # unlike `isinstance`, this reads no attribute of a proxy
        remaining_items -= item.size if issubclass(kind, np.ndarray) else 1
        if remaining_items < 0 or depth > _MAX_DEPTH:
            raise ValueTooLargeError(
                f"The value has more than {MAX_ITEMS:,} items or {_MAX_DEPTH} levels of nesting."
            )

        def encode_items(items: Any) -> list[Any]:
            return [encode_item(part, depth + 1) for part in items]

        if item is None or issubclass(kind, str):
            return item
        if issubclass(kind, bool | np.bool_):
            return bool(item)
        if issubclass(kind, numbers.Integral):
            return int(item)
        if issubclass(kind, numbers.Real | Decimal):
            return float(item)
        if issubclass(kind, numbers.Complex):
            return ["complex", float(item.real), float(item.imag)]
        if hasattr(kind, "__array__"):
            array = np.asarray(item)
            if array.dtype.kind in _NUMERIC_KINDS:
                content = base64.b64encode(array.tobytes()).decode()
                return ["array", array.dtype.str, array.shape, content]
            return ["object_array", array.shape, encode_items(array.flat)]
        if issubclass(kind, Mapping):
            pairs = [encode_items(pair) for pair in item.items()]
            factory = int if issubclass(kind, Counter) else getattr(item, "default_factory", None)
            if factory and depth < _MAX_DEPTH // 2:  # a factory may be recursive
                return ["defaultdict", pairs, encode_item(factory(), depth + 1)]
            return ["dict", pairs]
        if issubclass(kind, list | range | deque | Iterator | MappingView):
            return ["list", encode_items(item)]
        if issubclass(kind, tuple):
            return ["tuple", encode_items(item)]
        if issubclass(kind, Set):
            return ["frozenset" if issubclass(kind, frozenset) else "set", encode_items(item)]
        return ["handle", get_handle(item)]

    return encode_item(value, 0)


def decode_value(data: Any, resolve_handle: Callable[[Any], Any]) -> Any:
    """Invert `encode_value`, with `resolve_handle` as the inverse of its `get_handle`.

    `data` may be forged, in which case this raises ValueError, TypeError or RecursionError.
    """

    def decode_items(items: list[Any]) -> list[Any]:
        return [decode_value(item, resolve_handle) for item in items]

    match data:
        case None | bool() | int() | float() | str():
            return data
        case ["complex", float(real), float(imaginary)]:
            return complex(real, imaginary)
        case ["array", str(dtype), shape, str(content)] if np.dtype(dtype).kind in _NUMERIC_KINDS:
            return _reshape_array(np.frombuffer(base64.b64decode(content), dtype).copy(), shape)
        case ["object_array", shape, list(items)]:
            return _reshape_array(np.fromiter(decode_items(items), object), shape)
        case ["dict", list(pairs)]:
            return dict(map(decode_items, pairs))
        case ["defaultdict", list(pairs), default]:
            value = decode_value(default, resolve_handle)
            return defaultdict(lambda: copy.deepcopy(value), dict(map(decode_items, pairs)))
        case ["list" | "tuple" | "set" | "frozenset" as kind, list(items)]:
            container = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}[kind]
            return container(decode_items(items))
        case ["handle", handle]:
            return resolve_handle(handle)
    raise ValueError("The data is not an encoded value.")


def _reshape_array(array: Any, shape: Any) -> Any:
    # An empty array can have a huge shape, which a test may iterate over.
    if math.prod(max(1, int(length)) for length in shape) > MAX_ITEMS:
        raise ValueTooLargeError(f"The array has more than {MAX_ITEMS:,} items.")
    return array.reshape(shape)
