"""A support desk on the OpenAI Agents SDK: agents as tools, `needs_approval` and a SQLite session."""

import json
from contextlib import closing

import stormlab
from agents import Agent, ModelSettings, Runner, SQLiteSession, function_tool

MAX_TURNS = 10
settings = ModelSettings(timeout=30)


@function_tool
@stormlab.tool
async def find_order(order: str) -> str:
    """Returns the status of an order."""
    return f"Order {order} was delivered."


@function_tool
@stormlab.tool
async def search_terms(query: str) -> str:
    """Searches the terms of sale."""
    return f"One clause mentions {query}."


@function_tool(needs_approval=True)
@stormlab.tool
async def refund(order: str) -> str:
    """Refunds an order in full."""
    return f"Refunded {order}."


orders = Agent("orders", instructions="You look up orders.", tools=[find_order], model_settings=settings)
policy = Agent("policy", instructions="You explain the refund policy.", tools=[search_terms], model_settings=settings)
coordinator = Agent(
    "coordinator",
    instructions="You coordinate a support desk.",
    tools=[
        orders.as_tool("ask_orders", "Looks up orders.", max_turns=MAX_TURNS),
        policy.as_tool("ask_policy", "Explains the refund policy.", max_turns=MAX_TURNS),
        refund,
    ],
    model_settings=settings,
)


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    with closing(SQLiteSession(json.dumps([task.user, task.thread]), "sessions.db")) as session:
        result = await Runner.run(coordinator, task.input, session=session, max_turns=MAX_TURNS)
        while result.interruptions:
            state = result.to_state()
            for call in result.interruptions:
                if await stormlab.approve_async(str(call.name), json.loads(call.arguments or "{}")):
                    state.approve(call)
                else:
                    state.reject(call)
            result = await Runner.run(coordinator, state, session=session, max_turns=MAX_TURNS)
    return stormlab.Outcome("complete" if result.final_output else "failed", result.final_output)


stormlab.main(handle_task)
