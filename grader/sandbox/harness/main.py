"""Serves requests in the kernel: runs statements, calls entry points and returns plain data."""

import __future__

import io
import json
import pickle
import random
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import numpy.random
from IPython.core.getipython import get_ipython

from grader.adapters.course import Adapter, is_adapter_error, load_adapter_class
from grader.adapters.environment import RolloutSkipped
from grader.adapters.interface import CallInputs, SubmissionAdapter
from grader.adapters.model import MdpModel
from grader.adapters.role_adapter import RoleAdapter
from grader.sandbox.harness import inspection, protocol, shims
from grader.sandbox.harness.adapted_stubs import AdaptedStub
from grader.sandbox.harness.dependency_stubs import StubFunction
from grader.sandbox.harness.full_fidelity import ShellExecutor
from grader.sandbox.harness.namespace import Namespace
from grader.sandbox.harness.object_server import ObjectServer
from grader.sandbox.harness.protocol import Call, Code, Job, Request
from grader.sandbox.harness.step_counter import StepCounter, instrument_source

# Bound at import time, because student code can replace the attributes of a module.
_dumps, _seed_random, _seed_numpy, _default_rng = (
    json.dumps,
    random.seed,
    np.random.seed,
    np.random.default_rng,
)
_harness: "_Harness | None" = None
_object_server: ObjectServer | None = None  # replaces the harness for a pytest exercise


class _RequestUnpickler(pickle.Unpickler):
    """Finds dpgrade's classes without an import, because `grader` may be a student's module."""

    def find_class(self, module: str, name: str) -> Any:
        return (
            getattr(protocol, name)
            if module.startswith("grader.")
            else super().find_class(module, name)
        )


def serve(payload: bytes, send: Callable[[bytes], None]) -> None:
    """Run the pickled request `payload`, and pass each line of the reply to `send`."""
    global _harness, _object_server
    request = _RequestUnpickler(io.BytesIO(payload)).load()
    if not isinstance(request, Request):
        _object_server = _object_server or ObjectServer(request, send, _compile_statement)
        _object_server.serve_request(request)
        return
    _harness = _harness or _Harness(request, send)
    _harness.serve_request(request)


@cache
def _compile_statement(code: Code, counts_steps: bool = False) -> CodeType:
    # Annotations stay unevaluated: they often name types that today's libraries have dropped.
    file_name = inspection.CELL_FILE.format(code.cell, code.line - 1, 0)
    source = instrument_source(code.source) if counts_steps else code.source
    compiled: CodeType = compile(source, file_name, "exec", __future__.annotations.compiler_flag)
    return compiled


def _seed_generators(random_seed: int) -> None:
    _seed_random(random_seed)
    _seed_numpy(random_seed)


class _Harness:
    """The state of one kernel, which the first request configures."""

    def __init__(self, request: Request, send: Callable[[bytes], None]) -> None:
        self._request, self._send_bytes = request, send
        self._scratch_directory = Path.cwd()
        self._adapter_class, self._adapter_error = Adapter, None
        if request.adapter_source:  # loaded first, because the shims hide dpgrade's packages
            try:
                self._adapter_class = load_adapter_class(request.adapter_source)
            except Exception as error:
                self._adapter_error = self._describe_adapter_error(error)
        self._namespace = Namespace(get_ipython(), request)
        shims.install_shims(
            request.course_modules, request.jobs[0].model, full_fidelity=request.full_fidelity
        )
        vars(np.random)["default_rng"] = lambda seed=None: _default_rng(
            np.random.randint(2**31) if seed is None else seed
        )
        self._executor = (
            ShellExecutor(get_ipython(), request.cpu_seconds) if request.full_fidelity else None
        )
        self._is_interrupted = False
        self._step_counter = StepCounter()

    def serve_request(self, request: Request) -> None:
        """Run the jobs of `request`, with their output captured and their warnings ignored."""
        self._request, self._output = request, inspection.OutputBuffer(request.output_limit)
        signal.signal(signal.SIGINT, self._handle_interrupt)
        with (
            redirect_stdout(self._output),
            redirect_stderr(self._output),
            warnings.catch_warnings(action="ignore"),
        ):
            for job in request.jobs:
                self._run_job(job)

    def _handle_interrupt(self, signal_number: int, frame: FrameType | None) -> None:
        # Reported before raising, because student code may catch the exception.
        frames = reversed(list(traceback.walk_stack(frame)))
        self._send_line("interrupted", inspection.locate_frames(frames, self._scratch_directory))
        self._is_interrupted = True
        raise KeyboardInterrupt

    def _run_job(self, job: Job) -> None:
        if self._adapter_error:
            self._fail_calls(job, self._adapter_error)
            return
        try:
            adapter, stubs = self._create_adapter(job)
            run_program = partial(self._run_program, job, adapter, stubs)
            definition = run_program(job.model)
            call_models = [call.model for call in job.calls]
            adapter.prepare_calls(job.model, call_models, run_program if self._executor else None)
            entry_point = adapter.find_entry_point()
        except Exception as error:  # errors of the student's statements do not propagate
            if not self._request.adapter_source:
                raise
            self._fail_calls(job, self._describe_adapter_error(error))
            return
        shims.allow_rollouts(True)
        metadata: dict[str, Any] = {}
        if entry_point is None:
            metadata["undefined"] = True
        elif not job.max_steps:  # repair trials are not diagnosed
            parameters = job.signature.select_definition_parameters()
            metadata |= inspection.inspect_function(entry_point, parameters)
        metadata["defined_at"] = definition and (definition.cell, definition.line)
        metadata["program_step_count"] = self._step_counter.step_count if job.max_steps else 0
        initial_hashes = self._namespace.hash_provided_arrays()
        for call in job.calls:
            for stub in stubs:
                stub.dynamics = call.dynamics
            metadata["after_overwriting"] = self._namespace.hash_provided_arrays() != initial_hashes
            self._send_line("call", call.key)
            self._step_counter.restart(job.max_steps, call.max_iterations)
            answer = {} if entry_point is None else self._run_call(adapter, entry_point, call)
            if job.max_steps:
                answer = self._step_counter.annotate_answer(answer)
            self._send_line("answer", call.key, metadata | answer)

    def _create_adapter(self, job: Job) -> tuple[SubmissionAdapter, list[StubFunction]]:
        """Return the adapter of `job`, and its dependency stubs."""
        request, stubs = self._request, job.dependency_stubs
        arguments = job.signature, request.provided, self._namespace.names
        signatures = [job.signature, *(stub.signature for stub in stubs)]
        if not request.adapter_source and all(each.is_plain_function for each in signatures):
            return RoleAdapter(*arguments), [StubFunction(stub) for stub in stubs]
        adapter = self._adapter_class(*arguments)
        adapter.constructor_methods = request.constructor_methods
        adapter.gamma = job.calls[0].inputs.get("gamma")
        return adapter, [AdaptedStub(stub, adapter) for stub in stubs]

    def _fail_calls(self, job: Job, error: dict[str, Any]) -> None:
        for call in job.calls:
            self._send_line("call", call.key)
            self._send_line("answer", call.key, {"error": error})

    def _run_program(
        self, job: Job, adapter: SubmissionAdapter, stubs: list[StubFunction], model: MdpModel
    ) -> Code | None:
        """Run the program of `job` on `model`. Return the statement that defined its function."""
        names = self._namespace.names
        self._namespace.reset_globals()
        shims.patch_gymnasium_make(model)
        shims.allow_rollouts(self._executor is not None)
        names |= adapter.build_globals(model)
        if job.max_steps:
            names |= self._step_counter.hooks
            self._step_counter.restart(job.max_steps)
        _seed_generators(0)
        for stub in stubs:
            stub.dynamics = job.calls[0].dynamics
            stub.patch_namespace(names)
        functions: dict[str, Any] = {}
        definitions: dict[str, Code] = {}
        for key in job.program:
            self._run_statement(key, job, adapter)
            if self._executor:
                adapter.restore_model(model)
            for stub in stubs:
                stub.patch_namespace(names)
            for name in self._request.graded:
                if callable(names.get(name)) and names[name] is not functions.get(name):
                    functions[name], definitions[name] = names[name], self._request.statements[key]
        names |= functions  # `policy = policy(...)` stores a result; it is not a redefinition
        return definitions.get(job.signature.global_name)

    def _run_statement(self, key: int, job: Job, adapter: SubmissionAdapter) -> None:
        self._send_line("statement", key)
        statement, is_demo = self._request.statements[key], key in job.demos
        try:
            if self._executor:
                with self._namespace.stub_display_helpers() if is_demo else nullcontext():
                    self._executor.execute_statement(
                        statement, is_optional=key in job.optional, is_demo=is_demo
                    )
            else:
                exec(_compile_statement(statement, job.max_steps > 0), self._namespace.names)
        except RolloutSkipped:
            pass
        except BaseException as error:
            self._send_line("failed", key, self._describe_error(error, adapter))

    def _run_call(self, adapter: SubmissionAdapter, entry_point: Any, call: Call) -> dict[str, Any]:
        self._output.pop_text()
        _seed_generators(call.random_seed)
        inputs = CallInputs(call.model, call.inputs, call.call_indices, call.size_limit)
        answer: dict[str, Any] = {}
        detector = inspection.detect_policy_evaluation(entry_point, call.model.n_states)
        try:
            with detector if call.watch_evaluation else nullcontext() as evaluations:
                outputs, updates_in_place = adapter.call_entry_point(entry_point, inputs)
            answer["results"] = [adapter.encode_output(output, inputs) for output in outputs]
            answer["containers"] = inspection.classify_containers(outputs[0], adapter.signature)
            answer["returns_list"] = inspection.is_result_list(outputs[0], adapter.signature)
            answer["updates_in_place"] = updates_in_place
            answer["evaluated"] = None if evaluations is None else bool(evaluations)
        except BaseException as error:
            answer["error"] = self._describe_error(error, adapter)
        return answer | {"labels": adapter.format_labels(), "printed": self._output.pop_text()}

    def _describe_error(self, error: BaseException, adapter: SubmissionAdapter) -> dict[str, Any]:
        is_external = is_adapter_error(error, adapter, self._scratch_directory)
        description = inspection.describe_error(error, self._scratch_directory)
        return description | {"is_adapter_error": is_external}

    def _describe_adapter_error(self, error: BaseException) -> dict[str, Any]:
        description = inspection.describe_error(error, self._scratch_directory)
        return description | {"is_adapter_error": True}

    def _send_line(self, *line: Any) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        self._send_bytes(_dumps(line).encode())
