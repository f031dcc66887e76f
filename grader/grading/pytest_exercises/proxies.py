"""The objects through which a test reaches student code. They exist only in the test process."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pytest

from grader.adapters.plain_data import decode_value, encode_value
from grader.grading.pytest_exercises.channel import Channel


class StudentError(Exception):
    """An exception of student code. `type_name` is the name of its class."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(f"{type_name}: {message}" if message else type_name)
        self.type_name = type_name


class _StudentAttributeError(StudentError, AttributeError):
    """Makes `hasattr`, and `getattr` with a default, work on a proxy."""


class InvalidTestError(BaseException):
    """A test misuses a fixture. It is no Exception, so that `pytest.raises` cannot hide it."""


class KernelClient:
    """Applies operations in the kernel, through the host at the other end of `channel`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._proxies: dict[int, Proxy] = {}
        self.operation_count = 0

    def apply_operation(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Return the result of the operation `name`, and copy its changes into the arguments."""
        encoded_arguments = [encode_value(each, _get_handle) for each in arguments]
        encoded_keywords = {key: encode_value(each, _get_handle) for key, each in keywords.items()}
        self.operation_count += 1
        self._channel.send_message(["operation", name, encoded_arguments, encoded_keywords])
        kind, *fields = self._channel.receive_message()
        if kind == "fail":
            pytest.fail(fields[0])
        if kind == "error":
            is_missing = name == "getattr" and fields[0] == "AttributeError"
            raise (_StudentAttributeError if is_missing else StudentError)(*fields)
        try:
            result, changes = fields
            inputs = [*arguments, *keywords.values()]
            for index, changed in changes:
                _update_in_place(inputs[index], decode_value(changed, self._get_proxy))
            return decode_value(result, self._get_proxy)
        except Exception as error:
            pytest.fail(f"The result could not be read as plain data: {error!r:.200}")

    def _get_proxy(self, handle: Any) -> "Proxy":
        index, name = handle
        return self._proxies.setdefault(int(index), Proxy(self, int(index), str(name)[:80]))


def _get_handle(value: Any) -> int:
    if type(value) is not Proxy:
        raise InvalidTestError(
            f"An object of type {type(value).__name__} cannot be passed to student code. Pass "
            "plain data, or create the object in the kernel with the fixture `import_in_sandbox`."
        )
    return int(value._dpgrade_index)


def _update_in_place(original: Any, changed: Any) -> None:
    if isinstance(original, np.ndarray):
        original[...] = changed
    elif isinstance(original, list):
        original[:] = changed
    elif isinstance(original, dict | set):
        original.clear()
        original.update(changed)
    elif isinstance(original, tuple):
        for part, changed_part in zip(original, changed, strict=True):
            _update_in_place(part, changed_part)


class Proxy:
    """A function, class, module or other object in the kernel.

    It equals only itself, so student code cannot decide the result of a comparison.
    """

    _dpgrade_client: KernelClient
    _dpgrade_index: int
    _dpgrade_name: str

    def __init__(self, client: KernelClient, index: int, name: str) -> None:
        vars(self).update(_dpgrade_client=client, _dpgrade_index=index, _dpgrade_name=name)

    def __repr__(self) -> str:
        return f"<{self._dpgrade_name}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._dpgrade_client.apply_operation("call", self, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_dpgrade_")):  # pytest and NumPy probe for special attributes
            raise AttributeError(name)
        return self._dpgrade_client.apply_operation("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._dpgrade_client.apply_operation("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._dpgrade_client.apply_operation("getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._dpgrade_client.apply_operation("setitem", self, key, value)

    def __len__(self) -> int:
        return int(self._dpgrade_client.apply_operation("len", self))

    def __bool__(self) -> bool:
        return self._dpgrade_client.apply_operation("bool", self) is True

    def __iter__(self) -> Iterator[Any]:
        items = self._dpgrade_client.apply_operation("iter", self)
        return iter(items if isinstance(items, list) else ())


class StudentGlobals:
    """The value of the `student` fixture. Its attributes are the notebook's globals in `names`."""

    __slots__ = ("_dpgrade_client", "_dpgrade_names")

    def __init__(self, client: KernelClient, names: Collection[str]) -> None:
        self._dpgrade_client, self._dpgrade_names = client, names

    def __repr__(self) -> str:
        return "student"

    def __getattr__(self, name: str) -> Any:
        if name in self._dpgrade_names:
            return self._dpgrade_client.apply_operation("global", name)
        if name.startswith("_"):
            raise AttributeError(name)
        raise InvalidTestError(f"student.{name} is not in the exercise's `defines`. Add it there.")
