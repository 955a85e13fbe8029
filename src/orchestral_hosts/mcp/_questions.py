"""A job's question as a model is shown it, and as a form for the client. Nothing here does I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcp import types

from orchestral_core import AskRequest
from orchestral_core.media import MEDIA_ID

from .._asking import standard_kind

_ANSWER_SHAPES = {
    "confirm": '{"confirmed": true or false}',
    "choice": '{"chosen": the value of one option}',
    "form": '{"values": {key: value, for each field}}',
}
_FIELD_TYPES = {"text": "string", "select": "string", "number": "number", "boolean": "boolean"}
_DEFAULT_TYPES = {"string": (str,), "number": (int, float), "boolean": (bool,)}


@dataclass(frozen=True)
class Question:
    request: AskRequest
    handles: Mapping[str, str]
    """Of the media that it offers, by asset id."""

    @property
    def _payload(self) -> Any:
        return _map_text(self.request.payload, lambda text: MEDIA_ID.sub(self._handle_for, text))

    def _handle_for(self, found: Any) -> str:
        return self.handles.get(found[0], "[asset]")

    def for_model(self) -> dict[str, Any]:
        shape = _ANSWER_SHAPES.get(standard_kind(self.request) or "", "JSON, as the payload describes")
        return {"question_id": self.request.id, "kind": self.request.kind, "payload": self._payload, "answer": shape}

    def answer_from_model(self, answer: Any) -> Any:
        ids = {handle: asset_id for asset_id, handle in self.handles.items()}
        return _map_text(answer, lambda text: ids.get(text, text))

    def form(self, files: Mapping[str, str]) -> types.ElicitRequestFormParams | None:
        """`None` for a custom question, whose schema only its meta knows. `files` are the saved copies, by handle."""
        kind, payload = standard_kind(self.request), self._payload
        if kind is None:
            return None
        lines = [payload["title"], payload.get("body")]
        if kind == "confirm":
            properties: dict[str, Any] = {"confirmed": {"type": "boolean", "title": "Yes"}}
        elif kind == "choice":
            options = {option["value"]: option["label"] for option in payload["options"]}
            # Titles by `enumNames`, since clients of the first protocol with forms know no other way.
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
