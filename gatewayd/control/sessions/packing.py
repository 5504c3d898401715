"""What clients brought, in the form in which the next daemon is given it. A new field needs a default."""

from collections.abc import Mapping

from msgspec.structs import asdict

from gatewayd.access.client import Login
from gatewayd.codec import Model
from gatewayd.control.sessions.brought import Brought
from gatewayd.environment import Environment
from gatewayd.shapes import Json


class _Login(Model):
    has_chosen: bool
    params: Json | None
    settings: dict[str, tuple[str, Json]]
    has_logged_in_or_out: bool
    served: set[str]


class _Brought(Model):
    """Its numbers are places in the lists of `Packed`."""

    env: int
    from_editor: bool
    at_hand: int
    introduction: int
    open_params: int
    login: int


class Packed(Model):
    """Thousands of sessions share a few environments and log-ins, and whether two are the same one matters."""

    environments: list[Environment | None]
    params: list[Json]
    logins: list[_Login]
    broughts: list[_Brought]
    by_name: dict[str, int]


class _Places[T]:
    def __init__(self) -> None:
        self.values: list[T] = []
        self._by_identity: dict[int, int] = {}

    def of(self, value: T) -> int:
        if id(value) not in self._by_identity:
            self._by_identity[id(value)] = len(self.values)
            self.values.append(value)
        return self._by_identity[id(value)]


def pack(by_name: Mapping[str, Brought]) -> Packed:
    environments, params = _Places[Environment | None](), _Places[Json]()
    logins, broughts = _Places[Login](), _Places[Brought]()
    places = {name: broughts.of(brought) for name, brought in by_name.items()}
    packed = [
        _Brought(
            environments.of(each.env),
            each.from_editor,
            environments.of(each.at_hand),
            params.of(each.introduction),
            params.of(each.open_params),
            logins.of(each.login),
        )
        for each in broughts.values
    ]
    kept = [_Login(*(getattr(login, name) for name in _Login.__struct_fields__)) for login in logins.values]
    return Packed(environments.values, params.values, kept, packed, places)


def unpack(packed: Packed) -> dict[str, Brought]:
    environments, params = packed.environments, packed.params
    logins = [Login(**asdict(each)) for each in packed.logins]
    broughts = [
        Brought(
            environments[each.env],
            each.from_editor,
            environments[each.at_hand],
            params[each.introduction],
            params[each.open_params],
            logins[each.login],
        )
        for each in packed.broughts
    ]
    return {name: broughts[place] for name, place in packed.by_name.items()}
