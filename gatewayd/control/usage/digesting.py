"""Reading what was spent out of a journal.

The answer to a prompt has the tokens of that turn alone. A `usage_update` has the size of the context, which is no
spending, and the cost of the agent's whole thread so far.
"""

from collections.abc import Callable
from typing import TypeGuard

from gatewayd.control.transcript.entries import kinds_of
from gatewayd.heads import parse
from gatewayd.shapes import Json, dig
from gatewayd.store.batch import Batch
from gatewayd.store.records import SessionRecord
from gatewayd.store.usage import Digest, RunningTotal, Spending

TOKEN_FIELDS = ("totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")

_MINUTE_MS = 60_000
_LARGEST_NUMBER = 2**53
_LONGEST_CURRENCY = 100


def digest_batch(digest: Digest, batch: Batch, usage_of_run: Callable[[str], object]) -> None:
    if batch.role == "end":
        for update in map(parse, batch.entries):
            _end_turn(_spending_at(digest, batch.at), usage_of_run(str(update.get("runId"))))
    elif batch.role == "system":
        notices = [dig(parse(entry), "_meta", "gatewayd", "notice") for entry in batch.entries]
        digest.was_reset |= "reset" in notices
        if "context_lost" in notices or "fork_recap" in notices:
            digest.totals = {}
    elif batch.role == "user":
        if digest.was_reset:  # no sooner, since the old agent may report once more as it ends
            digest.totals, digest.was_reset = {}, False
    elif batch.mixed:
        for entry, kind in zip(batch.entries, kinds_of(batch.entries), strict=True):
            if kind == "usage_update":
                _note_report(digest, _spending_at(digest, batch.at), parse(entry))
            elif kind == "available_commands_update":  # the only trace that a process's start leaves in a journal
                for total in digest.totals.values():
                    total.is_new_process = True
    digest.through = batch.last_seq


def forget_copied(digest: Digest, fork: SessionRecord) -> None:
    """What a fork has from its original counts there."""
    digest.spendings.clear()
    if fork.cost_starts_anew:
        digest.totals = {}


def _spending_at(digest: Digest, at: int) -> Spending:
    """An agent may report with every chunk, so a turn's reports in one minute share a record."""
    last = digest.spendings[-1] if digest.spendings else None
    if last is None or last.ends_turn or last.at // _MINUTE_MS != at // _MINUTE_MS:
        digest.spendings.append(last := Spending(at))
    last.at = at
    return last


def _end_turn(spending: Spending, usage: object) -> None:
    tokens = [_count(dig(usage, name)) for name in TOKEN_FIELDS]
    spending.ends_turn, spending.tokens = True, tokens if any(count is not None for count in tokens) else None


def _note_report(digest: Digest, spending: Spending, update: Json) -> None:
    if (used := _count(update.get("used"))) is not None:
        spending.context = used, _count(update.get("size"))
    total, currency = dig(update, "cost", "amount"), dig(update, "cost", "currency")
    if _is_amount(total) and isinstance(currency, str) and 0 < len(currency) <= _LONGEST_CURRENCY:
        rise = _rise_to(total, digest.totals.setdefault(currency, RunningTotal()))
        spending.costs = costs = spending.costs or {}
        costs[currency] = costs.get(currency, 0) + rise


def _rise_to(amount: float, total: RunningTotal) -> float:
    """Claude saves its total as it exits. After a crash, it goes on from where the crashed process began."""
    if amount >= total.last:
        base = total.last
    elif total.is_new_process and amount >= total.carried_over:
        base = total.carried_over
    else:
        base = 0
    if total.is_new_process or amount < total.last:
        total.carried_over = base
    total.last, total.is_new_process = amount, False
    return amount - base


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST_NUMBER


def _count(value: object) -> int | None:
    return int(value) if _is_amount(value) else None
