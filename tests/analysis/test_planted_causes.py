"""`explain` on realistic runs whose cause is known, because it was planted."""

import re

import pytest

import netgraph as ng
from tests.analysis import planted

SEEDS = range(9)


@pytest.fixture(scope="module")
def cases():
    """By cause and seed: the case, and the explanations of its healthy and its planted run."""
    drawn = {(cause.__name__, seed): planted.draw(cause, seed) for cause in planted.CAUSES for seed in SEEDS}
    return {key: (case, ng.explain(case.healthy), ng.explain(case.planted)) for key, case in drawn.items()}


def test_the_first_sentences_name_the_cause(cases):
    missed = {key: told.findings for key, (case, _, told) in cases.items() if not planted.is_named(case, told)}
    assert len(cases) >= 60 and len(missed) <= 0.05 * len(cases), missed
    assert all(1 <= len(told.findings) <= 3 for _, *both in cases.values() for told in both)


def test_no_link_or_node_of_a_healthy_run_is_accused(cases):
    assert not {key: told.findings for key, (_, told, _) in cases.items() if planted.accusations(told)}


def test_no_other_link_or_node_is_accused_than_the_planted_one(cases):
    for key, (case, _, told) in cases.items():
        for sentence in planted.accusations(told):
            assert all(re.search(words, sentence) for words in case.words), key


def test_a_neighbours_blame_is_at_least_what_removing_it_gains(cases):
    for seed in SEEDS:
        case, _, told = cases["neighbour", seed]
        blame = re.search(r"noise delayed step job by at most ([\d.]+) (\w+)", " ".join(told.findings))
        bound = float(blame[1]) * {"s": 1e9, "ms": 1e6, "us": 1e3}[blame[2]]
        assert planted.loss(case)[0] <= 1.001 * bound, seed  # the sentence has four digits
