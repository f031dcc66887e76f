from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from grader.reports.geometry import compute_graph_layouts
from tests.grader.reports.factories import build_graph_diagram


def test_graph_layouts_equivalent_actions_share_one_layout():
    diagram = build_graph_diagram(2, 1, 2)
    copies = [outcome.model_copy(update={"action": 1}) for outcome in diagram.outcomes]
    diagram = diagram.model_copy(
        update={"outcomes": (*diagram.outcomes, *copies), "action_names": ("a", "b")}
    )
    assert [layout.actions for layout in compute_graph_layouts(diagram)] == ["a or b"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(2, 4), st.integers(2, 6), st.integers(1, 3), st.booleans(), st.integers(0, 999))
def test_graph_layouts_random_mdp_labels_every_outcome_without_overlap(
    n_states, n_actions, n_outcomes, state_rewards, seed
):
    diagram = build_graph_diagram(n_states, n_actions, n_outcomes, state_rewards, seed)
    for layout in compute_graph_layouts(diagram):
        assert sum(len(edge.label_lines) for edge in layout.edges) == (n_states - 1) * n_outcomes
        for first, second in combinations(layout.edges, 2):
            first_center = first.label_origin + first.label_size / 2
            offset = first_center - second.label_origin - second.label_size / 2
            min_offset = (first.label_size + second.label_size) / 2
            assert abs(offset.real) >= min_offset.real or abs(offset.imag) >= min_offset.imag
