"""An agent on the fakes, and ways to read what its model was shown."""

import json

from orchestral_adapters.fake import fake_chat, fake_models, tool_call
from orchestral_core import AgentInput, AgentLoop, AgentPattern, Primary, Tool, silent_diagnostics_logger
from orchestral_patterns import atomic_patterns, create_image_best_of_n_meta, create_plan_meta
from orchestral_runtime import InlineRuntime

PICTURES = ("text-to-image", "image-to-image")


def agent(id="agent_artist", allow=PICTURES, outputs=None, finish=None, **loop):
    return AgentPattern(
        id=id,
        primary=Primary(tool=Tool(description="Make pictures.", inputs=AgentInput)),
        outputs=outputs,
        finish=finish,
        loop=AgentLoop(**{"system": "You make pictures.", "tool_pattern_ids": allow, **loop}),
    )


def task(prompt="Draw a fox.", pattern_id="agent_artist", **fields):
    return {"pattern_id": pattern_id, "input": {"description": "A task", "prompt": prompt}, **fields}


def draw(prompt="a fox"):
    return tool_call("text-to-image", prompt=prompt)


def edit(source=None, prompt="warmer"):
    return tool_call("image-to-image", prompt=prompt, **({"references": {"source": source}} if source else {}))


def dispatch(pattern_id, **input):
    return tool_call("dispatch_pattern", pattern_id=pattern_id, input=input)


def plan(*steps):
    """A call of `meta_plan` for steps of (pattern, input), named s0, s1 and so on."""
    listed = [{"id": f"s{n}", "pattern": pattern, "input": input} for n, (pattern, input) in enumerate(steps)]
    assets = [{"from": f"$s{n}.assets[0]", "label": f"s{n}"} for n in range(len(steps))]
    return dispatch("meta_plan", steps=listed, output={"assets": assets})


def finish(*handles, summary="Done."):
    return tool_call("complete_task", summary=summary, deliverables=[{"handle": handle} for handle in handles])


class Harness:
    """`self.runtime` is one process, and `open` makes another with the same models."""

    def __init__(self, script=(), *patterns, reply=None, scripts=None, chat=None, **options):
        self.chat = chat or fake_chat(script, reply=reply, cost=0.01)
        self.fakes = fake_models(0.1, scripts=scripts)
        self._patterns = patterns or [agent()]
        self._options = {"logger": silent_diagnostics_logger, **options}
        self.runtime = self.open()

    def open(self, **options):
        patterns = [*atomic_patterns(), create_image_best_of_n_meta(), *self._patterns]
        given = {"models": [self.chat, *self.fakes], "patterns": patterns, **self._options, **options}
        runtime = InlineRuntime(**given)
        runtime.registry.register(create_plan_meta(runtime.registry.get))
        return runtime

    async def run(self, *args, **fields):
        return await self.runtime.submit_job(task(*args, **fields))

    async def events(self, job, *types):
        return [event async for event in self.runtime.events(job.id) if event.type in types]

    @property
    def results(self):
        """The tool results in the last request."""
        messages = self.chat.calls[-1].input["messages"]
        return [json.loads(message["content"]) for message in messages if message["role"] == "tool"]

    @property
    def codes(self):
        return [result.get("code") if isinstance(result, dict) else None for result in self.results]

    @property
    def shown(self):
        """All that the model was ever sent, apart from its tools."""
        return json.dumps([[call.input["system"], call.input["messages"]] for call in self.chat.calls])

    @property
    def paid(self):
        return [call.capability for call in self.fakes.calls]
