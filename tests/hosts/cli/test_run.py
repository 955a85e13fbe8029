import asyncio
import json
from pathlib import Path

import pytest

from orchestral_patterns.plan import load_plan
from tests.hosts import sample_app
from tests.hosts.sample_app import bill
from tests.patterns.plan.plans import EXAMPLE, plan, step

SAMPLE_APP = "tests.hosts.sample_app"


def picture(orchestral):
    assert orchestral("run", "text-to-image", "prompt=fox", "-o", "fox.png").code == 0
    return Path("fox.png")


def test_media_is_saved_and_its_path_is_all_that_is_printed(orchestral):
    first = orchestral("run", "text-to-image", "prompt=a fox")
    assert first.code == 0 and "Cost: $0.25" in first.err
    assert Path(first.out.strip()).read_bytes().startswith(b"\x89PNG")

    again = orchestral("run", "text-to-image", "prompt=a fox")
    assert (again.out, bill()) == (first.out, ["a fox"])
    orchestral("run", "text-to-image", "prompt=a fox", "--fresh")
    assert bill() == ["a fox"] * 2


def test_a_trailing_slash_names_a_folder_in_every_command(orchestral):
    paused = orchestral("run", "logo", "-o", "renders.final/")
    assert len(list(Path("renders.final").iterdir())) == 2 and "renders.final/" in paused.hint
    job = orchestral("answer", paused.hint[1], "1", "-o", "St.Louis/", "--json").json["id"]
    orchestral("resume", job, "-o", "again.final/")
    orchestral("show", job, "-o", "shown.final/")
    assert [len(list(Path(name).iterdir())) for name in ("St.Louis", "again.final", "shown.final")] == [1, 1, 1]


@pytest.mark.parametrize(
    "words",
    [
        ["run", "image-to-image", "prompt=x", "source=photo.png", "-o", "photo.png"],
        ["run", "image-to-image", "prompt=x", "--file", "source=./photo.png", "-o", "link.png"],
        ["run", "text-generation", "-i", "@in.json", "-o", "in.json"],
        ["run", "plan.json", "-o", "plan.json"],
        ["resume", "any", "--plan", "plan.json", "-o", "plan.json"],
        ["answer", "any", "yes", "--plan", "plan.json", "-o", "plan.json"],
        ["show", "any", "--config", "own.toml", "-o", "own.toml"],
        ["narrate", "notes.mp4"],
    ],
    ids=" ".join,
)
def test_a_command_never_overwrites_its_own_input(orchestral, words):
    photo = picture(orchestral).read_bytes()
    steps = json.dumps(plan(step("a", "text-to-image", prompt="x"), assets=["$a.assets[0]"])).encode()
    files = {"photo.png": photo, "in.json": b'{"prompt": "x"}', "plan.json": steps, "own.toml": b"", "notes.mp4": b""}
    for name, content in files.items():
        Path(name).write_bytes(content)
    Path("link.png").symlink_to("photo.png")
    paid, result = bill(), orchestral(*words)
    assert result.code == 1 and "would overwrite the input" in result.err
    assert (bill(), {name: Path(name).read_bytes() for name in files}) == (paid, files)


def test_a_files_name_may_start_with_a_tilde(orchestral):
    Path("~draft.json").write_text(json.dumps(plan(step("a", "text-generation", prompt="fox"), text="$a.text")))
    assert orchestral("run", "~draft.json").code == 0


def test_text_goes_to_standard_output_or_a_file(orchestral):
    result = orchestral("run", "story", "topic=owls", "-o", "tales/owls.txt")
    assert result.out == Path("tales/owls.txt").read_text() == "Of owls\n"
    assert [line.split()[:2] for line in result.err.splitlines()[1:3]] == [["done", "opening"], ["done", "ending"]]


def test_media_that_is_not_stored_is_shown_by_its_address(orchestral):
    assert json.loads(orchestral("run", "linked").out)["assets"][0]["url"] == "https://cdn.example/fox.png"


def test_pairs_are_typed_by_the_schema_and_override_the_file(orchestral):
    Path("in.json").write_bytes(json.dumps({"prompt": "x", "system": "Sé breve"}).encode("utf-16"))
    words = ["prompt=42", "max_output_tokens=7", "stopSequences=a=b", "stopSequences=1", "x:=[true]"]
    result = orchestral("run", "text-generation", *words, "jsonSchema.type=object", "-i", "in.json", "--json")
    wanted = {"prompt": "42", "system": "Sé breve", "maxOutputTokens": 7, "stopSequences": ["a=b", "1"], "x": [True]}
    assert result.json["input"].items() >= (wanted | {"jsonSchema": {"type": "object"}}).items()


def test_a_local_file_fills_a_slot(orchestral):
    source = picture(orchestral)
    result = orchestral("run", "image-to-image", "prompt=red", f"source={source}", "--json")
    (saved,) = result.json["files"].values()
    assert Path(saved).read_bytes() != source.read_bytes()
    assert orchestral("run", "image-to-image", "prompt=red", "--file", f"source={source}", "--json").json == result.json


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["text-to-imag", "prompt=x"], "Did you mean text-to-image?"),
        (["text-to-image", "prompt=x", "promt=y"], "Did you mean prompt?"),
        (["text-to-image", "prompt=a", "fox"], "'fox' is not key=value"),
        (["text-to-image"], "prompt"),
        (["text-to-image", "-i", '{"prompt": NaN}'], "--input is not JSON"),
        (["text-to-image", "-i", "absent.json"], "absent.json: No such file"),
        (["text-to-image", "prompt=x", "-o", "notes.txt/out"], "cannot write to notes.txt/out"),
        (["text-to-image", "prompt=x", "--fake", "--app", "a:b"], "not both"),
        (["text-to-image", "prompt=x", "--state", "here"], "--state applies only to --fake"),
        (["text-to-image", "prompt=x", "--app", "studio.py"], "module:attribute"),
        (["text-to-image", "prompt=x", "--app", f"{SAMPLE_APP}:PRICE"], "provides a float"),
        (["image-to-image", "prompt=x"], "Add source=FILE"),
        (["image-to-image", "prompt=x", "source=absent.png"], "cannot read absent.png"),
        (["image-to-image", "prompt=x", "source=notes.txt"], "takes image"),
        (["image-to-image", "prompt=x", "--file", "sauce=notes.txt"], "no slot 'sauce'"),
    ],
)
def test_a_mistake_is_one_line_and_costs_nothing(orchestral, words, cause):
    Path("notes.txt").write_text("words")
    result = orchestral("run", *words)
    assert (result.code, result.out, result.err.count("\n"), bill()) == (1, "", 1, [])
    assert cause in result.err


def test_json_is_one_value_whatever_happens(orchestral):
    done = orchestral("--json", "--app", f"{SAMPLE_APP}:chatty", "run", "story")
    assert (done.code, done.json["outcome"], done.json["spend"]["total"]) == (0, "ok", 0.5)
    assert "loading" in done.err and "created" in done.err
    failed = orchestral("run", "story", "topic=refuse", "--json")
    assert (failed.code, failed.json["error"]["code"]) == (1, "PROVIDER_REFUSED")
    paused = orchestral("run", "logo", "--json")
    assert (paused.code, paused.json["outcome"], len(paused.json["files"])) == (3, "paused", 2)
    refused = orchestral("run", "absent", "--json")
    assert (refused.code, refused.json["error"]["code"]) == (1, "PATTERN_NOT_REGISTERED")


def test_a_parked_job_is_answered_by_the_command_that_it_prints(orchestral):
    paused = orchestral("run", "logo", "-o", "my logos")
    second = next(line for line in paused.err.splitlines() if line.startswith("  2. "))
    assert (paused.code, paused.out) == (3, "")

    def answer(option):
        return orchestral(*(option if word == "OPTION" else word for word in paused.hint))

    assert "not one of the options" in answer("3").err
    done = answer("2")
    assert done.code == 0
    assert Path(done.out.strip()).read_bytes() == Path(second.partition("Option 2  ")[2]).read_bytes()
    assert answer("option 2").out == done.out
    assert "ASK_ALREADY_ANSWERED" in answer("1").err
    assert len(bill()) == 2


def test_each_kind_of_question_takes_words(orchestral):
    job = orchestral("run", "interview", "--json").json["id"]

    def answer(word):
        return orchestral("answer", orchestral("show", job, "--json").json["waiting"][0]["id"], word, "--json")

    assert [answer(word).code for word in ("perhaps", "no", "1", "copies=many")] == [1, 3, 3, 1]
    answers = answer("copies=3").json["output"]
    assert answers == {"sure": False, "count": "1", "form": {"name": "Ada", "copies": 3}}

    job = orchestral("run", "custom", "--json").json["id"]
    assert "ASK_ANSWER_INVALID" in orchestral("answer", job, '{"width": "wide"}').err
    assert orchestral("answer", job, '{"width": 2}', "--json").json["output"] == {"size": {"width": 2}}


@pytest.mark.parametrize(("names", "second_exit"), [("the job", 1), ("the question", 3)])
def test_an_answer_that_is_sent_twice_does_not_reach_the_next_question(orchestral, names, second_exit):
    job = orchestral("run", "approvals", "--json").json
    command = "answer", job["id"] if names == "the job" else job["waiting"][0]["id"], "yes"
    assert orchestral(*command).code == 3
    again = orchestral(*command)
    (question,) = orchestral("show", job["id"], "--json").json["waiting"]
    assert (again.code, question["payload"]["title"]) == (second_exit, "Film it?")
    assert question["id"] in again.err


def test_a_spent_budget_is_resumed_and_a_step_redone(orchestral):
    failed = orchestral("run", "story", "--budget", "0.3")
    assert failed.code == 1 and "BUDGET_EXCEEDED" in failed.err
    done = orchestral(*("1" if word == "USD" else word for word in failed.hint), "--json")
    assert bill() == ["opening", "fox"]
    assert orchestral("resume", done.json["id"], "--redo", "ending").code == 0
    assert bill() == ["opening", "fox", "fox"]


def test_an_uncertain_call_is_offered_as_a_second_payment(orchestral):
    assert "To pay for that call again" in orchestral("run", "story", "topic=lost").err


def test_a_plan_file_runs_and_resumes(orchestral):
    steps = step("a", "text-generation", prompt="scene"), step("b", "text-to-image", prompt="$a.text")
    Path("my plan.json").write_text(json.dumps(plan(*steps, assets=["$b.assets[0]"])))
    failed = orchestral("run", "my plan.json", "--budget", "0.3")
    assert "add --plan FILE" in orchestral(*failed.hint[:2]).err
    assert orchestral(*("1" if word == "USD" else word for word in failed.hint)).out.endswith(".png\n")
    assert bill() == ["scene", "Of scene"]


def drawing(**input):
    steps = [{"id": "a", "pattern": "text-to-image", "input": {"prompt": "fox", **input}}]
    Path("plan.json").write_text(json.dumps(plan(*steps, assets=["$a.assets[0]"])))


@pytest.mark.parametrize(
    "words",
    [
        ["plan", "check", "plan.json"],
        ["run", "plan.json"],
        ["batch", "plan.json", "rows.csv", "--key=id", "-yo", "out"],
    ],
    ids=["check", "run", "batch"],
)
def test_a_misspelled_key_in_a_plan_is_refused(orchestral, words):
    drawing(sise="1536x1024")
    Path("rows.csv").write_text("id\n1\n")
    result = orchestral(*words)
    assert (result.code, bill()) == (1, [])
    assert all(part in result.out + result.err for part in ("error PLAN_INPUT_KEY_UNKNOWN", "Did you mean 'size'?"))


@pytest.mark.parametrize(
    "input", [{"guidance": 3, "aspect_ratio": "1:1"}, {"size_id": 2}, {"size": "64x64", "side": "left"}]
)
def test_a_key_that_may_be_the_models_own_is_a_warning(orchestral, input):
    drawing(**input)
    result = orchestral("run", "plan.json")
    assert (result.code, result.err.count("warning PLAN_INPUT_KEY_UNKNOWN"), bill()) == (0, 1, ["fox"])


def test_a_key_that_only_shares_letters_with_a_known_one_is_a_warning(orchestral):
    steps = [{"id": "a", "pattern": "text-generation", "input": {"prompt": "fox", "stop": ["."], "input_format": "md"}}]
    Path("plan.json").write_text(json.dumps(plan(*steps, text="$a.text")))
    result = orchestral("run", "plan.json")
    assert (result.code, result.err.count("warning PLAN_INPUT_KEY_UNKNOWN"), bill()) == (0, 2, ["fox"])


def test_a_job_that_was_started_with_a_misspelled_key_can_be_resumed(orchestral):
    drawing(sise="1536x1024")

    async def start():
        async with sample_app.runtime() as runtime:
            runtime.registry.register(pattern := load_plan("plan.json", runtime.registry))
            return await runtime.wait_job((await runtime.start_job({"pattern_id": pattern.id, "input": {}})).id)

    assert (orchestral("resume", asyncio.run(start()).id, "--plan", "plan.json").code, bill()) == (0, ["fox"])


def test_an_invalid_plan_is_reported_whole(orchestral):
    text = EXAMPLE.read_text(encoding="utf-8").replace("$scene.text", "$scene.txt").replace("$greeting.", "$greting.")
    Path("broken.yaml").write_text(text, encoding="utf-8")
    result = orchestral("run", "broken.yaml", "place=Oslo")
    assert result.code == 1
    assert orchestral("plan", "check", "broken.yaml").out.rpartition("\n\nThe plan")[0] in result.err


def test_the_fakes_keep_apart_from_real_state(orchestral):
    fake = orchestral("run", "text-generation", "prompt=owls", "--fake", "--state", "state", "--json").json
    assert orchestral("run", "text-generation", "prompt=owls").out == "Of owls\n"
    assert [job["id"] for job in orchestral("--fake", "--state", "state", "jobs", "--json").json["jobs"]] == [
        fake["id"]
    ]
    assert fake["id"] not in orchestral("jobs").out
    assert orchestral("run", EXAMPLE, "place=Oslo", "shape=1:1", "--fake", "--state", "state").out.count("output/") == 2


def test_the_fakes_run_a_recipe_and_the_agent(orchestral):
    fake = ["--fake", "--state", "state"]
    agent = orchestral("run", "agent_orchestrator", "description=A fox", "prompt=Draw it.", *fake, "-o", "fox.png")
    assert agent.code == 0 and "text-to-image" in agent.err
    assert orchestral("explain", "agent_orchestrator", *fake).out.startswith("routing: chat\n")
    paused = orchestral("run", "product-video", "photo=fox.png", "brief=Fox tea", "resolution=360p", *fake)
    assert paused.code == 3 and "output/draft-3-" in paused.err


def test_an_apps_own_handler_answers(orchestral):
    assert orchestral("run", "logo", "--app", f"{SAMPLE_APP}:with_handler").code == 0


def test_a_job_in_memory_is_not_promised_a_resume(orchestral):
    result = orchestral("run", "logo", "--app", f"{SAMPLE_APP}:forgetful")
    assert "SqliteJobStore" in result.err and "orchestral answer" not in result.err


def test_an_app_with_an_engine_leaves_the_work_to_it(orchestral):
    app = ["--app", f"{SAMPLE_APP}:with_engine"]
    paused = orchestral("run", "logo", *app, "--json")
    assert paused.code == 3
    assert orchestral("answer", paused.json["id"], "1", *app).code == 0
    assert "workers of this app do not have the plan" in orchestral("run", EXAMPLE, "place=Oslo", *app).err


@pytest.mark.parametrize("words", [["--model", "acme:typo"], ["model=acme:typo"]])
def test_a_model_that_is_named_is_never_replaced(orchestral, words):
    result = orchestral("run", "text-to-image", "prompt=a fox", *words)
    assert (result.code, bill()) == (1, []) and "MODEL_EXCLUDED" in result.err
    assert orchestral("quote", "text-to-image", "prompt=a fox", *words).code == 1
