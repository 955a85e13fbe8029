"""Runs a scenario of the two runtime topics, which share one format."""

import asyncio
from collections import Counter

from pydantic import BaseModel

from orchestral_core import (
    Alternative,
    AssetNeed,
    Condition,
    Continue,
    DispatchResult,
    Job,
    JobSpec,
    MetaPattern,
    Middleware,
    ModelCapability,
    Omittable,
    OrchestralError,
    PatternRef,
    PatternRegistry,
    Permission,
    Primary,
    Reject,
    ShortCircuit,
    Tool,
    Via,
    WireModel,
    build_asset_index,
    define_atomic_pattern,
    extend_inputs_with_references,
    parallel,
    resolve_asset_references,
    silent_diagnostics_logger,
    to_json,
)
from orchestral_core._internal import resolution_failure
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.routing import create_default_capability_router
from orchestral_runtime import InlineRuntime, TransientRetry
from tests.conformance.compare import assert_matches

PLAIN_EVENTS = {"job:started", "job:completed", "job:failed", "job:cancelled", "job:stale"}
EVENT_FIELDS = {
    "job:model-fallback": ["failedModel", "hop", "attempts"],
    "job:alternative-selected": ["alternativeId", "targetPatternId", "preserves", "losses"],
    "job:progress": ["fraction"],
    "job:artifact": ["artifact"],
    "job:step": ["stepId", "patternId", "assets"],
}


class Prompt(WireModel):
    prompt: str
    requires_semantics: Omittable[list[str]] = None


class Produced(WireModel):
    asset_id: str
    modality: str
    url: Omittable[str] = None


class Text(BaseModel):
    text: str
    assets: Omittable[list[Produced]] = None


def failure(code=None, **attributes):
    error = Exception("scripted failure")
    vars(error).update(attributes, **({"code": code} if code else {}))
    return error


class Ledger:
    def __init__(self, contexts):
        self.contexts = contexts

    def resolve_for_dispatch(self, context_id, input, asset_needs):
        if self.contexts is None:
            return []  # no bridge: references pass through
        assets = self.contexts.get(context_id, [])
        events = [{"kind": "asset", "annotation": asset, "orderHint": n} for n, asset in enumerate(assets)]
        resolution = resolve_asset_references(input, asset_needs, build_asset_index(events))
        if not resolution.ok:
            raise resolution_failure(resolution.error)
        return resolution.assets


class Scenario:
    def __init__(self, given, store):
        self.given = given
        self.store = store
        self.log, self.calls, self.asks, self.job_ids, self.events, self.pending = [], [], [], [], {}, []
        self.counts = Counter()
        self.gate = asyncio.Event()
        self.answers = iter(given.get("answers", ()))
        registry = PatternRegistry(logger=silent_diagnostics_logger)
        for entry in given.get("patterns", ()):
            registry.register(self.pattern(entry))
        models = [self.model(entry) for entry in given.get("models", ())]
        options = given.get("options", {})
        self.runtime = InlineRuntime(
            store=store,
            registry=registry,
            router=create_default_capability_router(
                get_models=lambda cap: [m for m in models if cap in m.capabilities]
            ),
            alternatives=options.get("alternatives", "off"),
            max_alternative_depth=options.get("maxAlternativeDepth", 4),
            fallback_depth=options.get("fallbackDepth", 3),
            output_validation=options.get("outputValidation", "strict"),
            transient_retry=self.transient_retry(options["transientRetry"]) if "transientRetry" in options else None,
            resolve_ctx_provider=lambda spec: given.get("resolve"),
            asset_bridge=Ledger(given.get("ledger")),
            ask_user=self.answer if "answers" in given else None,
            middleware=[self.middleware(index, hooks) for index, hooks in enumerate(given.get("middleware", ()))],
            on_job_created=lambda job_id, spec: self.track(job_id),
            logger=silent_diagnostics_logger,
            drain_timeout=0,
        )

    def track(self, job_id):
        self.job_ids.append(job_id)
        self.runtime.subscribe(job_id, self.events.setdefault(job_id, []).append)

    def pattern(self, entry):
        needs = [AssetNeed.model_validate(need) for need in entry.get("assetNeeds", ())]
        fields = {
            "id": entry["id"],
            "outputs": Text,
            "asset_needs": needs,
            "alternatives": [self.alternative(each) for each in entry.get("alternatives", ())],
            "check_permissions": (lambda input, ctx: Permission(False, "denied")) if entry.get("deny") else None,
        }
        if "ops" not in entry:
            primary = Primary(tool=Tool(description="", inputs=Prompt), model_tags=entry.get("tags", ()))
            return define_atomic_pattern(primary=primary, **fields)

        async def compose(input, ctx):
            text = await self.play(entry["ops"], input.prompt, ctx)
            return {"text": 7 if entry.get("badOutput") else text}

        inputs = extend_inputs_with_references(entry["id"], Prompt, needs)
        return MetaPattern(tool=Tool(description="", inputs=inputs), compose=compose, **fields)

    def alternative(self, entry):
        via = Via(
            pattern_id=entry["to"],
            map_input=lambda input: {"prompt": f"{input['prompt']}>{entry['id']}"},
            map_output=lambda child: {"text": 7 if entry.get("badOutput") else f"{entry['id']}:{child['text']}"},
        )
        when = Condition.model_validate(entry["when"])
        return Alternative(
            id=entry["id"],
            description="",
            applies_when=when,
            via=via,
            preserves=entry.get("preserves"),
            losses=entry.get("losses"),
        )

    def model(self, entry):
        provider, _, model_id = entry["id"].partition(":")

        async def call(input, ctx):
            self.calls.append(
                {
                    "model": entry["id"],
                    "prompt": input.prompt,
                    "assets": ctx.assets,
                    "sessionId": ctx.session_id,
                    "providerOptions": ctx.provider_options,
                    "root": self.job_ids.index(ctx.root_job_id),
                }
            )
            self.counts[entry["id"], input.prompt] += 1
            n = self.counts[entry["id"], input.prompt]
            script = entry.get("on", {}).get(input.prompt, entry.get("script", []))
            outcome = script[n - 1] if n <= len(script) else "ok"
            if isinstance(outcome, int):
                raise failure(http_status=outcome)
            if isinstance(outcome, dict) and "code" in outcome:
                raise failure(outcome["code"])
            if outcome in ("hang", "gate"):
                await (self.gate if outcome == "gate" else asyncio.Event()).wait()
            for item in outcome["emit"] if isinstance(outcome, dict) else ():
                ctx.artifact(item) if isinstance(item, dict) else ctx.progress(item)
            output = {"text": 7 if outcome == "bad" else f"{model_id}({input.prompt}){n}"}
            if outcome == "extra":
                output["extra"] = 1
            if outcome == "asset":
                output["assets"] = [{"assetId": f"as-{input.prompt}", "modality": "image"}]
            return DispatchResult(output)

        return ModelCapability(
            provider=provider,
            model_id=model_id,
            capabilities=entry["caps"],
            tags=entry.get("tags", ()),
            specification_version=entry.get("specVersion"),
            call=call,
        )

    def transient_retry(self, option):
        def is_transient(error, attempt):
            self.log.append(f"transient {attempt.model} {attempt.attempt}")
            if option["statuses"] == "throw":
                raise failure()
            return getattr(error, "http_status", None) in option["statuses"]

        return TransientRetry(is_transient=is_transient, policy=option["policy"])

    def middleware(self, index, hooks):
        def enter(name, subject):
            self.log.append(f"{index} {name} {subject}")
            action = hooks[name]
            if action == "throw" or (isinstance(action, dict) and "throw" in action):
                raise failure(None if action == "throw" else action["throw"])
            return {} if action == "pass" else action

        def before(spec):
            action = enter("before", spec.pattern_id)
            if "append" in action:
                return Continue(
                    spec.model_copy(update={"input": {**spec.input, "prompt": spec.input["prompt"] + action["append"]}})
                )
            if "reject" in action:
                return Reject(action["reject"], "rejected")
            return ShortCircuit(action["output"]) if "output" in action else None

        async def after(job, output):
            action = enter("after", job.pattern_id)
            return {"text": f"{output['text']}{action['append']}"} if "append" in action else None

        return Middleware(
            before_dispatch=before if "before" in hooks else None,
            after_dispatch=after if "after" in hooks else None,
            on_error=(lambda job, error: enter("onError", error.code)) if "onError" in hooks else None,
        )

    async def answer(self, request):
        number = int(request.id.rpartition(":")[2])
        self.asks.append({**to_json(request), "job": self.job_ids.index(request.job_id), "n": number})
        answer = next(self.answers)
        if answer == "hang":
            await asyncio.Event().wait()
        if answer == "throw":
            raise failure()
        return answer

    async def play(self, ops, prompt, ctx):
        strings = []
        for op in ops:
            filled = op.get("prompt", "").replace("{in}", prompt).replace("{prev}", strings[-1] if strings else "")
            strings.append(await self.perform(op, filled, prompt, ctx))
            if op.get("stopOnNo") and strings[-1] == "no":
                break
        return "|".join(strings)

    async def perform(self, op, filled, prompt, ctx):
        if "step" in op:
            input = {"prompt": filled} | ({"references": op["references"]} if "references" in op else {})
            ref = PatternRef(op["step"], input, ctx.assets if op.get("assets") == "ctx" else op.get("assets"))
            options = {
                "step_id": op.get("id"),
                "identity": op.get("identity"),
                "idempotency_key": op.get("key"),
                "retry": op.get("retry"),
            }
            if not op.get("withMeta"):
                return str((await ctx.step(ref, **options))["text"])
            result = await ctx.step.with_meta(ref, **options)
            return f"{result.value['text']}@{result.meta.step_id}*{result.meta.attempts}"
        if "submit" in op:
            return (await ctx.submit_job(JobSpec(pattern_id=op["submit"], input={"prompt": filled}))).output["text"]
        if "compute" in op:
            return await ctx.compute(op["compute"], self.computation(op), retry=op.get("retry"))
        if "ask" in op:
            return await self.ask(op, ctx.ask_user)
        if "parallel" in op:
            branches = (self.play(ops, prompt, ctx) for ops in op["parallel"])
            return f"[{','.join(await parallel(branches, limit=op.get('limit')))}]"
        if "try" in op:
            try:
                return await self.play(op["try"], prompt, ctx)
            except Exception as error:
                return f"caught:{getattr(error, 'code', 'DISPATCH_EXECUTE_FAILED')}"
        raise failure(op["throw"])

    def computation(self, op):
        async def compute():
            self.log.append(f"compute {op['compute']}")
            k = self.log.count(self.log[-1])
            if k <= op.get("fail", 0):
                raise failure()
            return f"{op['compute']}={k}"

        return compute

    async def ask(self, op, ask_user):
        if op["ask"] == "confirm":
            return "yes" if await ask_user.confirm(title=op["title"], body=op.get("body")) else "no"
        if op["ask"] == "choose":
            return await ask_user.choose(title=op["title"], options=op["options"])
        if op["ask"] == "form":
            values = await ask_user.form(title=op["title"], fields=op["fields"])
            return ",".join(f"{field['key']}={values.get(field['key'], 'undefined')}" for field in op["fields"])
        return await ask_user.custom(kind=op["kind"], payload=op["payload"])

    async def submit(self, spec, entry, admitted):
        known = len(self.job_ids)
        try:
            job = await self.runtime.start_job(spec)
            admitted.set()
            job = await self.runtime.wait_job(job.id)
        except OrchestralError as error:
            entry["raises"] = error.code
        else:
            if job.id not in self.job_ids:
                self.job_ids.append(job.id)
            index = self.job_ids.index(job.id)
            entry.update(job=index, dedup=index < known, status=job.status, output=job.output, error=job.error)
        admitted.set()

    async def act(self, action):
        entry, admitted = {}, asyncio.Event()
        if "submit" in action:
            await self.submit(action["submit"], entry, admitted)
        elif "start" in action:
            self.pending.append(asyncio.create_task(self.submit(action["start"], entry, admitted)))
            await admitted.wait()
            until = action.get("until", {})
            while len(self.calls) < until.get("calls", 0) or len(self.asks) < until.get("asks", 0):
                await asyncio.sleep(0.001)
        elif "release" in action:
            self.gate.set()
        elif "join" in action:
            await asyncio.gather(*self.pending)
        elif "abandon" in action:
            entry["jobs"] = sorted(self.job_ids.index(job.id) for job in await self.runtime.abandon_orphaned_jobs())
        else:
            ((verb, index),) = action.items()
            job_id = "missing" if index == "missing" else self.job_ids[index]
            try:
                if verb == "cancel":
                    await self.runtime.cancel_job(job_id)
                    return {"ok": True}
                return {"status": (await self.runtime.poll_job(job_id)).status}
            except OrchestralError as error:
                return {"raises": error.code}
        return entry

    async def run(self):
        seeded = self.given.get("rows", ())
        for number, row in enumerate(seeded):
            job = Job(
                id=f"seed-{number}",
                pattern_id=row["patternId"],
                idempotency_key=row["key"],
                status=row["status"],
                input={"prompt": "seed"},
                output=row.get("output"),
                created_at=number,
                updated_at=number,
            )
            await self.store.insert(job)
            self.track(job.id)
        results = [await self.act(action) for action in self.given["actions"]]
        await asyncio.gather(*self.pending)
        for job_id in self.job_ids[len(seeded) :]:
            await self.runtime.wait_job(job_id)
        jobs = [self.describe(await self.runtime.poll_job(job_id)) for job_id in self.job_ids]
        seen = {"results": results, "jobs": jobs, "calls": self.calls, "log": self.log, "asks": self.asks}
        return put_in_order(seen) if self.given.get("unordered") else seen

    def describe(self, job):
        events = []
        for event in map(to_json, self.events.get(job.id, ())):
            if event["type"] in PLAIN_EVENTS:
                events.append(event["type"])
            elif event["type"] in EVENT_FIELDS:
                shown = {name: event.get(name) for name in ["type", *EVENT_FIELDS[event["type"]]]}
                child = self.job_ids.index(event["childJobId"]) if "childJobId" in event else None
                events.append(shown | {"code": event.get("error", {}).get("code"), "child": child})
        return {
            "pattern": job.pattern_id,
            "prompt": job.input["prompt"],
            "status": job.status,
            "error": job.error and job.error.code,
            "events": events,
        }


def put_in_order(seen):
    seen["calls"].sort(key=lambda call: (call["model"], call["prompt"]))
    seen["jobs"].sort(key=lambda job: (job["pattern"], job["prompt"], job["status"]))
    seen["log"].sort()
    for job in seen["jobs"]:
        places = [n for n, event in enumerate(job["events"]) if isinstance(event, dict) and event["type"] == "job:step"]
        for place, event in zip(
            places, sorted((job["events"][n] for n in places), key=lambda e: e["stepId"]), strict=True
        ):
            job["events"][place] = event
    return seen


async def check_scenario(given, expect, store=None):
    scenario = Scenario(given, store or InMemoryJobStore())
    async with scenario.runtime, asyncio.timeout(60):
        seen = await scenario.run()
    assert_matches(seen, expect)
