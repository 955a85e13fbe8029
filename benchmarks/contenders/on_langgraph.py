"""LangGraph: a `StateGraph` with its default durability, with no saver or with the SQLite one."""

import operator
import os
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, TypedDict

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send


class State(TypedDict, total=False):
    tag: str
    steps: int
    done: int
    last: dict
    outputs: Annotated[list, operator.add]


@asynccontextmanager
async def prepare(workload, model, folder):
    async def link(state):
        last, done = state["last"]["assets"][0]["assetId"] if "last" in state else "", state.get("done", 0)
        return {"last": await model.draw(f"{state['tag']} {done} {last}"), "done": done + 1}

    async def branch(state):
        return {"outputs": [await model.draw(state["tag"])]}

    async def spread(state):
        return [Send("step", {"tag": f"{state['tag']} {n}"}) for n in range(state["steps"])]

    async def again(state):
        return "step" if state["done"] < state["steps"] else END

    graph = StateGraph(State)
    if workload == "fanout":
        graph.add_node("step", branch).add_conditional_edges(START, spread, ["step"]).add_edge("step", END)
    elif workload == "chain":
        graph.add_node("step", link).add_edge(START, "step").add_conditional_edges("step", again, ["step", END])
    else:
        graph.add_node("step", link).add_edge(START, "step").add_edge("step", END)

    async with AsyncExitStack() as stack:
        saver = None
        if folder:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(folder / "graph.db")))
        app = graph.compile(checkpointer=saver)

        async def submit(tag, steps):
            await app.ainvoke(
                {"tag": tag, "steps": steps}, {"configurable": {"thread_id": tag}, "recursion_limit": steps + 10}
            )

        yield submit
