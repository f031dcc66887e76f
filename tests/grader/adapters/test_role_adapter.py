from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from grader.adapters.interface import CallInputs, CallResult, Signature
from grader.adapters.role_adapter import RoleAdapter

VALUES = {"values": np.array([1.0, 2.0, 3.0])}


def create_adapter(model, function, *roles):
    signature = Signature("solve", {role: role for role in roles}, {}, ("values",))
    adapter = RoleAdapter(signature, {"env": "env", "draw": "display"}, {"solve": function})
    adapter.namespace |= adapter.build_globals(model)
    adapter.prepare_calls(model, [model], None)
    return adapter


def call_adapter(adapter, model, arguments=None, call_indices=None):
    inputs = CallInputs(model, arguments or {}, call_indices, size_limit=64)
    return adapter.call_entry_point(adapter.find_entry_point(), inputs)


def test_find_entry_point_not_callable_returns_none(model):
    assert create_adapter(model, 5).find_entry_point() is None


def test_call_entry_point_function_of_dict_and_state_returns_output_per_state(model):
    adapter = create_adapter(model, lambda table, s: table.get(s), "values", "state")
    result = call_adapter(adapter, model, VALUES, [{"state": 2}, {"state": 0}])
    assert result == CallResult([3.0, 1.0], updates_in_place=False)


def test_call_entry_point_every_container_fails_raises_first_error(model):
    adapter = create_adapter(model, lambda values: values.missing, "values")
    with pytest.raises(AttributeError, match="ndarray"):
        call_adapter(adapter, model, VALUES)


def test_call_entry_point_values_mutated_reports_update_in_place(model):
    adapter = create_adapter(model, lambda values: values.fill(0), "values")
    assert call_adapter(adapter, model, VALUES).updates_in_place
    assert VALUES["values"].tolist() == [1, 2, 3]


def test_call_entry_point_transitions_mutated_restores_same_array(model):
    def clear_transitions(transitions):
        total = transitions.sum()
        transitions.fill(0)
        return id(transitions), total

    adapter = create_adapter(model, clear_transitions, "transitions")
    assert call_adapter(adapter, model) == call_adapter(adapter, model)


def test_restore_model_env_rebound_replaces_table(model):
    adapter = create_adapter(model, None)
    environment = adapter.namespace["env"] = SimpleNamespace(P={})
    adapter.restore_model(model)
    assert (adapter.namespace["env"], environment.P) == (environment, model.table)


def test_prepare_calls_customized_env_is_rebuilt_for_call_model(model):
    adapter = create_adapter(model, lambda env: env.start_state, "env")

    def run_program(program_model):
        adapter.namespace |= adapter.build_globals(program_model)
        adapter.namespace["env"].start_state = program_model.start

    call_model = replace(model, start=1)
    run_program(model)
    adapter.prepare_calls(model, [call_model], run_program)
    assert call_adapter(adapter, call_model).outputs == [1]
    assert adapter.namespace["env"].start_state == 0


def test_encode_output_oversized_history_keeps_answer(model):
    inputs = CallInputs(model, {}, None, size_limit=64)
    encoded = create_adapter(model, None).encode_output((np.ones(2), [0.0] * 65), inputs)
    assert encoded == [[1.0, 1.0], {"other": "very large list"}]
