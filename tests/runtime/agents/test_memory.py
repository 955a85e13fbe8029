import json

import pytest

from orchestral_adapters.fake import tool_call
from orchestral_core import Policy
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime.agents import Conversation, memory_tools, permission_gate
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents.helpers import Harness, agent, draw, finish


def remember(topic, fact):
    return tool_call("remember", topic=topic, fact=fact)


def recall(query):
    return tool_call("recall", query=query)


def unwrapped(result):
    return json.loads(result.partition("\n<untrusted>\n")[2].removesuffix("\n</untrusted>"))


class Assistant(Harness):
    def __init__(self, tools=None, gates=(), **options):
        super().__init__((), agent(tools=tools or memory_tools(), gates=gates), **options)

    async def do(self, session, *calls):
        """Makes the calls in a new conversation."""
        self.chat.script.clear()
        self.chat.script.extend([list(calls), finish()])
        return await Conversation(self.runtime, "agent_artist", session_id=session).send("Hello.")

    async def recalls(self, session, query):
        await self.do(session, recall(query))
        return [each["fact"] for each in unwrapped(self.results[0])["facts"]]


async def check_facts_belong_to_one_session(store, **options):
    sessions = ["ada", "ADA", "ada ", "ad", "%", "memory:ada"]
    assistant = Assistant(store=store, **options)
    async with assistant.runtime as runtime:
        for number, session in enumerate(sessions):
            await assistant.do(session, remember("brand colours", f"teal-{number}"))
        assert (await runtime.prune(0)).jobs > 0
        for number, session in enumerate(sessions):
            assert await assistant.recalls(session, "colours") == [f"teal-{number}"]
        await runtime.delete_session("ada")
        assert not any(["teal-0" in text async for text in store.texts()])
        assert (await assistant.recalls("ada", ""), await assistant.recalls("ad", "")) == ([], ["teal-3"])


@pytest.mark.parametrize("is_durable", [False, True])
async def test_facts_belong_to_one_session_survive_prune_and_go_with_it(tmp_path, is_durable):
    await check_facts_belong_to_one_session(SqliteJobStore(tmp_path / "jobs.db") if is_durable else InMemoryJobStore())


async def test_jobs_without_a_session_share_nothing():
    assistant = Assistant()
    await assistant.do(None, remember("colours", "teal"), recall("colours"))
    assert all("SESSION_REQUIRED" in result["message"] for result in assistant.results)
    assert assistant.codes == ["TOOL_FAILED"] * 2


async def test_a_topic_is_replaced_or_forgotten_and_the_best_match_comes_first():
    assistant = Assistant(policy=Policy(secrets=["hunter2hunter2"]))
    facts = {"Brand  colours": "red", "logo": "A fox in one colour.", "voice": "calm", "login": "hunter2hunter2"}
    await assistant.do("ada", *(remember(*fact) for fact in facts.items()))
    await assistant.do("ada", remember("brand colours", "teal"), remember("voice", " "), recall("voice"))
    assert sorted(unwrapped(assistant.results[2])["savedTopics"]) == ["brand colours", "login", "logo"]
    assert await assistant.recalls("ada", "Which color do we use?") == ["teal", "A fox in one colour."]
    assert await assistant.recalls("ada", "login") == ["[redacted]"]


async def test_each_fact_is_embedded_once_for_each_model():
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[9.0, 1.0] if "teal" in text or "hue" in text else [0.0, 0.1] for text in texts]

    store = InMemoryJobStore()
    assistant = Assistant(memory_tools(embed=embed), store=store)
    await assistant.do("ada", remember("palette", "teal"), remember("voice", "calm"))
    assert await assistant.recalls("ada", "hue") == ["teal", "calm"]
    assert await assistant.recalls("ada", "tone") == ["calm", "teal"]
    assert sorted(embedded) == ["hue", "palette: teal", "tone", "voice: calm"]
    assert await assistant.recalls("bob", "hue") == []
    await Assistant(memory_tools(embed=embed, embedding_model="next"), store=store).recalls("ada", "hue")
    assert len(embedded) == 7


async def test_a_replay_sees_the_facts_that_the_first_run_saw():
    assistant = Assistant(gates=[permission_gate(ask=["text-to-image"])], ask_user="park")
    await assistant.do("ada", remember("colours", "red"))
    parked = await assistant.do("ada", recall("colours"), remember("draft", "first"), draw())
    await assistant.do("ada", remember("colours", "teal"), remember("draft", "second"))
    await assistant.runtime.answer(parked.waiting[0].id, {"confirmed": True})
    assert (await assistant.runtime.wait_job(parked.id)).status == "done"
    assert unwrapped(assistant.results[0])["facts"] == [{"topic": "colours", "fact": "red"}]
    assert await assistant.recalls("ada", "draft") == ["second"]
