"""The pipe between the host and the test process, which carries one JSON message per line.

The host sends {"directory", "node_ids", "names"} to start a run. The test process then sends:

["start", node_id, seed]                   a test is about to run
["operation", name, arguments, keywords]   answered by ["value", result, changed arguments],
                                           ["error", type, message] or ["fail", message]
["finish", outcome, message]               the test's `Outcome`
["invalid", location, message]             the tests themselves are at fault
["done"]                                   the run has ended
"""

import json
import queue
import threading
from collections.abc import Callable
from typing import IO, Any, Literal

# "raised" is an exception of student code, and "unusable" one of the test, on a student's value.
Outcome = Literal["passed", "assertion", "raised", "unusable"]


class Channel:
    """Sends messages to `writer`, and receives them from `reader`. `on_eof` runs in a thread."""

    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], on_eof: Callable[[], object] = lambda: None
    ) -> None:
        self._writer = writer
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read_lines, args=(reader, on_eof), daemon=True).start()

    def send_message(self, message: Any) -> None:
        """Send the JSON data `message`. Raises OSError if the other process has exited."""
        self._writer.write(json.dumps(message).encode() + b"\n")
        self._writer.flush()

    def receive_message(self, timeout_seconds: float | None = None) -> Any:
        """Return the next message. Raises EOFError, or TimeoutError after `timeout_seconds`."""
        try:
            line = self._lines.get(timeout=timeout_seconds)
        except queue.Empty:
            raise TimeoutError from None
        if not line.endswith(b"\n"):
            raise EOFError
        return json.loads(line)

    def _read_lines(self, reader: IO[bytes], on_eof: Callable[[], object]) -> None:
        with reader:
            for line in reader:
                self._lines.put(line)
        self._lines.put(b"")
        on_eof()
