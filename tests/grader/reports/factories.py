"""Factories for results that cover every part of a report, without running the grader."""

import math
import random

from grader.results import (
    Adjustment,
    Check,
    ClassResults,
    Comparison,
    Counterexample,
    Curve,
    Diagnosis,
    Difference,
    Evidence,
    Example,
    Excerpt,
    ExerciseResult,
    Feedback,
    GoalChart,
    Location,
    MdpDiagram,
    Outcome,
    Problem,
    RepairEdit,
    Result,
    ScoreChange,
    Share,
    UnassignedFile,
    WholeRun,
    WrittenAnswer,
)

INJECTION_TEXT = (
    "</pre></script></style></title>\"'><script>window.hacked=1</script>"
    "<img src=http://localhost:9/x "
    "onerror=window.hacked=1>[bold red]{{7*7}}\x1b]0;title\x07\x9b2J\u202e\r\n::error::forged "
) + "w" * 200
DIRECTIONS = ("left", "down", "right", "up")
LAKE = ("SFFF", "FHFH", "FFFH", "HFFG")
LARGE_LAKE = ("SFFFFFFF", *["FFFHFFFF"] * 6, "FFFHFFFG")
CLIFF = (*["F" * 12] * 3, "S" + "C" * 10 + "G")
CODE = '''def value_iteration(gamma=0.95, epsilon=0.001):
    """Sweep until nothing changes.

    Returns one value for each state of the lake, as an array whose entries are in state order."""
    values = np.zeros(len(states))  # start from nothing
    while True:
        new = rewards + gamma * (transitions @ values).max(axis=1)
        if (new - values).max() < epsilon:
            return new
        values = new
'''


def build_grid_diagram(tiles=LAKE):
    flat_tiles = "".join(tiles)
    terminal = tuple(state for state, tile in enumerate(flat_tiles) if tile in "HG")
    return MdpDiagram(
        name="the lake",
        n_states=len(flat_tiles),
        action_names=DIRECTIONS,
        directions=DIRECTIONS,
        terminal=terminal,
        tiles=tiles,
    )


def build_graph_diagram(n_states=3, n_actions=2, n_outcomes=2, state_rewards=False, seed=0):
    generator = random.Random(seed)
    outcomes = tuple(
        Outcome(
            state=state,
            action=action,
            probability=1 / n_outcomes,
            next_state=(target := generator.randrange(n_states)),
            reward=generator.randint(-3, 3),
            terminated=target == n_states - 1,
        )
        for state in range(n_states - 1)
        for action in range(n_actions)
        for _ in range(n_outcomes)
    )
    return MdpDiagram(
        name="a small MDP",
        n_states=n_states,
        action_names=(*DIRECTIONS, "pick up", "drop off")[:n_actions],
        terminal=(n_states - 1,),
        outcomes=outcomes,
        state_rewards=tuple(generator.randint(-9, 9) / 2 for _ in range(n_states))
        if state_rewards
        else (),
    )


def build_taxi_diagram():
    return MdpDiagram(
        name="Taxi", n_states=500, action_names=(*DIRECTIONS, "pick up", "drop off"), terminal=()
    )


def build_evidence(diagram, incorrect_values=None, as_q_values=False, **fields):
    """`incorrect_values` maps states to the values returned there; its first is the worst."""
    incorrect_values = incorrect_values or {}
    states = range(diagram.n_states)
    expected = tuple((state + 1) / diagram.n_states for state in states)
    values = tuple(incorrect_values.get(state, expected[state]) for state in states)
    best = tuple(
        () if state in diagram.terminal else (0, 1) if state % 3 == 0 else (1,) for state in states
    )
    tables = {
        "values": values,
        "expected_values": expected,
        "actions": tuple(actions[:1] for actions in best),
        "expected_actions": best,
    }
    if as_q_values:
        width = len(diagram.action_names)
        tables = {
            "q_values": [[v] * width for v in values],
            "expected_q_values": [[v] * width for v in expected],
        }
    worst = None
    if incorrect_values:
        state = next(iter(incorrect_values))
        worst = Difference(
            state=state,
            location=f"state {state}",
            returned=f"{values[state]:.4g}",
            expected=f"{expected[state]:.4g}",
            amount=abs(values[state] - expected[state]),
            tolerance=0.019,
        )
    comparison = Comparison(**tables, incorrect_states=tuple(sorted(incorrect_values)), worst=worst)
    return Evidence(
        diagram=diagram,
        call="value_iteration(gamma=0.95, epsilon=0.001)",
        comparison=comparison,
        **fields,
    )


def build_exercise(
    name="value_iteration", score=0, mistake=None, behaviour=None, notes=(), **feedback
):
    return ExerciseResult(
        name=name,
        title=name.replace("_", " ").capitalize(),
        score=score,
        max_score=3,
        passed=score == 3,
        mistake=mistake,
        behaviour=behaviour,
        staff_notes=notes,
        feedback=Feedback(**feedback) if feedback else None,
    )


def build_incorrect_exercise(text="sweep 1"):
    checks = (
        Check(description="gamma 0.95", passed=False),
        Check(description="gamma 0.5", passed=True),
    )
    return build_exercise(
        score=1.2,
        mistake="no-absolute-value",
        notes=("SECRET note",),
        code=Excerpt(cell=12, line=3, code=CODE + f"    # {text}"),
        shares=(
            Share(kind="handout", points=1.8, earned=False, checks=checks),
            Share(kind="unseen", points=1.2, earned=True),
        ),
        evidence=build_evidence(
            build_grid_diagram(), {6: -0.25, 0: math.nan, 9: math.inf, 10: -1.5e300}, printed=text
        ),
        diagnosis=Diagnosis(
            title="The stopping rule ignores values that fall",
            finding="Your answers match what you get when the change is measured without `abs`.",
            hint="What is the largest change in a sweep in which every value goes down?",
        ),
        counterexample=Counterexample(
            evidence=build_evidence(build_graph_diagram(), {1: -1.0}),
            derivation=("V(1) = −1 + γ × V(0)", "     = −1.9"),
            snippet=f"P = {{0: {[[1.0, 0, -1.0]] * 9}}}\n"
            "for gamma in [0.9]:\n    print(value_iteration(gamma))",
        ),
        stubbed_dependencies=("q_from_v",),
    )


def build_located_exercise(text="sweep 1"):
    """Return an exercise with suspect lines in its function, another cell and a helper file."""
    exercise = build_incorrect_exercise(text)
    helper = Excerpt(cell=4, line=2, code=f"def back_up(values):\n    return values  # {text}")
    locations = (
        Location(file="lab.ipynb", cell=12, line=10, source=CODE.split("\n")[7]),
        Location(file="lab.ipynb", cell=4, line=3, source=helper.code.split("\n")[1]),
        Location(file="planning.py", cell=1, line=9, source="    return q.min()"),
    )
    edit = RepairEdit(
        location=locations[0],
        description="SECRET description",
        before=locations[0].source,
        after="        if SECRET_EDIT:",
    )
    feedback = exercise.feedback.model_copy(update={"suspect_code": (helper,)})
    changes = {"locations": locations, "repair": (edit,), "feedback": feedback}
    return exercise.model_copy(update=changes)


def build_raising_exercise(text="index 16 is out of bounds"):
    frames = (
        Excerpt(cell=20, line=4, code="    return helper(v)"),
        Excerpt(cell=7, line=2, code=f"    v[16] # {text}"),
    )
    problem = Problem(kind="raised", message=f"IndexError: {text}", traceback=frames)
    return build_exercise(
        "policy_evaluation",
        behaviour="raises",
        evidence=Evidence(
            diagram=build_grid_diagram(),
            call="policy_evaluation(policy, gamma=0.9)",
            problem=problem,
        ),
    )


def build_goal_chart(best=0.744):
    return GoalChart(
        gammas=(0.5, 0.8, 0.9, 0.95, 0.99),
        steps=1000,
        mark=0.76,
        curves=(
            Curve(label="Value iteration", probabilities=(0.2, 0.45, None, 0.78, 0.82)),
            Curve(label="Policy iteration", probabilities=(0.45, 0.47, 0.78, 0.78, 0.82)),
        ),
        optimum=(0.45, 0.47, 0.78, 0.78, 0.8235),
        environment_steps=100,
        best_within_environment_steps=best,
    )


def build_result(*exercises, **fields):
    defaults = {"student": "ada", "status": "graded", "max_score": 3 * len(exercises)}
    return Result(
        **defaults
        | {"score": sum(exercise.score for exercise in exercises), "exercises": exercises}
        | fields
    )


def build_full_result(text="Plain words"):
    correct = build_exercise(
        "greedy_policy",
        3,
        evidence=build_evidence(build_grid_diagram()),
        code=Excerpt(cell=14, line=1, code=CODE),
    )
    return build_result(
        build_located_exercise(text),
        correct,
        build_raising_exercise(text),
        name=text,
        goal_chart=build_goal_chart(),
        answers=(
            WrittenAnswer(
                name="gamma", title="What is gamma for?", text=text, cell=30, max_score=1
            ),
        ),
        adjustments=(
            Adjustment(kind="comment", text=text),
            Adjustment(kind="late_penalty", text="One day late.", before=4.7, after=4.2),
        ),
        complete=False,
        whole_run=WholeRun(error=text, max_score=1),
        page="students/ada.html",
        notebook_page="staff/ada.html",
        executed_page="staff/ada-executed.html",
    )


def build_result_with_all_diagrams():
    diagrams = [
        build_grid_diagram(LARGE_LAKE),
        build_grid_diagram(CLIFF),
        build_taxi_diagram(),
        build_graph_diagram(2, 2, 1),
        build_graph_diagram(3, 4, 3, True),
        build_graph_diagram(4, 6, 3, seed=1),
    ]
    evidence = [build_evidence(diagram, {1: -123.456, 0: math.nan}) for diagram in diagrams]
    evidence += [
        build_evidence(diagram, {1: -math.inf}, as_q_values=True)
        for diagram in (build_grid_diagram(), build_taxi_diagram(), build_graph_diagram(6))
    ]
    return build_result(
        *(build_exercise(f"diagram_{index}", evidence=item) for index, item in enumerate(evidence))
    )


def build_class_results(size=12, text="The file isn't a notebook."):
    """Return `size` graded results, one that needs attention, and one that is missing.

    By index % 4, a student has: full marks; a diagnosed mistake; that and an undiagnosed one;
    full marks and a staff note.
    """
    correct, diagnosed = (
        build_exercise(score=3),
        build_exercise(score=1.2, mistake="no-absolute-value"),
    )
    other, undiagnosed = (
        build_exercise("policy_evaluation", 3),
        build_exercise("policy_evaluation", behaviour="raises"),
    )
    with_note = build_exercise("policy_evaluation", 3, notes=("It never solves the system.",))
    exercise_pairs = [
        (correct, other),
        (diagnosed, other),
        (diagnosed, undiagnosed),
        (correct, with_note),
    ]
    rows = [
        build_result(
            *exercise_pairs[i % 4],
            student=f"s{i}",
            name=f"Student {i}",
            ids={"id": f"u{i}x"},
            page=f"students/s{i}.html",
        )
        for i in range(size)
    ]
    answers = (WrittenAnswer(name="gamma", title="What is gamma for?", text=text, max_score=1),)
    rows.append(
        build_result(
            student="zoe", name="Zoë", status="attention", score=None, cause=text, answers=answers
        )
    )
    rows.append(build_result(student=text, status="missing", score=None))
    return ClassResults(
        title="Dynamic programming",
        layout="Moodle",
        contained=False,
        submissions=rows,
        unplaced=(UnassignedFile(path="unassigned.ipynb", reason=text),),
        changes=(
            ScoreChange(student="s1", before=None, after=4.2),
            ScoreChange(student="gone", before=1, after=None),
        ),
        examples=(
            Example(student="s1", exercise=build_located_exercise(text)),
            Example(student="s2", exercise=build_raising_exercise(text)),
        ),
        warnings=(text,),
    )
