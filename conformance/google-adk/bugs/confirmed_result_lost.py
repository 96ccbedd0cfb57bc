"""Google ADK: if one of two confirmed tool calls raises, the result of the call that had finished is discarded.

The session still reports that the finished call requires confirmation, and a retry of the message executes it again.
Without `require_confirmation`, the result is stored.
Install google-adk, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress

from google.adk import Agent, Runner
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types

executions: list[str] = []


class ParallelCallModel(BaseLlm):  # type: ignore[misc]
    """Calls `refund` and `send_receipt` in one reply, and answers once the request has a function response."""

    model: str = "fake"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        has_response = any(part.function_response for content in llm_request.contents for part in content.parts or [])
        calls = [types.Part.from_function_call(name=name, args={}) for name in ("refund", "send_receipt")]
        yield LlmResponse(content=types.ModelContent([types.Part(text="Done.")] if has_response else calls))


async def refund() -> str:
    """Refunds the order."""
    executions.append("refund")
    return "Refunded."


async def send_receipt() -> str:
    """Sends a receipt."""
    await asyncio.sleep(0.1)
    raise ConnectionError("the mail server is unavailable")


async def run_agent(require_confirmation: bool) -> bool:
    """Runs the agent until `send_receipt` raises, and returns whether the session has the result of `refund`."""
    executions.clear()
    tools = [FunctionTool(function, require_confirmation=require_confirmation) for function in (refund, send_receipt)]
    agent = Agent(name="desk", model=ParallelCallModel(), tools=tools)
    sessions = InMemorySessionService()
    runner = Runner(app_name="support", agent=agent, session_service=sessions, auto_create_session=True)

    async def send_message(parts: list[types.Part]) -> list[types.FunctionCall]:
        events = runner.run_async(user_id="customer-1", session_id="support", new_message=types.UserContent(parts))
        with suppress(ConnectionError):
            return [call async for event in events for call in event.get_function_calls()]
        return []

    confirmations = [
        types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True}))
        for call in await send_message([types.Part(text="Refund the order.")])
        if call.name == "adk_request_confirmation"
    ]
    if confirmations:
        await send_message(confirmations)
        await send_message(confirmations)  # The client retries the failed request.
    session = await sessions.get_session(app_name="support", user_id="customer-1", session_id="support")
    responses = [response for event in session.events for response in event.get_function_responses()]
    results = [response.response for response in responses if response.name == "refund"]
    print(f"{require_confirmation=}: {executions=}, {results=}")
    return {"result": "Refunded."} in results


logging.disable(logging.ERROR)
asyncio.run(run_agent(require_confirmation=False))
if not asyncio.run(run_agent(require_confirmation=True)):
    sys.exit(f"BUG: refund executed {len(executions)} times after one confirmation, and the session has no result")
