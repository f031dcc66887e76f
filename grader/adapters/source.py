"""Generates the code that defines an MDP in a starter notebook or a counterexample snippet.

The logic is the source of `model.py` and `environment.py`, so a notebook computes what the sandbox
supplies. The code needs only NumPy and gymnasium. It names the table `P_` and the environment
`env_`; the trailing underscores prevent collisions with a student's names.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from typing import Any

from grader.adapters import model as views
from grader.adapters.model import VIEW_BUILDERS, MdpModel, Table, get_input_roles

ENV_IMPORTS = ("import gymnasium",)
_VARIABLE_BY_ROLE = {"env": "env_", "table": "P_"}
# The functions of `model.py`, by their names in generated code.
_FUNCTIONS = {
    f"{name}_": function
    for name, function in inspect.getmembers(views, inspect.isfunction)
    if function.__module__ == views.__name__
}
_FUNCTION_RENAMES = {name.removesuffix("_"): name for name in _FUNCTIONS}


def format_table(table: Table) -> list[str]:
    """Return lines that define `P_` as `table`, rounded to 12 decimals."""
    lines = ["P_ = {  # P_[state][action] lists (probability, next state, reward, terminated)"]
    for state, row in table.items():
        rounded_row = {
            action: [
                (round(probability, 12), next_state, round(reward, 12), terminated)
                for probability, next_state, reward, terminated in outcomes
            ]
            for action, outcomes in row.items()
        }
        lines.append(f"    {state}: {rounded_row},")
    return [*lines, "}"]


def format_view(role: str, model: MdpModel) -> str:
    """Return an expression for the view `role` of `model`, in terms of `P_` and `env_`.

    `format_called_functions` defines the functions that the expression calls.
    """
    if role == "model":
        desc = f'np.asarray({list(model.tiles)}, dtype="c")' if model.tiles else None
        members = f"P={format_view('table', model)}, nS=len(P_), nA=len(P_[0]), desc={desc}"
        return f'type("Model", (), dict({members}))()'
    return model.layout.format_export(role, _format_default_view(role, model))


def _format_default_view(role: str, model: MdpModel) -> str:
    """Like `format_view`, but ignore the layout of `model`."""
    if role in _VARIABLE_BY_ROLE:
        return _VARIABLE_BY_ROLE[role]
    if role not in VIEW_BUILDERS:
        return repr(model.get_cached_view(role))
    builder = VIEW_BUILDERS[role]
    arguments = {name: _format_default_view(name, model) for name in get_input_roles(builder)}
    match _parse_function(builder, arguments).body:
        case [_, ast.Return(value=ast.expr() as expression)]:  # a docstring and one expression
            return ast.unparse(expression)
    return f"{builder.__name__}_({', '.join(arguments.values())})"


def format_called_functions(code: Iterable[str]) -> list[str]:
    """Return the definitions of the view builders that `code` calls, directly or indirectly."""
    text = "\n".join(code)
    definitions = []
    for name, function in _FUNCTIONS.items():
        if f"{name}(" in text:
            definition = _parse_function(function, {})
            body = [ast.unparse(statement) for statement in definition.body]
            definition.name = name
            definitions += [*format_called_functions(body), f"{ast.unparse(definition)}\n"]
    return list(dict.fromkeys(definitions))


def format_provided_variables(provided: Mapping[str, str], model: MdpModel) -> list[str]:
    """Return code that defines the views of `model` from `P_` and `env_`.

    `provided` maps each variable's name to its role. Display functions are omitted.
    """
    name_by_role = {
        role: name
        for name, role in reversed(list(provided.items()))
        if not model.layout.get_permutation(role)
    }
    assignments, helpers = [], []
    for name, role in provided.items():
        if role == "display":
            continue
        if role in VIEW_BUILDERS and (helper := _parse_helper(role, model, name_by_role)):
            helper.name = name
            helpers.append(f"\n{ast.unparse(helper)}")
        else:
            assignments.append(f"{name} = {format_view(role, model)}")
    definitions = format_called_functions([*assignments, *helpers])
    return ["", *definitions, *assignments, *helpers]


def format_environment(model: MdpModel, used_names: Container[str] | None = None) -> list[str]:
    """Return lines that define `env_`, the environment of `model` with the table `P_`.

    Beyond the table and the spaces, it has the attributes in `used_names`; all if that is None.
    """
    # Imported here because it loads gymnasium, which most users of this module do not need.
    from grader.adapters.environment import DiscreteEnv, WrapperMixin

    def is_used(names: str) -> bool:
        return used_names is None or any(name in used_names for name in names.split())

    def format_methods(*methods: Callable[..., Any]) -> str:
        return "\n".join(f"\n{ast.unparse(_parse_function(method, {}))}" for method in methods)

    spec_arguments = f'"Example-v0", max_episode_steps={model.step_limit}'
    grid = f'desc = np.asarray({list(model.tiles)}, dtype="c")\nnrow, ncol = shape = desc.shape'
    # Each key lists the attributes that need the member. They are class attributes: the harness
    # replaces such an environment with its own, and keeps one whose instance has a `P`.
    optional_members = {
        "spec": f"spec = gymnasium.envs.registration.EnvSpec({spec_arguments})",
        "_max_episode_steps reset step": f"_max_episode_steps = {model.step_limit}",
        "reward_range": f"reward_range = {model.reward_range}",
        "initial_state_distrib reset step": f"initial_state_distrib = np.eye(nS)[{model.start}]",
        "s reset step": f"s, _elapsed_steps = {model.start}, 0",
        "desc nrow ncol shape": grid if model.tiles else "",
        "env": format_methods(WrapperMixin.__getattr__),
        "render": format_methods(WrapperMixin.render),
        "seed": format_methods(WrapperMixin.seed),
        "reset step": format_methods(WrapperMixin.reset, WrapperMixin.step),
    }
    members = [
        f"P, nS, nA = P_, len(P_), {model.n_actions}",
        "observation_space = gymnasium.spaces.Discrete(nS)",
        "action_space = gymnasium.spaces.Discrete(nA)",
        *(member for names, member in optional_members.items() if member and is_used(names)),
    ]
    lines, base_name = [], "gymnasium.Env"
    if is_used("reset step"):
        methods = format_methods(DiscreteEnv.reset, DiscreteEnv.step).lstrip()
        lines = [
            "from gymnasium.envs.toy_text.utils import categorical_sample",
            _format_class("DiscreteEnv_", base_name, [methods]),
        ]
        base_name = "DiscreteEnv_"
    return [*lines, _format_class("Env_", base_name, members), "\nenv_ = Env_()"]


def _format_class(name: str, base_name: str, members: Iterable[str]) -> str:
    return f"\nclass {name}({base_name}):\n" + textwrap.indent("\n".join(members), "    ")


def _parse_helper(
    role: str, model: MdpModel, name_by_role: Mapping[str, str]
) -> ast.FunctionDef | None:
    """Return the nested function that the builder of `role` returns, or None for other views."""
    builder = VIEW_BUILDERS[role]
    arguments = {
        name: name_by_role.get(name) or _format_default_view(name, model)
        for name in get_input_roles(builder)
    }
    body = _parse_function(builder, arguments).body
    return next((node for node in body if isinstance(node, ast.FunctionDef)), None)


def _parse_function(
    function: Callable[..., Any], substitutions: Mapping[str, str]
) -> ast.FunctionDef:
    """Parse `function`, drop its annotations, and replace the names in `substitutions` by code."""
    [definition] = ast.parse(_read_source(function)).body
    assert isinstance(definition, ast.FunctionDef)
    for node in ast.walk(definition):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.Name):
            node.id = substitutions.get(node.id) or _FUNCTION_RENAMES.get(node.id, node.id)
    return definition


@cache
def _read_source(function: Callable[..., Any]) -> str:
    return textwrap.dedent(inspect.getsource(function))
