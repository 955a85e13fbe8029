import hashlib
import json
import re
import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_core import to_json, validate
from orchestral_patterns.plan import (
    PlanInvalid,
    check_plan,
    check_plan_file,
    compile_plan,
    load_plan,
    plan_file_json_schema,
    plan_to_mermaid,
    validate_plan,
)
from tests.conformance.fixtures import fixture_registry
from tests.patterns.plan.plans import EXAMPLE, ROOT, codes, plan, write

REGISTRY = fixture_registry()
YAML = EXAMPLE.read_text(encoding="utf-8")
JSON = compile_plan(EXAMPLE, REGISTRY).text
BOTH = pytest.mark.parametrize(("name", "text"), [("p.yaml", YAML), ("p.json", JSON)], ids=["yaml", "json"])


def check(text, name="p.yaml"):
    return check_plan(text, REGISTRY, name=name)


def with_input(lines):
    head = "output: {values: {text: $a.text}}\nsteps:\n- id: a\n  pattern: text-generation\n  input:\n    prompt: hi\n"
    return head + "".join(f"    {line}\n" for line in lines.splitlines())


def pointed_at(result):
    """The source from each diagnostic's place to the end of its line."""
    lines = result.source.split("\n")
    return [lines[found.line - 1][found.column - 1 :] for found in result.diagnostics]


def test_the_example_is_clean():
    assert check_plan_file(EXAMPLE, REGISTRY).diagnostics == []


def test_a_problem_is_shown_with_a_caret_and_a_suggestion():
    assert check(with_input("system: $a.text").replace("text-generation", "text-generaton")).render().splitlines() == [
        "p.yaml:4:12: error PLAN_PATTERN_NOT_FOUND: There is no pattern 'text-generaton'.",
        "  4 |   pattern: text-generaton",
        "    |            ^",
        "    = Did you mean 'text-generation'?",
        "",
        "p.yaml:7:13: error PLAN_REF_FORWARD: Step 'a' reads its own output.",
        "  7 |     system: $a.text",
        "    |             ^",
        "    = Read an earlier step.",
    ]


@BOTH
@pytest.mark.parametrize(
    ("right", "wrong", "code", "meant"),
    [
        ("$scene.text", "$scene.txt", "REF_PATH_UNKNOWN", "text"),
        ("$input.shape", "$input.shap", "PARAM_UNKNOWN", "shape"),
        ("$still.assets", "$stil.assets", "REF_UNKNOWN_STEP", "still"),
        ("startFrame", "startframe", "SLOT_UNKNOWN", "startFrame"),
        ("retry", "retries", "SCHEMA", "retry"),
        ("delayMs", "delay", "SCHEMA", "delayMs"),
        ("system", "sistem", "INPUT_KEY_UNKNOWN", "system"),
    ],
)
def test_a_typo_is_found_where_it_is(name, text, right, wrong, code, meant):
    result = check(text.replace(right, wrong, 1), name)
    index = next(at for at, found in enumerate(result.diagnostics) if found.hint == f"Did you mean {meant!r}?")
    assert codes(result.diagnostics)[index] == code
    assert pointed_at(result)[index].lstrip('"').startswith(wrong)
    assert result.ok == (code == "INPUT_KEY_UNKNOWN")


def test_each_bad_field_of_an_input_is_pointed_at():
    assert pointed_at(check(with_input("temperature: 9\ntopK: '3'"))) == ["9", "'3'"]


def test_the_caret_stays_under_its_place_in_wide_and_long_lines():
    lines = check(with_input("stopSequences: [狐狐, $b.text]")).render().splitlines()
    assert lines[2].index("^") == lines[1].index("$") + 2
    lines = check(json.dumps(plan(write("a", "x" * 5000), text="$a.txt")), "p.json").render().splitlines()
    assert lines[2].index("^") == lines[1].index('"$a.txt') < 100


def test_a_file_cannot_send_escapes_to_the_terminal():
    assert "\x1b" not in check('{"steps": "\x1b[2J"}', "\x1b[2J.json").render()


@BOTH
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(name, text, encoding, newline):
    def saved(text):
        return check(text.replace("\n", newline).encode(encoding), name)

    assert saved(text).compiled.text == JSON
    broken = text.replace("$scene.text", "$scene.txt")
    assert saved(broken).diagnostics == check(broken, name).diagnostics


def test_another_encoding_is_named_as_the_cause():
    (found,) = check(with_input("system: café").encode("cp1252")).diagnostics
    assert (found.code, found.line, found.column) == ("PLAN_ENCODING", 7, 16)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("16:9", "no", "on", "2024-01-02", "1_000", "0b1", "=", "1.2.3")),
        *{"010": 10, "0o10": 8, "0x1F": 31, "1e3": 1000.0, "-.5": -0.5, "True": True, "~": None, "": None}.items(),
        *{"'1'": "1", "!!str 1": "1", '"\\ud83e\\udd8a"': "🦊", "|\n  7": "7\n", "{1: a}": {"1": "a"}}.items(),
    ],
)
def test_yaml_is_read_by_the_core_schema(written, value):
    read = check(with_input(f"x: {written}")).compiled.file.steps[0].input["x"]
    assert (read, type(read)) == (value, type(value))


def test_anchors_and_merges_are_written_out():
    read = check(with_input("a: &a {p: 1, q: 2}\nb: {q: 3, <<: *a}\nc: *a")).compiled.file.steps[0].input
    assert (read["b"], read["c"]) == ({"p": 1, "q": 3}, {"p": 1, "q": 2})


def test_text_cut_short_by_a_comment_is_a_warning():
    result = check(with_input("system: paint it #ff0000\nother: fine # a comment"))
    assert (result.ok, codes(result.diagnostics), pointed_at(result)) == (True, ["TEXT_CUT_SHORT"], ["#ff0000"])


@pytest.mark.parametrize(
    ("name", "text", "code", "place"),
    [
        ("p.yaml", with_input("prompt: again"), "DUPLICATE_KEY", "prompt: again"),
        ("p.yaml", with_input("x: {1: a, '1': b}"), "DUPLICATE_KEY", "'1': b}"),
        (
            "p.json",
            JSON.replace('"id": "clip",', '"id": "x", "\\u0069d": "clip",').replace('"x"', '"clip"'),
            "DUPLICATE_KEY",
            '"\\u0069d": "clip",',
        ),
        ("p.yaml", with_input("x: !!python/name:os.getcwd ''"), "SYNTAX", "!!python/name:os.getcwd ''"),
        ("p.yaml", with_input("x: &x [*x]"), "SYNTAX", "*x]"),
        ("p.yaml", with_input("x: {{name}}"), "SYNTAX", "{name}}"),
        ("p.yaml", with_input("x: a: b"), "SYNTAX", ": b"),
        ("p.yaml", with_input("x: .nan"), "INPUT_NOT_SERIALISABLE", ".nan"),
        ("p.yaml", with_input("") + "---\nsteps: []", "SYNTAX", "steps: []"),
        ("p.yaml", "%YAML 1.1\n---\n" + with_input(""), "SYNTAX", None),
        ("p.yaml", "format: 2\n" + with_input(""), "FORMAT_UNSUPPORTED", "2"),
        ("p.yaml", "# nothing\n", "SCHEMA", None),
        ("p.json", " \n", "SYNTAX", None),
        ("p.json", '{"steps": [] // none\n}', "SYNTAX", "// none"),
        ("p.json", '{"steps": ' + "1" * 5000 + "}", "SYNTAX", None),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_for_certain_is_an_error(name, text, code, place):
    result = check(text, name)
    assert (result.ok, codes(result.diagnostics)) == (False, [code])
    assert place in (None, *pointed_at(result))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.yaml", with_input("x: {prompt: a fox, red and sly}"), "has a comma"),
        ("p.yaml", with_input("system:\xa0be brief\ntopK: 1"), "no-break space"),
        ("p.yaml", with_input("x:\n\xa0\xa0y: 1"), "no-break space"),
        ("p.yaml", with_input("") + "\tx: 1", "not tabs"),
        ("p.json", JSON.replace(": ", ":\xa0"), "no-break space"),
        ("p.json", f"```json\n{JSON}```", "code fence"),
        ("p.json", '{"steps": [1,]}', "Remove the comma"),
    ],
    ids=lambda value: value[-16:],
)
def test_a_slip_of_typing_or_pasting_is_named(name, text, cause):
    result = check(text, name)
    assert (result.ok, cause in result.render()) == (False, True)


def bomb(first, copies, levels):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * copies)}]" for n in range(1, levels)]
    return "\n".join([f"k0: &k0 {first}", *lines])


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("p.yaml", bomb("x", 9, 30), "FILE_TOO_LARGE"),
        ("p.yaml", bomb("x" * 10_000, 30, 3), "FILE_TOO_LARGE"),
        ("p.yaml", bomb("x", 1, 200), "FILE_TOO_DEEP"),
        ("p.yaml", "- " * 100_000, "FILE_TOO_DEEP"),
        ("p.yaml", "[" * 100_000, "FILE_TOO_DEEP"),
        ("p.json", "[" * 1_000_000, "FILE_TOO_DEEP"),
        ("p.json", "[" + "1," * 60_000 + "1]", "FILE_TOO_LARGE"),
    ],
    ids=["aliases", "long aliases", "deep aliases", "deep blocks", "deep flow", "deep json", "many values"],
)
def test_a_file_past_a_limit_is_refused(name, text, code):
    assert codes(check(text, name).diagnostics) == [code]


def test_a_huge_file_is_not_read_to_its_end(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**36)
    assert codes(check_plan_file(tmp_path / "huge.json", REGISTRY).diagnostics) == ["FILE_TOO_LARGE"]


@pytest.mark.parametrize("name", ["absent.yaml", "", "nul\0.json"])
def test_a_file_that_cannot_be_opened_is_a_diagnostic(tmp_path, name):
    assert codes(check_plan_file(tmp_path / name, REGISTRY).diagnostics) == ["FILE_UNREADABLE"]
    with pytest.raises(PlanInvalid, match="cannot be read"):
        load_plan(tmp_path / name, REGISTRY)


def test_loading_logs_warnings(tmp_path, caplog):
    (tmp_path / "p.yaml").write_text(with_input("sistem: be brief"))
    load_plan(tmp_path / "p.yaml", REGISTRY)
    assert "Did you mean 'system'?" in caplog.text


def test_json_needs_no_extra():
    script = """if True:
        import sys
        sys.modules["ruamel"] = None
        from orchestral_core import PatternRegistry
        from orchestral_patterns.plan import check_plan
        for name in ("p.json", "p.yaml"):
            print(check_plan('{"steps":\\n 1, "output": {}}', PatternRegistry(), name=name).render())
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "p.json:2:2: error PLAN_SCHEMA" in printed
    assert "[cli] extra" in printed


@pytest.mark.parametrize(
    "declared",
    ["{type: integer, default: '3'}", "{minimum: 1}", "{enum: [1]}", "{type: number, minimum: 2, maximum: 1}"],
)
def test_a_parameter_that_contradicts_itself_is_an_error(declared):
    assert codes(check(f"parameters: {{n: {declared}}}\n" + with_input("x: $input.n")).diagnostics) == ["PARAM_INVALID"]


@pytest.mark.parametrize("written", ["${input.topic}", "{{topic}}", "{{ topic }}", "${{ inputs.topic }}"])
def test_a_placeholder_of_another_language_is_not_paid_for(written):
    plan = with_input(f'x: ["A {written} cat"]')
    assert check(plan).ok
    (error,) = (found for found in check("parameters: {topic: {}}\n" + plan).diagnostics if found.severity == "error")
    assert (error.code, error.path[-2:]) == ("PLAN_PLACEHOLDER", ["x", 0])
    assert "$input.topic" in error.hint


def test_parameters_and_slots_become_the_patterns_own():
    declared = "parameters: {_n: {type: number, maximum: 3, default: 2}, copy: {}}\nslots: {hero: {modality: image}}\n"
    result = check(declared + with_input("x: $input._n"))
    assert codes(result.diagnostics) == ["PARAM_UNUSED", "SLOT_UNUSED"]
    pattern = result.compiled.to_meta(REGISTRY)
    assert (pattern.id, [need.slot for need in pattern.asset_needs]) == ("meta_plan-p", ["hero"])
    given = {"copy": "x", "references": {"hero": "image_1"}}
    assert to_json(validate(pattern.tool.inputs, given)) == {"_n": 2, **given}
    for wrong in ({}, {"copy": 1}, {"copy": "x", "_n": 4}, {"copy": "x", "n": 1}):
        with pytest.raises(ValueError, match="validation error"):
            validate(pattern.tool.inputs, wrong)


def test_compiling_gives_one_text_for_one_plan():
    def reverse(value):
        if isinstance(value, dict):
            return {key: reverse(value[key]) for key in reversed(value)}
        return [reverse(item) for item in value] if isinstance(value, list) else value

    compiled = check(json.dumps(reverse({**json.loads(JSON), "$schema": "x", "format": 1})), "other.json").compiled
    assert (compiled.text, compiled.version) == (JSON, hashlib.sha256(JSON.encode()).hexdigest())
    assert compiled.to_meta(REGISTRY).version == compiled.version
    assert check(YAML.replace("default: 16:9", "default: 1:1")).compiled.version != compiled.version


def test_compiling_keeps_the_order_of_a_schemas_properties():
    compiled = check(with_input("jsonSchema: {properties: {why: {}, answer: {}}}")).compiled
    assert list(compiled.file.steps[0].input["jsonSchema"]["properties"]) == ["why", "answer"]
    assert validate_plan(json.loads(compiled.text), REGISTRY) == []


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "schemas" / "plan.schema.json").read_text(encoding="utf-8"))
    assert published == plan_file_json_schema(), "run: orchestral plan schema > schemas/plan.schema.json"


def test_the_published_schema_takes_the_example_and_refuses_mistakes():
    validator = jsonschema.Draft202012Validator(plan_file_json_schema())
    validator.check_schema(validator.schema)
    validator.validate(json.loads(JSON))
    for right, wrong in (("$still.assets[0]", "image_1"), ('"retry"', '"again"'), ('"place":', '"a place":')):
        assert not validator.is_valid(json.loads(JSON.replace(right, wrong)))


def test_the_graph_draws_each_step_and_reference():
    lines = [line.strip() for line in compile_plan(EXAMPLE, REGISTRY).to_mermaid().splitlines()]
    assert lines[:3] == ["flowchart LR", 'plan_input(["input"])', 'step0["scene<br>text-generation"]']
    assert {'step0 -.->|"prompt"| step2', 'step2 -->|"startFrame"| step3', 'step3 -->|"clip"| plan_output'} < {*lines}


@pytest.mark.parametrize("text", ['"]\nclick step0 "x"', "<b>x</b>", "`*x*`", "a|b #35; %%", "_x_", "fa:fa-car $$x$$"])
def test_labels_in_the_graph_stay_text(text):
    steps = [write("end"), {"id": "b", "pattern": text, "input": {text: "$end.text"}}]
    _, _, box, _, arrow = plan_to_mermaid(plan(*steps)).splitlines()
    for label in (re.fullmatch(r' +step1\["b<br>(.*)"\]', box)[1], re.fullmatch(r'.*\|"(.*)"\| step1', arrow)[1]):
        assert re.fullmatch(r"(#\d+;|[A-Za-z0-9]+(-[a-z]+)?)+", label)
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == text


seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
PIECES = [
    *"{}[]:,-#&*!|>'\"%?\\\t\n \0\x85\u2028\ud800",
    "<<: ",
    "&a ",
    "*a",
    "!!int ",
    "---\n",
    "%YAML 1.3\n",
    '"\\UFFFFFFFF"',
]
WORDS = ["$scene.text", "$input.assets[slot=a]", "$still.assets[label=a]", "meta_plan", "input", "references", "kind"]
WORDS += [
    "assets",
    "enum",
    "default",
    "type",
    "minimum",
    "array",
    "integer",
    "slots",
    "id",
    "$input.place[0]",
    "\ud800",
]
words = st.sampled_from(WORDS) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


def assert_sound(source, name):
    result = check(source, name)
    result.render().encode()
    to_json(list(result.diagnostics))
    assert result.ok == all(found.severity == "warning" for found in result.diagnostics)
    assert all(found.hint and found.column >= 1 for found in result.diagnostics)
    if result.ok:
        assert check(result.compiled.text, "p.json").compiled.text == result.compiled.text
        assert result.compiled.to_meta(REGISTRY).version == result.compiled.version


@seeded
@given(st.binary() | st.lists(st.sampled_from(PIECES) | words).map("".join), st.sampled_from(["p.json", "p.yaml", "p"]))
def test_checking_never_raises_on_arbitrary_text(source, name):
    assert_sound(source, name)


@BOTH
@settings(seeded, max_examples=100)
@given(edits=st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 9), st.sampled_from(PIECES) | words), max_size=3))
def test_checking_never_raises_on_mutated_text(name, text, edits):
    for at, length, piece in edits:
        text = text[: at % len(text)] + piece + text[at % len(text) + length :]
    assert_sound(text, name)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@seeded
@given(st.data())
def test_checking_never_raises_on_mutated_data(data):
    document = json.loads(JSON)
    for _ in range(data.draw(st.integers(1, 2))):
        target = data.draw(st.sampled_from([found for found in containers(document) if found]))
        keys = range(len(target)) if isinstance(target, list) else [*target, data.draw(words)]
        target[data.draw(st.sampled_from(keys))] = data.draw(values)
    assert_sound(json.dumps(document), "p.json")
    document.pop("parameters")
    to_json(validate_plan(document, REGISTRY))
