"""A support desk on Strands Agents: agents as tools, interrupts and a snapshot session manager."""

import json
from urllib.parse import quote

import stormlab
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage

model = OpenAIModel(model_id="gpt-5", client_args={"timeout": 30})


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


def require_approval(event: BeforeToolCallEvent) -> None:
    if event.tool_use["name"] == "refund" and not event.interrupt("approval", reason=event.tool_use):
        event.cancel_tool = "The refund was denied."


def create_coordinator(session_id: str) -> Agent:
    """Creates the agents of one task, because an `Agent` holds the state of one conversation."""
    orders = Agent(model, name="orders", system_prompt="You look up orders.", tools=[find_order])
    policy = Agent(model, name="policy", system_prompt="You explain the refund policy.", tools=[search_terms])
    return Agent(
        model,
        system_prompt="You coordinate a support desk.",
        tools=[orders.as_tool(), policy.as_tool(), refund],
        hooks=[require_approval],
        session_manager=SnapshotSessionManager(session_id, storage=LocalFileStorage("sessions")),
        callback_handler=None,
    )


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    coordinator = create_coordinator(quote(json.dumps([task.user, task.thread]), safe=""))
    result = await coordinator.invoke_async(task.input, limits={"turns": 10})
    while result.stop_reason == "interrupt":
        responses = []
        for interrupt in result.interrupts:
            is_approved = await stormlab.approve_async(interrupt.reason["name"], interrupt.reason["input"])
            responses.append({"interruptResponse": {"interruptId": interrupt.id, "response": is_approved}})
        result = await coordinator.invoke_async(responses, invocation_context=result.invocation_context)
    answer = str(result).strip()
    return stormlab.Outcome("complete" if result.stop_reason == "end_turn" and answer else "failed", answer)


stormlab.main(handle_task)
