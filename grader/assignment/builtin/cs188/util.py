"""Replaces the parts of the course's module `util` that planning agents use."""

import heapq
from collections.abc import Iterable
from typing import Any, NoReturn


class Counter(dict[Any, Any]):
    """A dict in which reading a missing key inserts it with the value 0."""

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, 0)

    def __add__(self, other: dict[Any, Any]) -> "Counter":
        return Counter({key: self.get(key, 0) + other.get(key, 0) for key in self | other})

    def __sub__(self, other: dict[Any, Any]) -> "Counter":
        return self + {key: -value for key, value in other.items()}

    def __mul__(self, other: dict[Any, Any]) -> Any:
        """Return the dot product with `other`."""
        return sum(value * other.get(key, 0) for key, value in self.items())

    def copy(self) -> "Counter":
        """Return a shallow copy."""
        return Counter(self)

    def argMax(self) -> Any:
        """Return the first key with the highest value, or None if there is no key."""
        return max(self, key=self.__getitem__, default=None)

    def sortedKeys(self) -> list[Any]:
        """Return the keys in descending order of value."""
        return sorted(self, key=self.__getitem__, reverse=True)

    def totalCount(self) -> Any:
        """Return the sum of the values."""
        return sum(self.values())

    def incrementAll(self, keys: Iterable[Any], count: float) -> None:
        """Add `count` to the value of each of `keys`."""
        for key in keys:
            self[key] += count

    def divideAll(self, divisor: float) -> None:
        """Divide each value by `divisor`."""
        self.update({key: value / divisor for key, value in self.items()})

    def normalize(self) -> None:
        """Scale the values to a sum of 1, unless their sum is 0."""
        self.divideAll(self.totalCount() or 1)


class PriorityQueue:
    """A min-heap. Items of equal priority leave in the order of their insertion."""

    def __init__(self) -> None:
        self.heap: list[tuple[Any, int, Any]] = []
        self.count = 0  # of insertions

    def isEmpty(self) -> bool:
        """Return whether the queue has no item."""
        return not self.heap

    def push(self, item: Any, priority: Any) -> None:
        """Insert `item` with `priority`, even if it is already queued."""
        heapq.heappush(self.heap, (priority, self.count, item))
        self.count += 1

    def pop(self) -> Any:
        """Remove and return the item with the lowest priority."""
        return heapq.heappop(self.heap)[-1]

    def update(self, item: Any, priority: Any) -> None:
        """Insert `item` with `priority`. If it is queued, keep the lower of its two priorities."""
        entry = next((entry for entry in self.heap if entry[-1] == item), None)
        if entry is None:
            self.push(item, priority)
        elif priority < entry[0]:
            self.heap[self.heap.index(entry)] = (priority, *entry[1:])
            heapq.heapify(self.heap)


def raiseNotDefined() -> NoReturn:
    """Raise NotImplementedError. The course's blank methods call this."""
    raise NotImplementedError
