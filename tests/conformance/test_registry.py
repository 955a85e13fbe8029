import re
from collections import defaultdict
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from pydantic import Field, create_model

from orchestral_core import (
    DEFAULT_AGENT_FINISH_SPEC,
    AgentFinish,
    AgentLoop,
    AgentPattern,
    Alternative,
    AtomicPattern,
    MetaPattern,
    PatternRegistry,
    Primary,
    RegistryError,
    Tool,
    Via,
    bounded_text,
    when_always,
)
from tests.conformance.compare import assert_matches, each_case

TOOL = Tool(description="A tool.", inputs=dict)
SCALARS = {"str": str, "str64": bounded_text(64), "int": int, "enum": Literal["a", "b"], "any": Any}


def build_type(spec):
    match spec:
        case {"list": item}:
            return list[build_type(item)]
        case {"map": value}:
            return dict[str, build_type(value)]
        case {"tuple": items}:
            return tuple[*map(build_type, items)]
        case {"object": fields}:
            named = {f"f{n}": (build_type(type), Field(alias=name)) for n, (name, type) in enumerate(fields.items())}
            return create_model("Outputs", **named)
    return SCALARS[spec]


def build_alternative(id):
    via = Via(pattern_id="meta_other", map_input=dict, map_output=dict)
    return Alternative(id=id, description=id, applies_when=when_always, via=via)


async def compose(input, ctx):
    return {}


def build_pattern(spec):
    outputs = spec.get("outputs", None if spec["kind"] == "agent" else {"n": "int"})
    common = {
        "id": spec["id"],
        "namespace": spec.get("namespace"),
        "extensible": spec.get("extensible", False),
        "alternatives": [build_alternative(id) for id in spec.get("alternatives", [])],
        "outputs": None if outputs is None else build_type({"object": outputs}),
    }
    if spec["kind"] == "atomic":
        return AtomicPattern(primary=Primary(tool=TOOL), **common)
    if spec["kind"] == "meta":
        return MetaPattern(tool=TOOL, compose=compose, **common)
    loop = AgentLoop(
        system="Work.",
        tool_pattern_ids=spec.get("tools", []),
        async_tool_pattern_ids=spec.get("asyncTools", []),
        output_extractor=str if spec.get("extractor") else None,
    )
    finish = AgentFinish(inputs=dict, compose=lambda payload, facts: payload) if spec.get("finish") else None
    return AgentPattern(loop=loop, finish=finish, **common)


class Driver:
    def __init__(self):
        self.registry = PatternRegistry(logger=self)
        self.scopes = defaultdict(self.registry.scope)
        self.detachers = {}

    def warn(self, message, detail=None):
        code, id, rest = re.fullmatch(r"\[patterns\] (\w+) \((.*?)\): (.*)", message).groups()
        self.warnings.append({"code": code, "id": id, "paths": rest.split(", ") if "OUTPUTS_" in code else None})

    def step(self, op):
        self.warnings, self.called = [], []
        try:
            outcome = {"result": self.perform(op)}
        except RegistryError as error:
            outcome = {"error": error.code}
        return {**outcome, "warnings": self.warnings, "called": self.called}

    def perform(self, op):
        registry = self.registry
        match op["op"]:
            case "register":
                return registry.register(build_pattern(op["pattern"]))
            case "unregister":
                return registry.unregister(op["id"])
            case "resolveShortName":
                return registry.resolve_short_name(op["name"])
            case "attach":
                name = op["alternative"]
                self.detachers[name] = registry.attach_alternative(op["id"], build_alternative(name))
                return None
            case "detach":
                return self.detachers.get(op["alternative"], lambda: None)()
            case "scopeAdd":
                return self.scopes[op["scope"]].add(build_pattern(op["pattern"]))
            case "scopeDispose":
                return self.scopes[op["scope"]].dispose()
            case "addFromManifest":
                return self.add_from_manifest(op)
        pytest.fail(f"unknown op {op['op']}")

    def add_from_manifest(self, op):
        module = SimpleNamespace(**{name: self.export(name, spec) for name, spec in op["module"].items()})
        ops = op.get("ops") and {name: print if is_callable else 0 for name, is_callable in op["ops"].items()}
        return self.registry.add_from_manifest(
            op.get("manifest"), module, ops, only=op.get("only"), missing_ops=op.get("missingOps", "throw")
        )

    def export(self, name, spec):
        def factory(ops):
            self.called.append(name)
            return spec["returns"] and build_pattern(spec["returns"])

        return factory if "returns" in spec else spec["value"]


@each_case("registry")
def test_registry(given, expect):
    driver = Driver()
    steps = [driver.step(op) for op in given["ops"]]
    registry = driver.registry
    patterns = [
        {
            "id": pattern.id,
            "alternatives": [alternative.id for alternative in registry.get_entry(pattern.id).alternatives],
            "defaultFinish": getattr(pattern, "finish", None) is DEFAULT_AGENT_FINISH_SPEC,
        }
        for pattern in registry
    ]
    namespaces = {name: [p.id for p in registry.by_namespace(name)] for name in expect.get("namespaces", {})}
    assert_matches({"steps": steps, "patterns": patterns, "namespaces": namespaces}, expect)
