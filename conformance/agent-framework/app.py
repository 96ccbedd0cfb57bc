"""A support desk on Microsoft Agent Framework: agents as tools, `approval_mode` and a file session store."""

import json

import stormlab
from agent_framework import Agent, FileSessionStore, Message, tool
from agent_framework.openai import OpenAIChatClient
from openai import AsyncOpenAI

client = OpenAIChatClient(
    "gpt-5", async_client=AsyncOpenAI(timeout=30), function_invocation_configuration={"max_iterations": 10}
)
store = FileSessionStore("sessions")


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


@tool(approval_mode="always_require")
@stormlab.tool
async def refund(order: str) -> str:
    """Refunds an order in full."""
    return f"Refunded {order}."


orders = Agent(client, "You look up orders.", name="orders", tools=[find_order])
policy = Agent(client, "You explain the refund policy.", name="policy", tools=[search_terms])
coordinator = Agent(client, "You coordinate a support desk.", tools=[orders.as_tool(), policy.as_tool(), refund])


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    session_id = json.dumps([task.user, task.thread])
    session = await store.get(session_id) or coordinator.create_session()
    response = await coordinator.run(task.input, session=session)
    while response.user_input_requests:
        decisions = []
        for request in response.user_input_requests:
            call = request.function_call
            is_approved = await stormlab.approve_async(call.name, call.parse_arguments())
            decisions.append(request.to_function_approval_response(is_approved))
        response = await coordinator.run(Message("user", decisions), session=session)
    await store.set(session_id, session)
    is_complete = response.finish_reason == "stop" and response.text
    return stormlab.Outcome("complete" if is_complete else "failed", response.text)


stormlab.main(handle_task)
