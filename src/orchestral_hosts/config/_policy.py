"""Builds a `Policy` from the `[prices]` and `[limits]` tables."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from orchestral_core import ModelCapability, Policy, Rate, SpendLimit, UsagePrice, to_json
from orchestral_core._internal import is_amount

from ._models import PROVIDERS
from ._reading import ConfigFile
from ._settings import PriceSettings, nearest


def build_policy(config: ConfigFile, models: Iterable[ModelCapability]) -> Policy:
    prices, limits = config.settings.prices, config.settings.limits
    ids = [model.id for model in models]
    _check_names(config, ("prices",), prices, ids)
    _check_names(config, ("limits", "concurrency"), limits.concurrency, ids)
    _check_names(config, ("limits", "calls_per_minute"), limits.calls_per_minute, ids)
    spend_limits = []
    for index, limit in enumerate(limits.spend):
        with config.blaming("limits", "spend", index):
            spend_limits.append(SpendLimit(**limit.model_dump()))
    return Policy(
        spend_limits=spend_limits,
        prices={name: _price(price) for name, price in prices.items()},
        rate_limits={name: Rate(calls) for name, calls in limits.calls_per_minute.items()},
        **limits.model_dump(exclude_none=True, exclude={"spend", "calls_per_minute"}),
    )


def _check_names(config: ConfigFile, table: tuple[str, ...], names: Collection[str], ids: Collection[str]) -> None:
    """Reject a name that looks like a typo. An entry for a model that is simply not in use is allowed."""
    used = [*ids, *(id.partition(":")[0] for id in ids)]
    unnamed = [name for name in used if name not in names]
    for name in names:
        if name in used or not ids:
            continue
        if name.partition(":")[0] not in (*PROVIDERS, *used):
            advice = nearest(name, dict.fromkeys([*used, *PROVIDERS]))
            raise config.mistake([*table, name], f"it names no provider or model. {advice}")
        if near := get_close_matches(name[:200], unnamed, n=1, cutoff=0.9):
            raise config.mistake([*table, name], f"no model has that id. Did you mean {near[0]}?")


def _price(price: PriceSettings) -> Any:
    def by_characters(input: Any) -> float | None:
        text = getattr(input, "text", None)
        return len(text) * (price.per_1000_characters or 0) / 1000 if isinstance(text, str) else None

    def by_seconds(input: Any) -> float | None:
        fields = to_json(input)
        seconds, count = fields.get("durationSeconds"), fields.get("n") or 1
        return seconds * count * (price.per_second or 0) if is_amount(seconds) and is_amount(count) else None

    def by_tokens(input: Any, usage: Mapping[str, Any]) -> float | None:
        read, written = usage.get("inputTokens"), usage.get("outputTokens")
        if not (is_amount(read) and is_amount(written)):
            return None
        return (read * (price.per_million_input_tokens or 0) + written * (price.per_million_output_tokens or 0)) / 1e6

    if price.per_item is not None:
        return price.per_item
    if price.estimate is not None:
        return UsagePrice(by_tokens, price.estimate)
    return by_characters if price.per_second is None else by_seconds
