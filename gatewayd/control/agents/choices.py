"""What can be chosen in a session, and whether a wish is among that. Pure."""

from collections.abc import Sequence
from typing import Literal

from gatewayd.codec import Model
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.records import RuntimeOptions

_SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


class Choice(Model, kw_only=True):
    kind: Literal["mode", "model", "option"]
    option_id: str | None  # None: it is set with `modeId` or `modelId`
    current: str | bool | None
    values: Sequence[str | bool]


def choices_in(reported: Json, chosen: RuntimeOptions) -> list[Choice]:
    """What the user chose counts as current, since it is put in force before the next prompt."""
    choices = []
    if modes := _ids(dig(reported, "modes", "availableModes"), "id"):
        current = chosen.mode_id or str(dig(reported, "modes", "currentModeId"))
        choices.append(Choice(kind="mode", option_id=None, current=current, values=modes))
    options = objects(reported.get("configOptions"))
    has_model_option = any(option.get("category") == "model" for option in options)
    if not has_model_option and (models := _ids(dig(reported, "models", "availableModels"), "modelId")):
        current = chosen.model_id or str(dig(reported, "models", "currentModelId"))
        choices.append(Choice(kind="model", option_id=None, current=current, values=models))
    for option in options:
        name, category, now = (
            str(option.get("id")),
            option.get("category") or option.get("id"),
            option.get("currentValue"),
        )
        choice = Choice(
            kind="option",
            option_id=name,
            current=chosen.config.get(name, now if isinstance(now, str | bool) else None),
            values=[True, False],
        )
        if option.get("type") != "boolean":
            groups = objects(option.get("options"))
            choice.values = _ids(
                [value for group in groups for value in objects(group.get("options")) or [group]], "value"
            )
            if category in ("mode", "model") and all(other.kind != category for other in choices):
                choice.kind = "mode" if category == "mode" else "model"
        choices.append(choice)
    return choices


def in_agents_terms(wanted: RuntimeOptions, choices: list[Choice]) -> RuntimeOptions:
    """Some agents have their model or mode as a config option. Raises an error that lists what would work."""
    checked = RuntimeOptions()
    for name, value in wanted.config.items():
        choice = next((each for each in choices if each.option_id == name), None)
        if choice is None:
            known = ", ".join(each.option_id for each in choices if each.option_id) or "none"
            raise InvalidParams("unknown_option", f"The agent has no option {name[:200]!r}. Its options are: {known}.")
        checked.config[name] = _among(value, choice, f"value of the option {name!r}")
    for kind, wish in (("model", wanted.model_id), ("mode", wanted.mode_id)):
        if wish is None:
            continue
        choice = next((each for each in choices if each.kind == kind), None)
        if choice is None:
            raise InvalidParams(f"unknown_{kind}", f"The agent offers no choice of {kind}.")
        _among(wish, choice, kind)
        if choice.option_id:
            checked.config[choice.option_id] = wish
        else:
            setattr(checked, f"{kind}_id", wish)
    return checked


def _among(value: str | bool, choice: Choice, what: str) -> str | bool:
    if choice.values == [True, False] and isinstance(value, str):
        value = _SWITCH_WORDS.get(value.lower(), value)
    if value in choice.values or value == choice.current:
        return value
    values = ", ".join(str(each).lower() if isinstance(each, bool) else each for each in choice.values)
    raise InvalidParams(
        f"unknown_{choice.kind}", f"There is no {what} {str(value)[:200]!r}. The choices are: {values}."
    )


def _ids(items: object, name: str) -> list[str]:
    return [item[name] for item in objects(items) if isinstance(item.get(name), str)]
