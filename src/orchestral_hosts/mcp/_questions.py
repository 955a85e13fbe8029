"""Presents a job's question to a model, and as a form for the client, without any I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp import types

from orchestral_core import AskRequest, Job
from orchestral_core.media import MEDIA_ID

from .._files import media_in
from .._questions import standard_kind

OFFER = "offer"
_ANSWER_SHAPES = {
    "confirm": '{"confirmed": true or false}',
    "choice": '{"chosen": the value of one option}',
    "form": '{"values": {key: value, for each field}}',
}
_FIELD_TYPES = {"text": "string", "select": "string", "number": "number", "boolean": "boolean"}
_DEFAULT_TYPES = {"string": (str,), "number": (int, float), "boolean": (bool,)}


@dataclass(frozen=True)
class McpQuestion:
    """An open question whose media ids are replaced by names. The names are mapped back to ids in its answer."""

    request: AskRequest

    @cached_property
    def names(self) -> dict[str, str]:
        """A name for each asset that the question offers, by asset id.

        These are deliberately not handles. An omitted slot takes the latest handle, so a call that is repeated while
        its job waits would use a draft as its source, and be billed as a different job.
        """
        return {asset_id: f"{OFFER}_{asset_id[-8:]}" for asset_id in media_in(self.request.payload)}

    @property
    def _payload(self) -> Any:
        return _map_text(self.request.payload, lambda text: MEDIA_ID.sub(self._name_for, text))

    def _name_for(self, found: Any) -> str:
        return self.names.get(found[0], "[asset]")

    def for_model(self) -> dict[str, Any]:
        shape = _ANSWER_SHAPES.get(standard_kind(self.request) or "", "JSON, as the payload describes")
        return {"question_id": self.request.id, "kind": self.request.kind, "payload": self._payload, "answer": shape}

    def answer_from_model(self, answer: Any) -> Any:
        ids = {name: asset_id for asset_id, name in self.names.items()}
        return _map_text(answer, lambda text: ids.get(text, text))

    def form(self, files: Mapping[str, str]) -> types.ElicitRequestFormParams | None:
        """Return the question as a form, or `None` for a custom question. `files` maps names to saved copies."""
        kind, payload = standard_kind(self.request), self._payload
        if kind is None:
            return None
        lines = [payload["title"], payload.get("body")]
        if kind == "confirm":
            properties: dict[str, Any] = {"confirmed": {"type": "boolean", "title": "Yes"}}
        elif kind == "choice":
            options = {option["value"]: option["label"] for option in payload["options"]}
            # Use `enumNames` for titles, because clients of the first protocol version with forms support nothing else.
            chosen = {"type": "string", "title": "Your choice", "enum": [*options], "enumNames": [*options.values()]}
            properties = {"chosen": chosen}
            lines += [f"{label}: {files[value]}" for value, label in options.items() if value in files]
        else:
            properties = {field["key"]: _property_for(field) for field in payload["fields"]}
        required = [name for name, field in properties.items() if "default" not in field]
        schema = {"type": "object", "properties": properties, "required": required}
        return types.ElicitRequestFormParams(message="\n".join(filter(None, lines)), requested_schema=schema)

    def answer_from_form(self, content: Mapping[str, Any]) -> Any:
        given = {name: value for name, value in content.items() if value is not None}
        if self.request.kind != "form":
            return self.answer_from_model(given)
        suggested = {field["key"]: field["value"] for field in self.request.payload["fields"] if "value" in field}
        return {"values": suggested | given}


def questions_of(job: Job) -> list[McpQuestion]:
    return [McpQuestion(request) for request in job.waiting]


def _property_for(field: Mapping[str, Any]) -> dict[str, Any]:
    kind = _FIELD_TYPES[field["type"]]
    default = {"default": field["value"]} if type(field.get("value")) in _DEFAULT_TYPES[kind] else {}
    return {"type": kind, "title": field["label"], **default}


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
