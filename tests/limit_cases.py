"""One way past each limit of docs/limits.md. As a program, it runs each case that is named on stdin, under the caps."""

import asyncio
import inspect
import itertools
import json
import os
import resource
import struct
import sys
import traceback
import zlib
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import httpx
from fastapi import FastAPI
from mcp import Client, types
from mcp.server import Server

from orchestral_adapters import ffmpeg, local, mcp
from orchestral_adapters.fake import HANG, fake_chat, fake_models, tool_call
from orchestral_adapters.ffmpeg import _limits as media_limits
from orchestral_adapters.ffmpeg import _mixing as mixing
from orchestral_adapters.ffmpeg import _subtitles as subtitles
from orchestral_adapters.http import Provider, _bodies, _transport
from orchestral_adapters.local import _piper, _samples
from orchestral_core import (
    AgentInput,
    AgentLoop,
    AgentPattern,
    Alternative,
    ExecutionContext,
    OrchestralError,
    PatternRegistry,
    Policy,
    Primary,
    Tool,
    Via,
    WireModel,
    meta,
    model,
    parallel,
    tool,
    when_always,
)
from orchestral_core._jobs.job import MAX_METADATA_KEYS, MAX_METADATA_VALUE
from orchestral_core.media import MAX_MEDIA_BYTES
from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_hosts.batch import Batch, _sheets, _xlsx
from orchestral_hosts.mcp import _media as mcp_media
from orchestral_hosts.web import create_router
from orchestral_patterns import Plan, atomic_patterns, check_plan, check_plan_file, plan, validate_plan
from orchestral_patterns.recipes import create_narrated_slides_meta, read_markdown
from orchestral_patterns.recipes.narrated_slides import _document, _pictures, _slides_meta
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime._client import retention
from orchestral_runtime._worker import lease
from orchestral_runtime.agents import DEFAULT_LIMITS, Toolbox, _host_tools, _memory, memory_tools
from orchestral_runtime.sqlite import SqliteJobStore

MEMORY_BYTES, CPU_SECONDS = 512 * 2**20, 20
POLICY, FOX, HUGE = Policy(), {"prompt": "a fox"}, 2**36


class Case(NamedTuple):
    default: float
    in_force: float
    """The default, or a lower setting where reaching the default is itself much work."""
    run: Callable


CASES: dict[str, Case] = {}
REFUSALS: list[tuple[str, str]] = []


def limit(name, default, *, lowered_to=None):
    return lambda run: CASES.setdefault(name, Case(default, lowered_to or default, run))


@contextmanager
def refused():
    try:
        yield
    except OrchestralError as error:
        REFUSALS.append((error.code, error.message))
    else:
        raise AssertionError("it was accepted")


def default_of(function, parameter):
    return inspect.signature(function).parameters[parameter].default


def runtime_with(*patterns, models=None, **options):
    return InlineRuntime(models=models or fake_models(), patterns=[*atomic_patterns(), *patterns], **options)


class Nothing(WireModel):
    pass


def meta_of(body, id="meta_case", **options):
    @meta(id, **options)
    async def compose(input: Nothing, ctx: ExecutionContext) -> None:
        await body(ctx)

    return compose


async def run_meta(body, **options):
    runtime = runtime_with(meta_of(body), **options)
    await runtime.run("meta_case", {})


def nested(depth, width=1, leaf: Any = 0):
    for _ in range(depth):
        leaf = [leaf] * width
    return leaf


def sparse(name, size, head=b""):
    Path(name).write_bytes(head)
    os.truncate(name, size)
    return Path(name)


def png_claiming(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


# Jobs


@limit("Size of an input, an answer or provider options, as JSON", POLICY.max_input_bytes)
async def input_size():
    runtime = runtime_with(meta_of(lambda ctx: ctx.ask_user.custom("any", {})), ask_user="park")
    question = (await runtime.submit_job({"pattern_id": "meta_case"})).waiting[0]
    for bulk in ("x" * 2**27, nested(60, 2), ["x" * 2**20] * 2**14, [10**4000] * 2**17, nested(9, 9, Nothing())):
        with refused():
            await runtime.run("text-to-image", {**FOX, "bulk": bulk})
        with refused():
            await runtime.run("text-to-image", FOX, provider_options={"bulk": bulk})
        with refused():
            await run_meta(lambda ctx, bulk=bulk: ctx.step("text-to-image", FOX, provider_options={"bulk": bulk}))
        with refused():
            await runtime.answer(question.id, bulk)


@limit("Depth of the same", POLICY.max_input_depth)
async def input_depth():
    loop = []
    loop.append(loop)
    for deep in (nested(200_000), loop):
        with refused():
            await runtime_with().run("text-to-image", {**FOX, "deep": deep})


@limit("Steps, computes and questions in a job's tree", POLICY.max_steps, lowered_to=2000)
async def steps():
    def endless(ctx):
        return parallel(ctx.step("text-to-image", {"prompt": str(n)}) for n in itertools.count())

    with refused():
        await run_meta(endless, policy=Policy(max_steps=2000))


@limit("Progress and artifact events in a job's tree", POLICY.max_progress_events)
async def events():
    async def chatter(ctx):
        for n in range(100_000):
            ctx.progress(n / 100_000, f"part {n}")

    runtime = runtime_with(meta_of(chatter), policy=Policy(max_progress_events=50))
    job = await runtime.submit_job({"pattern_id": "meta_case"})
    assert job.status == "done"
    assert [event.type async for event in runtime.events(job.id)].count("job:progress") == 50


@limit("Length of a model call", POLICY.call_deadline, lowered_to=0.25)
async def deadline():
    async def queued(input, ctx):
        await asyncio.shield(ctx.save_checkpoint({"id": 1}))
        await asyncio.Event().wait()

    for models in (fake_models(scripts={"text-to-image": [HANG]}), [model("acme:slow", "text-to-image")(queued)]):
        with refused():
            await runtime_with(models=models, policy=Policy(call_deadline=0.25)).run("text-to-image", FOX)


@limit("Alternatives in a row", default_of(InlineRuntime, "max_alternative_depth"))
async def alternatives():
    runtime = runtime_with(models=[fake_chat()], alternatives="auto")
    for source, target in itertools.pairwise(runtime.registry.values()):
        runtime.registry.unregister(source.id)
        via = Via(pattern_id=f"acme__{target.id}", map_input=lambda input: input, map_output=lambda output: output)
        way = Alternative(id="next", description="The next one.", applies_when=when_always, via=via)
        primary = Primary(tool=Tool(description="A link.", inputs=Nothing))
        runtime.registry.register(type(source)(id=f"acme__{source.id}", primary=primary, alternatives=[way]))
    with refused():
        await runtime.run("acme__text-to-image", {})


@limit("Crashes in a row with no progress", lease.MAX_FRUITLESS_CLAIMS)
async def crash_loop():
    def attempt():
        asyncio.run(run_meta(lambda ctx: os._exit(0), store=SqliteJobStore("jobs.db")))

    for _ in range(lease.MAX_FRUITLESS_CLAIMS):
        if (child := os.fork()) == 0:
            try:
                attempt()
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    with refused():
        await run_meta(lambda ctx: asyncio.sleep(0), store=SqliteJobStore("jobs.db"))


@limit("Keys of a job's metadata", MAX_METADATA_KEYS)
async def metadata_keys():
    with refused():
        await InlineRuntime().start_job({"pattern_id": "p", "metadata": {str(n): "x" for n in range(100_000)}})


@limit("Characters in a value of metadata", MAX_METADATA_VALUE)
async def metadata_value():
    with refused():
        await InlineRuntime().start_job({"pattern_id": "p", "metadata": {"note": "x" * 10**7}})


@limit("Jobs in a page of `list_jobs`", retention.MAX_PAGE)
async def page():
    with refused():
        await InlineRuntime().list_jobs(limit=HUGE)


@limit("Memory for the jobs of an `InMemoryJobStore`", default_of(InMemoryJobStore, "max_bytes"), lowered_to=2**20)
async def jobs_in_memory():
    runtime = InlineRuntime(store=InMemoryJobStore(max_bytes=2**20), models=fake_models(), patterns=atomic_patterns())
    with refused():
        for n in range(1000):
            await runtime.run("text-generation", {"prompt": f"fox {n}"})


# Media


def ops():
    return ffmpeg.FfmpegOps(InMemoryMediaStore())


@limit("Size of an asset", MAX_MEDIA_BYTES)
async def asset_size():
    for store in (InMemoryMediaStore(), DirectoryMediaStore("media")):
        with refused():
            await store.put(sparse("huge", HUGE))


@limit("Pixels in a picture or a frame", default_of(ffmpeg.FfmpegOps, "max_pixels"))
async def pixels():
    editor = ops()
    with refused():
        await editor.pan_and_zoom((await editor.media.put(png_claiming(60_000))).asset_id, 1)


@limit("Length of a clip, a sound or a result", default_of(ffmpeg.FfmpegOps, "max_seconds"))
async def length():
    with refused():
        await ops().pan_and_zoom("any", HUGE)


@limit("Pixels along a side of a result", media_limits.MAX_SIDE)
async def side():
    with refused():
        await ops().pan_and_zoom("any", 1, size=(HUGE, 2))


@limit("Parts in a join", media_limits.MAX_PARTS)
async def parts():
    with refused():
        await ops().concat_videos(["any"] * 10**7)


@limit("Clips or titles in a timeline", 2000)
async def timeline_clips():
    for field, part in (("clips", {"seconds": 1}), ("titles", {"text": "a"})):
        with refused():
            await ops().render({field: [part] * 10**6})


@limit("Voices in a timeline", 5000)
async def timeline_voices():
    with refused():
        await ops().render({"voices": [{"source": "any"}] * 10**6})


@limit("Overlays or music tracks in a timeline", 32)
async def timeline_layers():
    for field in ("overlays", "music"):
        with refused():
            await ops().render({field: [{"source": "any"}] * 10**6})


@limit("Voices that speak at once", mixing.MAX_SOUNDS_AT_ONCE)
async def voices_at_once():
    runtime = runtime_with()
    voice = (await runtime.run("text-to-speech", {"text": "Hello."}))["assets"][0]["assetId"]
    with refused():
        await ffmpeg.FfmpegOps(runtime.media).render({"voices": [{"source": voice, "at": 0}] * 5000})


@limit("Size of subtitles", subtitles.MAX_SUBTITLE_BYTES)
async def subtitle_size():
    with refused():
        await ops().create_subtitle_asset("é" * 2**28)


@limit("Characters in a cue", subtitles._MAX_CUE_CHARACTERS)
async def cue_length():
    with refused():
        await ops().create_subtitle_asset("1\n00:00:00,000 --> 00:00:01,000\n" + "<{" * 2**20)


@limit("Cues shown at once", subtitles._MAX_AT_ONCE)
async def cues_at_once():
    runtime = runtime_with()
    editor = ffmpeg.FfmpegOps(runtime.media)
    clip = (await runtime.run("text-to-video", FOX))["assets"][0]["assetId"]
    with refused():
        cues = "".join(f"{n}\n00:00:00,000 --> 00:00:01,000\ncue {n}\n\n" for n in range(5000))
        await editor.add_subtitles(clip, (await editor.create_subtitle_asset(cues)).asset_id)


# Providers


async def call_provider(answer, ask):
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: answer))
    acme = Provider("acme", "https://api.acme.test", key="a key", client=client)

    @acme.model("draw-1", "text-to-image")
    async def draw(input, call):
        return await ask(call)

    with refused():
        await runtime_with(models=[draw]).run("text-to-image", FOX)


def endless_reply():
    async def chunks():
        while True:
            yield bytes(2**20)

    return httpx.Response(200, headers={"content-length": str(HUGE)}, content=chunks())


@limit("Size of a download", POLICY.max_download_bytes)
async def download():
    await call_provider(endless_reply(), lambda call: call.download("https://api.acme.test/fox.png"))


@limit("Size of a reply that is held in memory", _bodies.MAX_REPLY_BYTES)
async def reply():
    await call_provider(endless_reply(), lambda call: call.order("jobs"))
    await call_provider(endless_reply(), lambda call: call.request("GET", "jobs/1"))


@limit("Redirects of a request", _transport._MAX_REDIRECTS)
async def redirects():
    await call_provider(httpx.Response(302, headers={"location": "/again"}), lambda call: call.request("GET", "again"))


@limit("Characters for Piper to speak", _piper.MAX_CHARACTERS)
async def piper():
    with refused():
        await runtime_with(models=[local.piper_model("absent.onnx")]).run("text-to-speech", {"text": "x" * 2**22})


@limit("Hours of sound for Whisper", _samples.MAX_SECONDS // 3600)
async def whisper():
    size = 8000 * 3600 * 100
    head = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", size)
    with refused():
        _samples.read_samples(sparse("long.wav", size + 44, head))


# Plans


def refuse_plan(problems):
    assert problems
    REFUSALS.extend((problem.code, f"{problem.message} {problem.hint}") for problem in problems)


def plan_of(input, steps=1):
    listed = [{"id": f"s{n}", "pattern": "text-to-image", "input": input} for n in range(steps)]
    return {"steps": listed, "output": {"assets": [{"from": "$s0.assets[0]", "label": "fox"}]}}


@limit("Size of a plan file, with its aliases written out", plan._source.MAX_FILE_BYTES)
async def plan_size():
    refuse_plan(check_plan_file(sparse("plan.json", HUGE), PatternRegistry()).diagnostics)
    refuse_plan(check_plan(f"a: &a {'x' * 2**14}\nb: [{'*a, ' * 10_000}]", PatternRegistry()).diagnostics)


@limit("Values in a plan", plan._graph.MAX_VALUES)
async def plan_values():
    doubling = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    refuse_plan(check_plan(doubling, PatternRegistry()).diagnostics)
    refuse_plan(validate_plan(plan_of({**FOX, "bulk": nested(50, 2)}), runtime_with().registry))


@limit("Depth of a plan file", plan._source.MAX_FILE_DEPTH)
async def plan_depth():
    for name in ("plan.json", "plan.yaml"):
        refuse_plan(check_plan("[" * 10**6, PatternRegistry(), name=name).diagnostics)


@limit("Steps in a plan", Plan.model_json_schema()["properties"]["steps"]["maxItems"])
async def plan_steps():
    refuse_plan(validate_plan(plan_of(FOX, steps=5000), runtime_with().registry))


@limit("Depth of a step's input", plan._graph.MAX_INPUT_DEPTH)
async def step_depth():
    refuse_plan(validate_plan(plan_of({**FOX, "deep": nested(90)}), runtime_with().registry))


# Agents


def agent(id="agent_case", **loop):
    primary = Primary(tool=Tool(description="Work.", inputs=AgentInput))
    return AgentPattern(id=id, primary=primary, loop=AgentLoop(system="Work.", **{"tool_pattern_ids": [], **loop}))


async def run_agent(chat, *patterns, **options):
    runtime = runtime_with(*patterns or [agent()], models=[chat], **options)
    await runtime.run("agent_case", {"description": "Work", "prompt": "Work."})


@limit("Turns in a run", DEFAULT_LIMITS.max_turns)
async def turns():
    with refused():
        await run_agent(fake_chat(reply=tool_call("absent")))


@limit("Tool calls in a run", DEFAULT_LIMITS.max_tool_calls)
async def tool_calls():
    with refused():
        await run_agent(fake_chat(reply=[tool_call("absent")] * 5000))


@limit("Tokens in a run", DEFAULT_LIMITS.max_tokens)
async def tokens():
    with refused():
        await run_agent(fake_chat(reply=["x" * 400_000, tool_call("absent")]))


@limit("USD for a run", int(DEFAULT_LIMITS.max_cost))
async def cost():
    with refused():
        await run_agent(fake_chat(reply=tool_call("absent")), policy=Policy(prices={"fake": 6}))


@limit("Agents inside agents", default_of(InlineRuntime, "max_agent_depth"))
async def agent_depth():
    def start_next(n):
        return meta_of(lambda ctx: ctx.step(f"agent_{n}", {"description": "Work", "prompt": str(n)}), f"meta_{n}")

    def call_next(input, ctx):
        calls = [part for message in input.messages if message.role == "tool" for part in [json.loads(message.content)]]
        if calls:
            raise OrchestralError(calls[0]["message"], code=calls[0].get("inner_code", calls[0]["code"]))
        return tool_call("dispatch_pattern", pattern_id=f"meta_{next(depth)}", input={})

    depth = itertools.count(1)
    agents = [agent(f"agent_{n or 'case'}", tool_pattern_ids=[f"meta_{n + 1}"]) for n in range(9)]
    with refused():
        await run_agent(fake_chat(reply=call_next), *agents, *map(start_next, range(1, 10)))


@limit("Tools of one MCP server", mcp.MAX_TOOLS)
async def mcp_tools():
    async def list_tools(ctx, params):
        start = int(params.cursor or 0) if params else 0
        tools = [types.Tool(name=f"t{start + n}", input_schema={"type": "object"}) for n in range(500)]
        return types.ListToolsResult(tools=tools, next_cursor=str(start + 500))

    async with Client(Server("endless", on_list_tools=list_tools)) as client:
        with refused():
            await mcp.mcp_tools(client)


async def remembered(*facts):
    calls = [tool_call("remember", topic=str(n), fact=fact) for n, fact in enumerate(facts)]
    chat = fake_chat([calls, tool_call("complete_task", summary="Done.")])
    runtime = runtime_with(agent(tools=memory_tools()), models=[chat])
    await runtime.run("agent_case", {"description": "Work", "prompt": "Work."}, session_id="ada")
    return [message["content"] for message in chat.calls[-1].input["messages"][2:]]


@limit("Facts that a session remembers", _memory.MAX_FACTS, lowered_to=3)
async def facts():
    _memory.MAX_FACTS = 3
    *kept, last = await remembered(*"abcd")
    assert kept == ['"Remembered."'] * 3 and "MEMORY_FULL: this session already has 3 facts" in last


@limit("Characters in a remembered fact", _memory.MAX_FACT_CHARS)
async def fact_length():
    kept, last = await remembered("a" * _memory.MAX_FACT_CHARS, "a" * (_memory.MAX_FACT_CHARS + 1))
    assert kept == '"Remembered."' and "at most 2000 characters" in last


@limit("Characters in a host tool's result", _host_tools.MAX_RESULT_CHARS)
async def tool_result():
    @tool
    def dump() -> str:
        """Give everything."""
        return "fox " * 2**20

    chat = fake_chat([tool_call("dump"), tool_call("complete_task", summary="Done.", deliverables=[])])
    await run_agent(chat, agent(tools=[dump]))
    shown = chat.calls[-1].input["messages"][-1]["content"]
    assert shown.count("fox ") == _host_tools.MAX_RESULT_CHARS // 4 and "cut" in shown


# Narration


async def read(text):
    Path("talk.md").write_text(text)
    with refused():
        await read_markdown("talk.md", InMemoryMediaStore())


async def narrate(scenes):
    runtime = runtime_with(slides := create_narrated_slides_meta(ops()))
    with refused():
        await runtime.run(slides, {"scenes": scenes})


@limit("Size of a document", _document.MAX_DOCUMENT_BYTES)
async def document_size():
    with refused():
        await read_markdown(sparse("talk.md", HUGE), InMemoryMediaStore())


@limit("Lines in a document", _document.MAX_DOCUMENT_LINES)
async def document_lines():
    await read("\n" * 2**20)


@limit("Scenes", _slides_meta.MAX_SCENES)
async def scenes():
    await narrate([{"heading": "Foxes"}] * 10_000)


@limit("Sentences", _slides_meta.MAX_SENTENCES)
async def sentences():
    await narrate([{"blocks": [{"kind": "paragraph", "text": "Foxes like tea. " * 1000}]}] * 400)


@limit("Size of a linked picture", _document.MAX_PICTURE_BYTES)
async def picture_size():
    await read(f"![]({sparse('fox.png', HUGE)})")


@limit("Pixels in a linked picture", _pictures._MAX_PIXELS)
async def picture_pixels():
    Path("fox.png").write_bytes(png_claiming(60_000))
    await read("![](fox.png)")


# Batches


async def prepare_batch(sheet):
    with refused():
        await Batch(runtime_with(), "out").prepare("text-to-image", sheet, key="prompt")


@limit("Rows in a sheet", _sheets.MAX_ROWS)
async def sheet_rows():
    Path("rows.csv").write_text("prompt\n" + "a fox\n" * 2_000_000)
    await prepare_batch("rows.csv")


@limit("Columns in a sheet", _sheets.MAX_COLUMNS)
async def sheet_columns():
    Path("rows.csv").write_text("prompt" + ",a" * 100_000)
    await prepare_batch("rows.csv")


@limit("Cells in a sheet", _sheets.MAX_CELLS)
async def sheet_cells():
    Path("rows.csv").write_text("prompt" + ",a" * 999 + "\na fox" * 100_000)
    await prepare_batch("rows.csv")


@limit("Size of a sheet", _sheets.MAX_SHEET_BYTES)
async def sheet_size():
    await prepare_batch(sparse("rows.csv", HUGE))


@limit("Size of an XLSX file when unpacked", _xlsx._MAX_UNPACKED_BYTES)
async def workbook_size():
    with ZipFile("rows.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a.xml", "w") as part:
        part.writelines([b" " * 2**20] * 257)
    await prepare_batch("rows.xlsx")


# Hosts


async def post_without_end(path, content_type):
    async def chunks():
        while True:
            yield b" " * 2**20

    app = FastAPI()
    app.include_router(create_router(runtime_with(media=DirectoryMediaStore("media")), session=lambda: "ada"))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app.test")
    answer = await client.post(path, content=chunks(), headers={"content-type": content_type})
    assert answer.status_code == 413
    REFUSALS.append((answer.json()["code"], answer.json()["message"]))


@limit("Size of an upload", default_of(create_router, "max_upload_bytes"))
async def upload():
    await post_without_end("/assets", "application/octet-stream")


@limit("Size of a JSON body", default_of(create_router, "max_json_bytes"))
async def json_body():
    await post_without_end("/jobs", "application/json")


@limit("Size of an asset that an MCP client reads", mcp_media.MAX_RESOURCE_BYTES)
async def mcp_resource():
    runtime = runtime_with(media=DirectoryMediaStore("media"))
    toolbox = Toolbox(runtime, session_id="ada")
    handle = await toolbox.add(await runtime.media.put(sparse("fox.png", 2**26, png_claiming(8))))
    with refused():
        await mcp_media.MediaExchange(runtime.media, toolbox, [], None).read(f"asset://{handle}")


def run_capped(case, folder):
    """Runs in a forked child, and leaves what happened in the folder."""
    try:
        os.chdir(folder)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        asyncio.run(case.run())
        (folder / "outcome").write_text(json.dumps({"refusals": REFUSALS}))
    except BaseException:
        (folder / "outcome").write_text(json.dumps({"crash": traceback.format_exc()[-4000:]}))
    finally:
        os._exit(0)


if __name__ == "__main__":
    for number, name in enumerate(sys.stdin):
        folder = Path(sys.argv[1], str(number))
        folder.mkdir()
        if (child := os.fork()) == 0:
            run_capped(CASES[name.strip()], folder)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(json.dumps({"crash": f"status {status}"}) if status else (folder / "outcome").read_text(), flush=True)
