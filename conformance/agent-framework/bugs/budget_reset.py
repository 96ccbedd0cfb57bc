"""Agent Framework: each approval resets the function invocation limits, so a loop of approved calls is unbounded.

`FunctionInvocationConfiguration` documents that `max_duration_seconds` is measured cumulatively across approval
round-trips. Install agent-framework-core, and run this file. It exits with status 1 if the bug is present.
With `--middleware`, the agent has `ToolApprovalMiddleware`, which is the control.
"""

import asyncio
import sys
import time
import uuid
from typing import Any

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
    ToolApprovalMiddleware,
    tool,
)

LIMITS = {"max_iterations": 3, "max_function_calls": 3, "max_duration_seconds": 0.5}
MAX_APPROVAL_COUNT = 20


class FakeClient(FunctionInvocationLayer, BaseChatClient):  # type: ignore[misc]
    """Calls `refund` on every turn, unless tools are disabled."""

    async def _inner_get_response(self, *, options: dict[str, Any], **kwargs: Any) -> ChatResponse:
        call = Content.from_function_call(call_id=uuid.uuid4().hex, name="refund", arguments="{}")
        return ChatResponse(
            messages=[Message("assistant", ["Done." if options.get("tool_choice") == "none" else call])]
        )


@tool(approval_mode="always_require")
async def refund() -> str:
    """Refunds an order."""
    await asyncio.sleep(0.1)
    return "Refunded."


async def main() -> None:
    middleware = [ToolApprovalMiddleware()] if "--middleware" in sys.argv else []
    agent = Agent(FakeClient(function_invocation_configuration=LIMITS), tools=[refund], middleware=middleware)
    session = agent.create_session()
    start_time = time.monotonic()
    response = await agent.run("Refund all orders.", session=session)
    approval_count = 0
    while response.user_input_requests and approval_count < MAX_APPROVAL_COUNT:
        approval = response.user_input_requests[0].to_function_approval_response(True)
        response = await agent.run(Message("user", [approval]), session=session)
        approval_count += 1
    print(f"{approval_count} approved calls in {time.monotonic() - start_time:.1f} s, with the limits {LIMITS}")
    if response.user_input_requests:
        sys.exit("BUG: no limit ended the loop")


asyncio.run(main())
