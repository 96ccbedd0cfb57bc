"""Strands: if two tool calls of one reply have the same id, the approval of the first also executes the second.

An interrupt's id is derived from `toolUseId`, so both calls share one interrupt, whose `reason` is the first call's.
Install strands-agents, and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from collections.abc import AsyncIterator
from typing import Any

from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models import Model

refunded_orders: list[str] = []


class FakeModel(Model):  # type: ignore[misc]
    """Calls `refund` twice with one id on the first turn, and ends the next turn."""

    def get_config(self) -> dict[str, Any]:
        return {}

    def update_config(self, **config: Any) -> None:
        pass

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    async def stream(self, messages: list[Any], *args: Any, **kwargs: Any) -> AsyncIterator[dict[str, Any]]:
        orders = ["first-order", "second-order"] if len(messages) == 1 else []
        yield {"messageStart": {"role": "assistant"}}
        for order in orders:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "call_0", "name": "refund"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps({"order": order})}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if orders else "end_turn"}}


@tool
def refund(order: str) -> str:
    """Refunds an order."""
    refunded_orders.append(order)
    return "Refunded."


def require_approval(event: BeforeToolCallEvent) -> None:
    if not event.interrupt("approval", reason=event.tool_use["input"]["order"]):
        event.cancel_tool = "The refund was denied."


agent = Agent(FakeModel(), tools=[refund], hooks=[require_approval], callback_handler=None)
interrupts = agent("Refund my orders.").interrupts
agent([{"interruptResponse": {"interruptId": interrupt.id, "response": True}} for interrupt in interrupts])
approved_orders = [interrupt.reason for interrupt in interrupts]
print(f"approved: {approved_orders}, refunded: {refunded_orders}")
if set(refunded_orders) - set(approved_orders):
    sys.exit("BUG: a call executed that was never approved")
