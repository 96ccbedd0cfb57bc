"""Google ADK: a confirmed tool call that `abort_signal` interrupts gets no response that reports the abort.

On the next turn, the model reads that the call still requires confirmation, although it was confirmed and had started.
Install google-adk, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator

from google.adk import Agent, Runner
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types


class RefundModel(BaseLlm):  # type: ignore[misc]
    """Calls `refund` in its first reply, and records the function responses of each later request."""

    model: str = "fake"
    last_responses: str = ""

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        parts = [part for content in llm_request.contents for part in content.parts or []]
        self.last_responses = str([part.function_response.response for part in parts if part.function_response])
        call = types.Part.from_function_call(name="refund", args={})
        yield LlmResponse(content=types.ModelContent(call if len(parts) == 1 else types.Part(text="Done.")))


async def abort_refund(require_confirmation: bool) -> str:
    """Aborts the run during `refund`, and returns the function responses that the model gets on the next turn."""
    abort_signal = asyncio.Event()

    async def refund() -> str:
        """Refunds the order."""
        asyncio.get_running_loop().call_later(0.1, abort_signal.set)
        await asyncio.sleep(10)
        return "Refunded."

    model = RefundModel()
    agent = Agent(name="desk", model=model, tools=[FunctionTool(refund, require_confirmation=require_confirmation)])
    runner = Runner(app_name="support", agent=agent, session_service=InMemorySessionService(), auto_create_session=True)

    async def send_message(part: types.Part, signal: asyncio.Event | None) -> list[types.FunctionCall]:
        message = types.UserContent(part)
        events = runner.run_async(user_id="customer-1", session_id="support", new_message=message, abort_signal=signal)
        return [call async for event in events for call in event.get_function_calls()]

    for call in await send_message(types.Part(text="Refund the order."), abort_signal):
        if call.name == "adk_request_confirmation":
            confirmation = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
            await send_message(types.Part(function_response=confirmation), abort_signal)
    await send_message(types.Part(text="Is there any news?"), None)
    print(f"{require_confirmation=}, {abort_signal.is_set()=}: the model gets {model.last_responses}")
    return model.last_responses


logging.disable(logging.WARNING)
asyncio.run(abort_refund(require_confirmation=False))
if "aborted" not in asyncio.run(abort_refund(require_confirmation=True)):
    sys.exit("BUG: no function response reports that the confirmed call was aborted")
