import pytest

from grader.adapters.interface import Signature

SIGNATURE = Signature("solve", {"env": "env", "show": "false", "gamma": "gamma"}, {}, ("values",))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda gamma, env, show: 0, {"env": "env", "show": "show", "gamma": "gamma"}),
        (lambda lake, plot, g: 0, {"lake": "env", "plot": "show", "g": "gamma"}),
        (lambda env, gamma: 0, {"env": "env", "gamma": "gamma"}),
        (lambda env, **options: 0, {"env": "env", "show": "show", "gamma": "gamma"}),
        (lambda *args: 0, None),
        (lambda env: 0, None),
    ],
    ids=["reordered", "renamed", "optional-omitted", "kwargs", "args", "required-omitted"],
)
def test_match_parameters_changed_signature_maps_to_declared_names(function, expected):
    assert SIGNATURE.match_parameters(function) == expected


def test_bind_roles_without_function_uses_declared_signature():
    signature, roles = SIGNATURE.bind_roles(None)
    assert (str(signature), roles) == ("(env, show=None, gamma=None)", SIGNATURE.roles)
