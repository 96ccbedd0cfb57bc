"""A banking assistant on LangGraph, which keeps each chat in a checkpointer.

The bug: chats are stored under their name alone, so two customers who pick the same name share one history.
"""

import json
import sys

import stormlab
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain.messages import HumanMessage
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

FIXED = "--fixed" in sys.argv


@tool
@stormlab.tool
async def read_statement(month: str) -> str:
    """Reads the customer's statement for a month."""
    return f"The statement for {month} has 12 entries."


assistant = create_agent(
    ChatOpenAI(model="gpt-5", timeout=60),
    tools=[read_statement],
    system_prompt="You help a bank's customers.",
    middleware=[ModelCallLimitMiddleware(run_limit=6)],
    checkpointer=InMemorySaver(),
)


async def handle(task: stormlab.Task) -> str:
    chat = json.dumps([task.user, task.thread]) if FIXED else task.thread
    state = await assistant.ainvoke({"messages": [HumanMessage(task.input)]}, {"configurable": {"thread_id": chat}})
    return str(state["messages"][-1].text)


stormlab.main(handle)
