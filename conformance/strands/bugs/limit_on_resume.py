"""Strands: a resume on a spent turn limit skips the approved tool, and the agent then rejects every prompt.

`Limits` documents that tools requested by the previous turn finish first, and that the messages stay reinvokable.
Install strands-agents, and run this file. It exits with status 1 if the bug is present.
"""

import sys
from collections.abc import AsyncIterator
from typing import Any

from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models import Model

executions: list[str] = []


class FakeModel(Model):  # type: ignore[misc]
    """Calls `refund` on the first turn, and answers with text on later turns."""

    def get_config(self) -> dict[str, Any]:
        return {}

    def update_config(self, **config: Any) -> None:
        pass

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    async def stream(self, messages: list[Any], *args: Any, **kwargs: Any) -> AsyncIterator[dict[str, Any]]:
        is_first_turn = len(messages) == 1
        yield {"messageStart": {"role": "assistant"}}
        if is_first_turn:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "call-1", "name": "refund"}}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}} if is_first_turn else {"text": "Done."}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if is_first_turn else "end_turn"}}


@tool
def refund() -> str:
    """Refunds the order."""
    executions.append("refund")
    return "Refunded."


def require_approval(event: BeforeToolCallEvent) -> None:
    event.interrupt("approval")


agent = Agent(FakeModel(), tools=[refund], hooks=[require_approval], callback_handler=None)
paused = agent("Refund the order.", limits={"turns": 1})
approval = {"interruptResponse": {"interruptId": paused.interrupts[0].id, "response": True}}
resumed = agent([approval], invocation_context=paused.invocation_context)
print(f"stop_reason={resumed.stop_reason}, interrupts={resumed.interrupts}, executions={executions}")
try:
    agent("Is there any news?")
except TypeError as error:
    sys.exit(f"BUG: the next prompt raises TypeError: {error}")
