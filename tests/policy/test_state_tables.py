"""Every pair of states, for runs and for live agents, against the diagrams in docs/architecture.md."""

import itertools
import re
from typing import get_args

import pytest

from gatewayd.control.agents.live_agent import Phase, next_phase
from gatewayd.control.runs.states import advance, order
from gatewayd.errors import IllegalMove
from gatewayd.store.records import RunRecord, RunState
from tests.service.rig import REPOSITORY

PROMPT = {"prompt": [{"type": "text", "text": "hello"}]}


def drawn_moves(heading):
    page = (REPOSITORY / "docs/architecture.md").read_text()
    diagram = re.search(rf"## {heading}\n.*?```mermaid\n(.*?)```", page, re.DOTALL)[1]
    return set(re.findall(r"(\w+) --> (\w+)", diagram))


def is_allowed(move, *arguments):
    try:
        move(*arguments)
    except IllegalMove:
        return False
    return True


def run_in(state, **fields):
    return RunRecord(**{"run_id": "run", "key": "key", "state": state, "request": PROMPT, **fields})


def test_a_run_makes_the_moves_that_are_drawn_and_no_other():
    allowed = set()
    for state, to in itertools.product(get_args(RunState), repeat=2):
        run = run_in(state)
        if is_allowed(advance, run, to):
            allowed.add((state, to))
        assert run.state == (to if (state, to) in allowed else state)
    assert allowed == drawn_moves("Runs")


@pytest.mark.parametrize(("state", "to"), sorted(drawn_moves("Runs")))
def test_a_run_keeps_its_prompt_exactly_while_that_may_yet_be_sent(state, to):
    advance(run := run_in(state), to)
    assert (run.request == PROMPT) == (to in ("queued", "held", "starting"))
    assert run.status == {"held": "queued", "starting": "running"}.get(to, to)


def test_a_live_agent_makes_the_moves_that_are_drawn_and_no_other():
    pairs = itertools.product(get_args(Phase), repeat=2)
    assert {pair for pair in pairs if is_allowed(next_phase, *pair)} == drawn_moves("Live agents")


def test_the_order_of_a_sessions_runs_owes_nothing_to_their_ids():
    runs = [
        run_in("running", place=9, first_seq=5),
        run_in("queued", place=8, first_seq=3),  # put back
        run_in("queued", place=6, urgent=True),
        run_in("queued", place=7, urgent=True),
        run_in("queued", place=3),
        run_in("queued", place=4),
        run_in("held", place=1),
    ]
    for number, run in enumerate(runs):
        run.run_id = f"run-{9 - number}"
    assert all(order(earlier) < order(later) for earlier, later in itertools.pairwise(runs))
