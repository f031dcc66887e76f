"""Runs a program in the kernel, and then applies the operations of an instructor's tests to it."""

import importlib
import json
import operator
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from IPython.core.getipython import get_ipython

from grader.adapters.plain_data import decode_value, encode_value, seed_generators
from grader.sandbox.harness import inspection, shims
from grader.sandbox.harness.full_fidelity import ShellExecutor
from grader.sandbox.harness.namespace import Namespace
from grader.sandbox.harness.protocol import Code, Operation, ProgramRequest

_dumps = json.dumps  # bound at import time, because student code can replace it
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "call": operator.call,
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "len": len,
    "bool": bool,
    "iter": iter,
    "import": importlib.import_module,
}


class ObjectServer:
    """The notebook's globals, and the objects that tests hold handles to.

    `send` receives the lines of each reply. `compile_statement` serves the fast path.
    """

    def __init__(
        self,
        request: ProgramRequest,
        send: Callable[[bytes], None],
        compile_statement: Callable[[Code], CodeType],
    ) -> None:
        self._send_bytes, self._compile_statement = send, compile_statement
        self._scratch_directory = Path.cwd()
        self._namespace = Namespace(get_ipython(), request.settings)
        self._output = inspection.OutputBuffer(request.settings.output_limit)
        self._objects: list[Any] = []
        self._indices: dict[int, int] = {}  # by id, so that an object has one handle
        self._is_interrupted = False

    def serve_request(self, request: ProgramRequest | Operation) -> None:
        """Run `request`, with its output captured and its warnings ignored."""
        signal.signal(signal.SIGINT, self._handle_interrupt)
        with (
            redirect_stdout(self._output),
            redirect_stderr(self._output),
            warnings.catch_warnings(action="ignore"),
        ):
            if isinstance(request, ProgramRequest):
                self._run_program(request)
                self._output.pop_text()
                self._send_line("answer", {})
                return
            try:
                answer = self._apply_operation(request)
            except BaseException as error:
                answer = {"error": inspection.describe_error(error, self._scratch_directory)}
            self._send_line("answer", answer | {"printed": self._output.pop_text()})

    def _run_program(self, request: ProgramRequest) -> None:
        settings, names = request.settings, self._namespace.names
        shims.install_shims(settings.course_modules, None, full_fidelity=settings.full_fidelity)
        shims.add_legacy_attributes()
        executor = (
            ShellExecutor(get_ipython(), settings.cpu_seconds) if settings.full_fidelity else None
        )
        self._namespace.reset_globals()
        functions: dict[str, Any] = {}
        for key, statement in settings.statements.items():
            self._send_line("statement", key)
            if key == 0:
                seed_generators(0)
            try:
                if executor:
                    executor.execute_statement(
                        statement, is_optional=key in request.optional, is_demo=key in request.demos
                    )
                else:
                    exec(self._compile_statement(statement), names)
            except BaseException as error:
                self._send_line(
                    "failed", key, inspection.describe_error(error, self._scratch_directory)
                )
            functions |= {
                name: names[name] for name in settings.graded if callable(names.get(name))
            }
        names |= functions  # `policy = policy(...)` stores a result; it is not a redefinition

    def _apply_operation(self, operation: Operation) -> dict[str, Any]:
        if operation.random_seed is not None:
            seed_generators(operation.random_seed)
        arguments = [self._decode_value(each) for each in operation.arguments]
        keywords = {name: self._decode_value(each) for name, each in operation.keywords.items()}
        if operation.name == "global":
            if arguments[0] not in self._namespace.names:
                return {"undefined": True}
            return {"results": [self._encode_value(self._namespace.names[arguments[0]]), []]}
        inputs = [*arguments, *keywords.values()]
        before = [_dumps(self._encode_value(each)) for each in inputs]
        result = self._encode_value(_FUNCTIONS[operation.name](*arguments, **keywords))
        changes = [
            (index, encoded)
            for index, encoded in enumerate(map(self._encode_value, inputs))
            if _dumps(encoded) != before[index]
        ]
        return {"results": [result, changes]}

    def _decode_value(self, data: Any) -> Any:
        return decode_value(data, self._objects.__getitem__)

    def _encode_value(self, value: Any) -> Any:
        return encode_value(value, self._get_handle)

    def _get_handle(self, value: Any) -> tuple[int, str]:
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self._objects)
            self._objects.append(value)
        name = getattr(value, "__name__", None) if callable(value) else None
        return self._indices[id(value)], name if isinstance(name, str) else type(value).__name__

    def _handle_interrupt(self, signal_number: int, frame: FrameType | None) -> None:
        frames = reversed(list(traceback.walk_stack(frame)))
        self._send_line("interrupted", inspection.locate_frames(frames, self._scratch_directory))
        self._is_interrupted = True
        raise KeyboardInterrupt

    def _send_line(self, *line: Any) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        self._send_bytes(_dumps(line).encode())
