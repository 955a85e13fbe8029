"""The folder that holds a recording, and what is left out of it.

    models.json                     the models, in the runtime's order
    <capability>-<hash>.json        one request, with a reply for each time that it was made
    media/<hash>.<extension>        the media of the replies

Requests are compared as JSON values, so line endings, a BOM and the order of keys make no difference.
"""

import asyncio
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

from pydantic import Field, ValidationError

from orchestral_core import DispatchContext, InputError, ModelCapability, WireModel, sniff_media, to_json
from orchestral_core._internal import REDACTED, Maybe, assets_within, describe_issues, issues_of
from orchestral_core.media import MEDIA_ID

M = TypeVar("M", bound=WireModel)

_URL = re.compile(r"(https?://)(?:[^\s/@\"'<>]+@)?([^\s?\"'<>]+)(\?(?:[^\s\"'<>\\)]|\\u0026)*)?")
_SIGNATURE = re.compile(r"[?&;\\][\w.-]*(sig|signature|token|key|credential|auth|hmac|jwt|secret)_*=", re.IGNORECASE)
_SECRET_FIELD = re.compile(r"(api|access|auth|secret|hf).?(key|token)$|authorization|secret$|password", re.IGNORECASE)
_NAME_DIGITS = 24
_MIN_SECRET_LENGTH = 8  # local servers take keys such as "none", and removing those would damage replies


class RecordedModel(WireModel):
    """The fields of a `ModelCapability` that routing and the ledger read."""

    provider: str
    model_id: str
    capabilities: list[str]
    inputs: list[str]
    outputs: list[str]
    tags: list[str]
    billed: bool
    source: str
    tier: Maybe[str] = None
    streaming: Maybe[bool] = None
    structured_output: Maybe[bool] = None
    tool_use: Maybe[bool] = None
    context_window: Maybe[int] = None
    deprecated: Maybe[bool] = None
    provider_options: Maybe[dict[str, Any]] = None
    provider_options_mode: Maybe[str] = None


class RecordedModels(WireModel):
    format: Literal[1] = 1
    models: list[RecordedModel]


class RecordedError(WireModel):
    kind: Literal["transient", "unusable", "failed", "invalid_input", "refused", "uncertain", "output"]
    """The kind of a `ProviderError`, or `output` for an `OutputError`."""
    code: str
    message: str
    details: dict[str, Any] = Field(default_factory=dict)
    http_status: Maybe[int] = None
    cost: Maybe[float] = None
    had_checkpoint: bool = False


class RecordedReply(WireModel):
    """The outcome of one call. A call that was cancelled has neither an output nor an error."""

    id: str
    after: Maybe[str] = None
    """The last reply that arrived while this call was running."""
    output: Maybe[Any] = None
    error: Maybe[RecordedError] = None
    deltas: Maybe[list[str]] = None
    media: Maybe[dict[str, Annotated[str, Field(pattern=r"^[0-9a-f]+\.\w+$")]]] = None
    """The file of each asset id."""


class RecordedRequest(WireModel):
    request: dict[str, Any]
    replies: list[RecordedReply]


class RecordingFolder:
    """Reads and writes the files of a recording."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._models = self.path / "models.json"

    def read_models(self) -> list[RecordedModel]:
        if not self._models.is_file():
            message = f"there is no recording in {self.path}. Make one with record_models, or correct the path."
            raise InputError(message, code="RECORDING_MISSING")
        return _read(self._models, RecordedModels).models

    def read_requests(self) -> list[RecordedRequest]:
        return [_read(path, RecordedRequest) for path in sorted(self.path.glob("[!.]*-*.json"))]

    def write_models(self, models: Collection[ModelCapability]) -> None:
        if not self._models.exists() and any(self.path.glob("*.json")):
            raise InputError(f"{self.path} holds other JSON files. Give the recording a folder of its own.")
        described = [RecordedModel.model_validate(model, from_attributes=True) for model in models]
        _write_json(self._models, without_secrets(to_json(RecordedModels(models=described)), secrets_of(models)))
        # Git would otherwise change the line endings of media that looks like text, such as SVG.
        _write(self.path / ".gitattributes", b"media/* -text\n")

    def write_request(self, recorded: RecordedRequest) -> None:
        capability = re.sub(r"[^a-z0-9]+", "-", recorded.request["capability"].lower())
        _write_json(self.path / f"{capability}-{_name_of(key_of(recorded.request).encode())}.json", recorded)

    async def write_media(self, value: Any, ctx: DispatchContext) -> dict[str, str]:
        """Copy the assets in a JSON value to the folder, remove their links, and return each one's file name."""
        names = {}
        for asset in assets_within(value):
            with suppress(InputError):  # the adapter keeps this one elsewhere
                data = await ctx.media.read(asset["assetId"])
                name = names[asset["assetId"]] = f"{_name_of(data)}.{sniff_media(data).extension}"
                await asyncio.to_thread(_write, self.path / "media" / name, data)
                asset.pop("url", None)
        return names

    async def read_media(self, name: str) -> bytes:
        path = self.path / "media" / name
        with suppress(OSError):
            if _name_of(data := await asyncio.to_thread(path.read_bytes)) == path.stem:
                return data
        raise _damaged(path, "is missing or has changed, as happens when Git LFS has not fetched it")


async def describe_request(model_id: str, input: Any, ctx: DispatchContext, secrets: Collection[str]) -> dict[str, Any]:
    """Describe a request to a model, with each input file as the hash of its content, and with no secrets."""
    media = [{"slot": ref.slot, "assetId": ref.asset_id} for ref in ctx.assets]
    asked = {"input": input, "providerOptions": ctx.provider_options or None, "media": media or None}
    request = {"model": model_id, "capability": ctx.pattern_id, **to_json(asked)}
    for asset in assets_within(request):
        if not MEDIA_ID.fullmatch(asset["assetId"]):  # a host's own store may not name assets by their content
            with suppress(InputError):
                asset["assetId"] = f"sha256-{hashlib.sha256(await ctx.media.read(asset['assetId'])).hexdigest()}"
    return dict(without_secrets(_without_credentials(request), secrets))


def key_of(request: Any) -> str:
    """Return a request's key, ignoring line endings and Unicode forms, which vary between checkouts."""
    text = json.dumps(request, sort_keys=True, ensure_ascii=False)
    return unicodedata.normalize("NFC", text).replace(r"\r\n", r"\n")


def without_secrets(value: Any, secrets: Collection[str]) -> Any:
    """Return a JSON value without these secrets, and without the passwords and signatures of its URLs."""
    if isinstance(value, dict):
        return {without_secrets(key, secrets): without_secrets(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1]):
            value = value.replace(form, REDACTED)
    return _URL.sub(lambda url: url[1] + url[2] + ("" if _SIGNATURE.search(url[3] or "") else url[3] or ""), value)


def secrets_of(models: Collection[ModelCapability]) -> set[str]:
    declared = ([model.secrets] if isinstance(model.secrets, str) else model.secrets for model in models)
    return {secret for secrets in declared for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH}


def _without_credentials(value: Any) -> Any:
    """Redact credential fields. Also drop null fields, so that adding an optional one breaks no recording."""
    if isinstance(value, list):
        return [_without_credentials(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: REDACTED if isinstance(item, str) and _SECRET_FIELD.search(key) else _without_credentials(item)
        for key, item in value.items()
        if item is not None
    }


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_NAME_DIGITS]


def _read(path: Path, shape: type[M]) -> M:
    try:
        return shape.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise _damaged(path, f"is not as record_models wrote it ({describe_issues(issues_of(error))})") from None
    except (OSError, ValueError) as error:
        raise _damaged(path, f"cannot be read as JSON ({error})") from None


def _damaged(path: Path, problem: str) -> InputError:
    message = f"{path} {problem}. Restore the file, or delete the folder and record again."
    return InputError(message, code="RECORDING_DAMAGED")


def _write_json(path: Path, value: Any) -> None:
    _write(path, f"{json.dumps(to_json(value), indent=2, ensure_ascii=False)}\n".encode())


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}")
    draft.write_bytes(data)
    draft.replace(path)
