"""Adding up spendings. Whatever nobody reported stays None."""

from gatewayd.codec import Model
from gatewayd.control.usage.digesting import TOKEN_FIELDS
from gatewayd.store.usage import Spending

_COST_DIGITS = 9  # differences of running totals leave noise beyond these


class Cost(Model):
    amount: float
    currency: str


class Context(Model):
    used: int
    size: int | None


class UsageGroup(Model):
    key: str
    name: str
    sessions: int
    turns: int
    turns_with_tokens: int
    total_tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    thought_tokens: int | None
    cached_read_tokens: int | None
    cached_write_tokens: int | None
    costs: list[Cost] | None
    context: Context | None


class Tally:
    def __init__(self, key: str, name: str) -> None:
        self._key, self._name = key, name
        self._sessions = self._last_session = self._turns = self._turns_with_tokens = self._context_at = 0
        self._tokens: list[int | None] = [None] * len(TOKEN_FIELDS)
        self._costs: dict[str, float] = {}
        self._context: tuple[int, int | None] | None = None

    def add(self, session: int, spending: Spending) -> None:
        """One session after another."""
        self._sessions += session != self._last_session
        self._last_session = session
        self._turns += spending.ends_turn
        if spending.tokens:
            self._turns_with_tokens += 1
            pairs = zip(self._tokens, spending.tokens, strict=True)
            self._tokens = [so_far if count is None else (so_far or 0) + count for so_far, count in pairs]
        for currency, amount in (spending.costs or {}).items():
            self._costs[currency] = self._costs.get(currency, 0) + amount
        if spending.context and spending.at >= self._context_at:
            self._context, self._context_at = spending.context, spending.at

    def group(self) -> UsageGroup:
        total, given, produced, thought, cached_read, cached_write = self._tokens
        costs = [Cost(round(amount, _COST_DIGITS), currency) for currency, amount in sorted(self._costs.items())]
        return UsageGroup(
            key=self._key,
            name=self._name,
            sessions=self._sessions,
            turns=self._turns,
            turns_with_tokens=self._turns_with_tokens,
            total_tokens=total,
            input_tokens=given,
            output_tokens=produced,
            thought_tokens=thought,
            cached_read_tokens=cached_read,
            cached_write_tokens=cached_write,
            costs=costs or None,
            context=Context(*self._context) if self._context else None,
        )
