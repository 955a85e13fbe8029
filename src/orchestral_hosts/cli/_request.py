"""Builds a `JobSpec` from a command's arguments, rejecting invalid ones before anything is paid for."""

import difflib
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestral_core import (
    InputError,
    JobSpec,
    Pattern,
    PatternRegistry,
    RegistryError,
    ResolvedAssetRef,
    input_schema,
    to_json_schema,
)
from orchestral_runtime import InlineRuntime

from .._fields import Fields, parse_json, split_pair
from ._options import JobArguments, read_metadata
from ._output import refuse_overwrite
from ._text import say

_PLAN_SUFFIXES = (".json", ".yaml", ".yml")


def is_plan_file(target: str) -> bool:
    return target.lower().endswith(_PLAN_SUFFIXES)


def find_pattern(registry: PatternRegistry, target: str) -> Pattern:
    """Find a pattern by id or short name. If `target` is a plan file, register it first."""
    if is_plan_file(target):
        return register_plan(registry, Path(target), strict=True)
    pattern = registry.get(target) or registry.get(registry.resolve_short_name(target) or f"meta_{target}")
    if pattern is None:
        near = difflib.get_close_matches(target[:200], [known.id for known in registry], n=1)
        remedy = f"Did you mean {near[0]}?" if near else "`orchestral patterns` lists them."
        raise RegistryError(f"there is no pattern {target[:200]!r}. {remedy}", code="PATTERN_NOT_REGISTERED")
    return pattern


def register_plan(registry: PatternRegistry, path: Path, *, strict: bool = False) -> Pattern:
    """`strict` is for new work. A job that has started must be able to finish with the plan that it started with."""
    from orchestral_patterns.plan import check_plan_file

    checked = check_plan_file(path, registry, strict=strict)
    plan = checked.unwrap().to_meta(registry)
    if strict and checked.diagnostics:
        say(checked.render())
    known = registry.get(plan.id)
    if known is None or known.version != plan.version:  # the app may have loaded this very file
        registry.register(plan)
    return plan


async def job_spec(runtime: InlineRuntime, arguments: JobArguments, output: str | None = None) -> JobSpec:
    pattern = find_pattern(runtime.registry, arguments.target)
    arguments = _with_model_word(arguments, pattern)
    input, files = read_input(arguments, pattern, runtime.policy.max_input_bytes)
    if output is not None:
        refuse_overwrite(output, _input_file(arguments.input), *(path for _, path in files))
    return JobSpec(
        pattern_id=pattern.id,
        input=input,
        assets=await _store(runtime, pattern, files, input) or None,
        model=arguments.model,
        budget=arguments.budget,
        fresh=arguments.fresh or None,
        session_id=arguments.session,
        metadata=read_metadata(arguments.metadata),
    )


def _with_model_word(arguments: JobArguments, pattern: Pattern) -> JobArguments:
    """Treat `model=provider:id` as `--model`, unless the pattern has a `model` field. As input it would be ignored."""
    named = [word for word in arguments.words or () if re.match(r"model=[\w.-]+:", word)]
    if not named or arguments.model or Fields(to_json_schema(input_schema(pattern))).find("model"):
        return arguments
    words = [word for word in arguments.words or () if word not in named]
    return replace(arguments, words=words, model=named[-1].removeprefix("model="))


def read_input(arguments: JobArguments, pattern: Pattern, max_bytes: int) -> tuple[Any, list[tuple[str, str]]]:
    """Return the input, and the `(slot, path)` pairs of the files."""
    fields, slots = Fields(to_json_schema(input_schema(pattern))), _slots_of(pattern)
    pairs: list[tuple[str, str]] = []
    files = [split_pair(word) for word in arguments.file or ()]
    for key, value in map(split_pair, arguments.words or ()):
        (files if slots.find(key) and not fields.find(key) else pairs).append((key, value))
    input = _read_json(arguments.input, max_bytes)
    if pairs and not isinstance(input, dict):
        raise InputError("--input must be a JSON object when it is combined with key=value.")
    fields.refuse_unknown(input)
    fields.apply(input, pairs, list(slots.properties))
    return input, [(slots.find(slot) or slot, path) for slot, path in files]


def _slots_of(pattern: Pattern) -> Fields:
    return Fields({"properties": {need.slot: {} for need in pattern.asset_needs}})


def _input_file(given: str | None) -> Path | None:
    """Return the file that `--input` names, or `None` if it is JSON text or standard input."""
    if given is None or given == "-" or given.lstrip().startswith(("{", "[")):
        return None
    return Path(given.removeprefix("@")).expanduser()


def _read_json(given: str | None, max_bytes: int) -> Any:
    if given is None:
        return {}
    if path := _input_file(given):
        with path.open("rb") as file:
            text = file.read(max_bytes + 1)
    elif given == "-":
        text = sys.stdin.buffer.read(max_bytes + 1)
    else:
        return parse_json(given, "--input")
    if len(text) > max_bytes:
        raise InputError(f"the input is over {max_bytes:,} bytes. Pass media as slot=FILE.", code="INPUT_TOO_LARGE")
    return parse_json(text, "standard input" if given == "-" else given)


async def _store(
    runtime: InlineRuntime, pattern: Pattern, files: Sequence[tuple[str, str]], input: Any
) -> list[ResolvedAssetRef]:
    needs = {need.slot: need for need in pattern.asset_needs}
    for slot, _ in files:
        if slot not in needs:
            raise InputError(f"{pattern.id} has no slot {slot!r}. Its slots are: {', '.join(needs) or 'none'}.")
    if isinstance(input, dict) and input.get("references"):
        raise InputError("references names handles, which only agents have. Pass media as slot=FILE.")
    for need in needs.values():
        count, most = sum(slot == need.slot for slot, _ in files), 1 if need.cardinality == "single" else need.max
        if need.required and not count:
            raise InputError(f"{pattern.id} needs {need.modality} in its slot {need.slot}. Add {need.slot}=FILE.")
        if most is not None and count > most:
            raise InputError(f"the slot {need.slot} takes at most {most}, and was given {count} files.")
    refs = []
    for slot, path in files:
        asset, wanted = await runtime.media.put(Path(path).expanduser()), needs[slot].modality
        if wanted in ("image", "audio", "video") and asset.modality != wanted and not _may_be(asset.mime, wanted):
            raise InputError(f"the slot {slot} takes {wanted}, and {path} holds {asset.mime}. Use another file.")
        refs.append(ResolvedAssetRef(slot=slot, asset_id=asset.asset_id, modality=wanted))
    return refs


def _may_be(mime: str, wanted: str) -> bool:
    """Accept a video container as audio, because its first bytes can be ambiguous, as in many phones' `.m4a` files."""
    return wanted == "audio" and mime in ("video/mp4", "video/webm", "video/x-matroska")
