"""Google ADK: if one message confirms the tool calls of two parallel agents, only one of the tools executes.

The runner assigns the message to the branch of one call, so the agent on the other branch never receives its response.
Install google-adk, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator

from google.adk import Agent, Runner, Workflow
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.adk.workflow import JoinNode
from google.genai import types

refunded_orders: list[str] = []


class RefundModel(BaseLlm):  # type: ignore[misc]
    """Calls `refund` for `order`, and answers once the request has a function response."""

    model: str = "fake"
    order: str

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        has_response = any(part.function_response for content in llm_request.contents for part in content.parts or [])
        call = types.Part.from_function_call(name="refund", args={"order": self.order})
        yield LlmResponse(content=types.ModelContent(types.Part(text="Done.") if has_response else call))


async def refund(order: str) -> str:
    """Refunds an order in full."""
    refunded_orders.append(order)
    return f"Refunded {order}."


async def confirm_refunds(is_batched: bool) -> list[str]:
    """Confirms both calls, in one message if `is_batched` and otherwise in two. Returns the refunded orders."""
    refunded_orders.clear()
    tool = FunctionTool(refund, require_confirmation=True)
    clerks = tuple(Agent(name=f"clerk_{order}", model=RefundModel(order=order), tools=[tool]) for order in ("A", "B"))
    workflow = Workflow(name="desk", edges=[("START", clerks, JoinNode(name="join"))])
    app = App(name="support", root_agent=workflow, resumability_config=ResumabilityConfig(is_resumable=True))
    runner = Runner(app=app, session_service=InMemorySessionService(), auto_create_session=True)

    async def send_message(parts: list[types.Part]) -> list[types.FunctionCall]:
        events = runner.run_async(user_id="customer-1", session_id="support", new_message=types.UserContent(parts))
        return [call async for event in events for call in event.get_function_calls()]

    confirmations = [
        types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True}))
        for call in await send_message([types.Part(text="Refund both orders.")])
        if call.name == "adk_request_confirmation"
    ]
    for parts in [confirmations] if is_batched else [[part] for part in confirmations]:
        await send_message(parts)
    return sorted(refunded_orders)


logging.disable(logging.WARNING)
print("Refunded after two messages:", asyncio.run(confirm_refunds(is_batched=False)))
batched_orders = asyncio.run(confirm_refunds(is_batched=True))
if batched_orders != ["A", "B"]:
    sys.exit(f"BUG: one message confirmed the refunds of A and B, but the refunded orders are {batched_orders}")
