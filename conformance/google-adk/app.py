"""A support desk on Google ADK: single-turn subagents, tool confirmation and a SQLite session service."""

import stormlab
from google.adk import Agent, Runner
from google.adk.agents import RunConfig
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.genai import types

model = Gemini(model="gemini-flash-latest", retry_options=types.HttpRetryOptions(attempts=3))
run_config = RunConfig(max_llm_calls=10, http_options=types.HttpOptions(timeout=30_000))


@stormlab.tool
async def find_order(order: str) -> str:
    """Returns the status of an order."""
    return f"Order {order} was delivered."


@stormlab.tool
async def search_terms(query: str) -> str:
    """Searches the terms of sale."""
    return f"One clause mentions {query}."


@stormlab.tool
async def refund(order: str) -> str:
    """Refunds an order in full."""
    return f"Refunded {order}."


orders = Agent(name="orders", mode="single_turn", model=model, instruction="You look up orders.", tools=[find_order])
policy = Agent(
    name="policy", mode="single_turn", model=model, instruction="You explain the refund policy.", tools=[search_terms]
)
coordinator = Agent(
    name="coordinator",
    model=model,
    instruction="You coordinate a support desk.",
    sub_agents=[orders, policy],
    tools=[FunctionTool(refund, require_confirmation=True)],
    timeout=150,
)
runner = Runner(
    app=App(name="support", root_agent=coordinator),
    session_service=SqliteSessionService("sessions.db"),
    auto_create_session=True,
)


async def request_confirmation(request: types.FunctionCall) -> types.Part:
    call = request.args["originalFunctionCall"]
    response = {"confirmed": await stormlab.approve_async(call["name"], call["args"])}
    return types.Part(function_response=types.FunctionResponse(id=request.id, name=request.name, response=response))


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    parts = [types.Part(text=task.input)]
    while parts:
        message = types.Content(role="user", parts=parts)
        run = runner.run_async(user_id=task.user, session_id=task.thread, new_message=message, run_config=run_config)
        events = [event async for event in run]
        calls = [call for event in events for call in event.get_function_calls()]
        parts = [await request_confirmation(call) for call in calls if call.name == "adk_request_confirmation"]
    reply = events[-1]
    answer = "".join(part.text or "" for part in reply.content.parts or []) if reply.content else ""
    is_complete = reply.finish_reason == types.FinishReason.STOP and answer
    return stormlab.Outcome("complete" if is_complete else "failed", answer)


stormlab.main(handle_task)
