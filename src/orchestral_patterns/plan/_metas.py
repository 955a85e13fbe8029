"""Turns a plan into a pattern with its own id, and defines `meta_plan`, which takes a plan as its input."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestral_core import (
    AssetNeed,
    ExecutionContext,
    Exposure,
    MetaPattern,
    RegistryError,
    Schema,
    Tool,
    WireModel,
    extend_inputs_with_references,
)

from ._graph import graph_of
from ._pattern import Lookup, PlanPattern, getter, slots_of
from ._problems import PlanInvalid, counted
from ._run import Interpreter, KeyFor
from ._shapes import shape_of
from ._validate import PlanOptions, graph_problems, validate_plan
from ._wire import Plan, PlanOutput, stable_json, version_of

PLAN_PATTERN_ID = "meta_plan"
_NAMESPACE = "meta-pipelines"

_TOOL_DESCRIPTION = """\
Run several patterns as one job, when you know every step in advance. The whole plan is checked before anything is \
paid for. There are no conditions, loops or expressions.

`steps` has 1 to 64 items {id, pattern, input, assets?, retry?}. `pattern` is a full pattern id, never an agent or \
this tool. `id` is unique, and not "input". List a step after the steps that it reads; steps that do not read each \
other run at the same time.

Values: a string anywhere in `input` that is exactly "$id.field" (or deeper, as in "$id.segments[0].text") is \
replaced by that part of the step's output. A reference cannot be mixed with other words. To start a literal with a \
dollar sign, write "$$".

Media never goes in `input`. `assets` maps a slot of the pattern to "$id.assets[0]", to "$id.assets[label=name]" if \
that step labels its assets, or to a list of these if the slot takes several. For media that exists already, put its \
handle in the step's `input.references` under the slot's name. Fill each required slot, in one of the two ways.

`output` is all that you get back: `assets` is a list of {from: "$id.assets[0]", label} with distinct labels, and \
`values` maps names to references to strings. Every step must be read by a later step or by `output`.

If a step fails, fix it and send the plan again with the same ids: finished steps are not paid for twice.

Example: {"steps": [\
{"id": "idea", "pattern": "text-generation", "input": {"prompt": "Describe a harbour"}}, \
{"id": "still", "pattern": "text-to-image", "input": {"prompt": "$idea.text"}}, \
{"id": "clip", "pattern": "image-to-video", "input": {}, "assets": {"startFrame": "$still.assets[0]"}}], \
"output": {"assets": [{"from": "$clip.assets[0]", "label": "final"}], "values": {"caption": "$idea.text"}}}"""


class NoParameters(WireModel):
    """The input of a plan that has no parameters."""


def plan_to_meta(
    plan: Plan | Mapping[str, Any],
    *,
    id: str,
    lookup: Lookup,
    inputs: Schema | None = None,
    asset_needs: Sequence[AssetNeed | Mapping[str, Any]] | None = None,
    description: str | None = None,
    search_hint: str | None = None,
    exposure: Exposure | None = None,
    concurrency: int | None = None,
    idempotency_key_for: KeyFor | None = None,
    require_models: bool = False,
) -> PlanPattern:
    """Create a meta that runs a plan. Its version is a hash of the plan.

    Rules that depend on other patterns are checked when it runs, so patterns can be registered in any order. To load a
    plan from a file, use `load_plan`.

    Args:
        plan: The plan, as a model or as JSON.
        id: The pattern's id, which must start with `meta_`.
        lookup: A registry, a mapping or a function that finds the steps' patterns by id.
        inputs: The schema of the parameters that `$input.name` reads.
        asset_needs: The slots that `$input.assets[slot=name]` reads.
        description: The pattern's description. It defaults to the plan's.
        search_hint: Extra words that help an agent find the pattern.
        exposure: Who is offered the pattern as a tool. By default, only your application can start it.
        concurrency: The maximum number of steps that run at once.
        idempotency_key_for: A function of a step, its resolved input and its assets that returns an idempotency key for
            the step, or `None` to use the derived one.
        require_models: Run no step unless every step has a model.

    Raises:
        PlanInvalid: If the plan breaks a rule that can be checked without the other patterns.
    """
    if not id.startswith("meta_"):
        raise RegistryError(f"{id!r} cannot name a plan. Start the id with 'meta_'.", code="PLAN_ID_INVALID")
    needs = tuple(slots_of(asset_needs or ()).values())
    options = PlanOptions(self_id=id, inputs=inputs, asset_needs=needs)
    graph = graph_of(plan)
    found = graph_problems(graph, lambda _: None, options)
    if problems := [problem for problem in found if problem.code != "PLAN_PATTERN_NOT_FOUND"]:
        raise PlanInvalid(problems)
    interpreter = Interpreter(getter(lookup), options, concurrency, idempotency_key_for, require_models)

    async def compose(input: Any, ctx: ExecutionContext) -> PlanOutput:
        return await interpreter.run(graph, input, ctx)

    description = description or graph.plan.description or f"A plan of {counted(len(graph.nodes), 'step')}."
    return PlanPattern(
        id=id,
        description=description,
        tool=Tool(description=description, inputs=extend_inputs_with_references(id, inputs or NoParameters, needs)),
        outputs=PlanOutput,
        compose=compose,
        version=version_of(stable_json(graph.plan) + ("" if inputs is None else repr(shape_of(inputs).node))),
        origin="plan",
        namespace=_NAMESPACE,
        exposure="no-tool" if exposure is None else exposure,
        search_hint=search_hint,
        asset_needs=needs,
        planned_dispatches=lambda _: _patterns_of(graph.plan),
        planned_steps=lambda input: interpreter.planned(graph, input),
        plan=graph.plan,
        parameters=inputs,
        get_pattern=interpreter.get_pattern,
    )


def create_plan_meta(
    get_pattern: Lookup, *, audience: str = "agent-loop", concurrency: int | None = None
) -> MetaPattern[Plan, PlanOutput]:
    """Create `meta_plan`, which takes a plan as its input and runs it.

    When a language model calls it, each step's pattern must be exposed to that model's audience.

    Args:
        get_pattern: A registry, a mapping or a function that finds the steps' patterns by id.
        audience: Set this to another audience to require that the steps are exposed to it as well.
        concurrency: The maximum number of steps that run at once.
    """
    interpreter = Interpreter(getter(get_pattern), PlanOptions(self_id=PLAN_PATTERN_ID), concurrency)
    further = [] if audience == "agent-loop" else [audience]

    async def compose(input: Plan, ctx: ExecutionContext) -> PlanOutput:
        return await interpreter.run(input, {}, ctx)

    def check_call(input: Plan, caller: str) -> list[dict[str, Any]]:
        for judge in (caller, *further):
            if problems := validate_plan(input, get_pattern, self_id=PLAN_PATTERN_ID, audience=judge):
                break
        return [
            {
                "path": problem.path,
                "message": " ".join(filter(None, [problem.message, problem.hint])),
                "params": {"code": problem.code, "details": problem.details or {}},
            }
            for problem in problems
        ]

    return MetaPattern(
        id=PLAN_PATTERN_ID,
        description="Run a pipeline that is written as JSON: steps joined by $ references.",
        tool=Tool(description=_TOOL_DESCRIPTION, inputs=Plan),
        outputs=PlanOutput,
        compose=compose,
        origin="plan",
        namespace=_NAMESPACE,
        exposure="tool",
        search_hint="chain, string together, combine or automate several known steps, first one and then the next, in "
        "one go: a custom multi-step pipeline, workflow, sequence, graph or plan that feeds each result into the next",
        planned_dispatches=_patterns_of,
        planned_steps=lambda input: interpreter.planned(input, {}),
        check_call=check_call,
    )


def _patterns_of(plan: object) -> list[str]:
    """Return the steps' pattern ids. Allowlists call this before validation, so it must accept any value."""
    if isinstance(plan, Plan):
        return [step.pattern for step in plan.steps]
    steps = plan.get("steps") if isinstance(plan, Mapping) else None
    named = [step.get("pattern") for step in steps if isinstance(step, Mapping)] if isinstance(steps, list) else []
    return [id for id in named if isinstance(id, str)]
