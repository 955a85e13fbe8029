"""The schema of `orchestral.toml`."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from orchestral_core._internal import MODALITIES

UTILITIES = ("remove-background", "upscale-image", "lip-sync")
CAPABILITIES = (*MODALITIES, "chat", *UTILITIES)
_SECRET_NAMES = ("key", "api_key", "apikey", "token", "api_token", "secret", "password", "headers")

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


def nearest(name: str, known: Collection[str]) -> str:
    """Return a sentence that suggests the known name closest to `name`, or else lists all of them."""
    near = get_close_matches(name[:200].lower(), known, n=1)
    return f"Did you mean {near[0]}?" if near else f"Use one of {', '.join(known) or 'none'}."


class UnknownKeys(ValueError):
    """Raised for keys that a table does not accept, with a remedy for each."""

    def __init__(self, remedies: dict[str, str]) -> None:
        self.remedies = remedies

    @classmethod
    def check(cls, table: object, known: Collection[str]) -> None:
        if isinstance(table, dict) and (unknown := [key for key in table if key not in known]):
            raise cls({key: cls._remedy(key, known) for key in unknown})

    @staticmethod
    def _remedy(key: str, known: Collection[str]) -> str:
        if (word := key.lower().replace("-", "_")) in _SECRET_NAMES or word.endswith(("_key", "_token")):
            return "Keys come only from the environment, so remove it."
        if homes := [name for name, table in TABLES.items() if key in table.model_fields]:
            return f"It belongs under [{homes[0]}]."
        if key in CAPABILITIES:
            return "It belongs under [models]."
        return "It belongs above the first table." if key == "packages" else nearest(key, known)


class SettingsTable(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known(cls, table: Any) -> Any:
        UnknownKeys.check(table, cls.model_fields)
        return table


class ModelSettings(SettingsTable):
    """One model. The fields after `model` are arguments of its provider's factory."""

    model: str
    base_url: Text | None = None
    defaults: dict[str, Any] | None = None
    billed: bool | None = None
    voice: Text | None = None
    api: Literal["responses", "chat"] | None = None
    background: bool | None = None
    fields: dict[str, str | list[str]] | None = None
    output: Text | None = None
    speed: float | None = None
    speaker: int | None = None
    device: Text | None = None
    compute_type: Text | None = None

    @field_validator("model")
    @classmethod
    def _names_its_provider(cls, model: str) -> str:
        provider, _, name = model.partition(":")
        if not provider or not name or "/" in provider:
            raise ValueError('write it as "provider:model", such as "fal:fal-ai/flux/dev"')
        return model


class PriceSettings(SettingsTable):
    """A price in USD, in one of four units."""

    per_item: Amount | None = None
    per_1000_characters: Amount | None = None
    per_second: Amount | None = None
    per_million_input_tokens: Amount | None = None
    per_million_output_tokens: Amount | None = None
    estimate: Amount | None = None

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        by_tokens = {"per_million_input_tokens", "per_million_output_tokens", "estimate"}
        given = self.model_fields_set
        if given != by_tokens and (len(given) != 1 or given & by_tokens):
            raise ValueError(
                "set one of per_item, per_1000_characters and per_second, or else all of per_million_input_tokens,"
                " per_million_output_tokens and estimate"
            )
        return self


class SpendSettings(SettingsTable):
    """The arguments of a `SpendLimit`."""

    amount: Amount
    per: str | None = None
    period: Literal["day", "month"] | None = None


class LimitSettings(SettingsTable):
    """Fields of `Policy`. Those that are omitted keep its defaults."""

    budget: Amount | None = None
    spend: Annotated[list[SpendSettings], AS_LIST] = []
    concurrency: dict[str, Count] = {}
    calls_per_minute: dict[str, Count] = {}
    call_deadline: Seconds | None = None
    outage_wait: Amount | None = None
    allowed_domains: Annotated[list[Text], AS_LIST] | None = None


class StoreSettings(SettingsTable):
    folder: Text = ".orchestral"
    jobs: Literal["sqlite", "postgres"] = "sqlite"
    media: Text | None = None


class TemporalSettings(SettingsTable):
    address: Text | None = None
    namespace: Text = "default"
    queue: Text = "orchestral"


def _short_for(key: str) -> BeforeValidator:
    """Accept a bare value as shorthand for a table that has only `key`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


class Settings(SettingsTable):
    """The whole file."""

    packages: Annotated[list[Text], AS_LIST] = []
    models: dict[str, Annotated[list[Annotated[ModelSettings, _short_for("model")]], AS_LIST]] = {}
    prices: dict[str, Annotated[PriceSettings, _short_for("per_item")]] = {}
    limits: LimitSettings = Field(default_factory=LimitSettings)
    stores: StoreSettings = Field(default_factory=StoreSettings)
    temporal: TemporalSettings = Field(default_factory=TemporalSettings)

    @field_validator("models", mode="before")
    @classmethod
    def _capabilities_are_known(cls, table: Any) -> Any:
        UnknownKeys.check(table, CAPABILITIES)
        return table


TABLES: dict[str, type[SettingsTable]] = {
    "limits": LimitSettings,
    "stores": StoreSettings,
    "temporal": TemporalSettings,
}
