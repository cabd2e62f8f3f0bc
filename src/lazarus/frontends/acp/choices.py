"""The menus from which an editor's user chooses the model and its effort. An option's id is its setting."""

import contextlib
import time
from typing import get_args

from acp import schema

from lazarus import config, providers
from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Effort

Option = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean

_LISTING_SECONDS = 3
_DEFAULT = "default"


class Choices:
    def __init__(self, agent: Agent) -> None:
        """A provider that is slow to list its models, or cannot, offers only the one in use."""
        self._agent = agent
        self._models = {agent.status.model: ""} if agent.status.model else {}
        deadline = time.monotonic() + _LISTING_SECONDS
        with contextlib.suppress(LazarusError):
            settings = config.load({}, agent.settings)
            listed = providers.list_models(settings, cancelled=lambda: time.monotonic() > deadline)
            self._models |= {model.id: model.name for model in listed}

    def options(self) -> list[Option]:
        status = self._agent.status
        efforts = dict.fromkeys(get_args(Effort), "")
        return [
            _menu("model", "Model", "model", status.model, self._models),
            _menu("thinking_effort", "Thinking effort", "thought_level", status.thinking_effort, efforts),
        ]

    def choose(self, setting: str, value: str | bool) -> list[Option]:
        if setting not in ("model", "thinking_effort") or not isinstance(value, str):
            raise UsageError(f"{setting!r} cannot be set to {value!r}. Choose a model or a thinking_effort.")
        if value != _DEFAULT:
            self._agent.switch(**{setting: value})  # pyright: ignore[reportArgumentType]
        return self.options()


def _menu(setting: str, name: str, category: str, current: str | None, labels: dict[str, str]) -> Option:
    current = current or _DEFAULT
    labels = labels if current in labels else {current: "", **labels}
    options = [
        schema.SessionConfigSelectOption(value=key, name=label or key) for key, label in labels.items()
    ]
    return schema.SessionConfigOptionSelect(
        type="select", id=setting, name=name, category=category, current_value=current, options=options
    )
