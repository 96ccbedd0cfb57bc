"""A support desk on LangGraph: subagents as tools, human-in-the-loop middleware and a SQLite checkpointer."""

import json

import stormlab
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

model = ChatOpenAI(model="gpt-5", timeout=30)
turn_limit = ModelCallLimitMiddleware(run_limit=10, exit_behavior="error")


@tool
@stormlab.tool
async def find_order(order: str) -> str:
    """Returns the status of an order."""
    return f"Order {order} was delivered."


@tool
@stormlab.tool
async def search_terms(query: str) -> str:
    """Searches the terms of sale."""
    return f"One clause mentions {query}."


@tool
@stormlab.tool
async def refund(order: str) -> str:
    """Refunds an order in full."""
    return f"Refunded {order}."


orders = create_agent(model, [find_order], system_prompt="You look up orders.", middleware=[turn_limit])
policy = create_agent(model, [search_terms], system_prompt="You explain the refund policy.", middleware=[turn_limit])


@tool
async def ask_orders(question: str) -> str:
    """Asks the agent that looks up orders."""
    state = await orders.ainvoke({"messages": [("user", question)]})
    return str(state["messages"][-1].text)


@tool
async def ask_policy(question: str) -> str:
    """Asks the agent that explains the refund policy."""
    state = await policy.ainvoke({"messages": [("user", question)]})
    return str(state["messages"][-1].text)


coordinator = create_agent(
    model,
    [ask_orders, ask_policy, refund],
    system_prompt="You coordinate a support desk.",
    middleware=[turn_limit, HumanInTheLoopMiddleware({"refund": True})],
)


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    config = {"configurable": {"thread_id": json.dumps([task.user, task.thread])}}
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        agent = coordinator.copy({"checkpointer": checkpointer})
        state = await agent.ainvoke({"messages": [("user", task.input)]}, config)
        while "__interrupt__" in state:
            calls = state["__interrupt__"][0].value["action_requests"]
            approvals = [await stormlab.approve_async(call["name"], call["args"]) for call in calls]
            decisions = [{"type": "approve" if is_approved else "reject"} for is_approved in approvals]
            state = await agent.ainvoke(Command(resume={"decisions": decisions}), config)
    reply = state["messages"][-1]
    is_complete = reply.response_metadata.get("finish_reason") == "stop" and reply.text
    return stormlab.Outcome("complete" if is_complete else "failed", reply.text)


stormlab.main(handle_task)
