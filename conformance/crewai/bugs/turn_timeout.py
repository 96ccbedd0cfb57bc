"""CrewAI: `Agent.handle_turn` exceeds `max_execution_time`, because it waits for the pending model call.

`Agent.kickoff` with the same agent raises on time, and is the control.
Install crewai, and run this file. It exits with status 1 if the bug is present.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from crewai import Agent, BaseLLM

MAX_EXECUTION_SECONDS = 2
MODEL_LATENCY_SECONDS = 12


class SlowLLM(BaseLLM):  # type: ignore[misc]
    def call(self, *args: object, **kwargs: object) -> str:
        time.sleep(MODEL_LATENCY_SECONDS)
        return "Final Answer: Done."


def measure_seconds(method: Callable[[Agent, str], object]) -> float:
    """Returns how long `method` of a new agent takes to return or to raise `TimeoutError`."""
    agent = Agent(
        role="desk",
        goal="Help the customer.",
        backstory="You staff a support desk.",
        llm=SlowLLM(model="slow"),
        max_execution_time=MAX_EXECUTION_SECONDS,
        conversational=True,
    )
    start_time = time.monotonic()
    with suppress(TimeoutError):
        method(agent, "Is there any news?")
    return time.monotonic() - start_time


kickoff_seconds, turn_seconds = measure_seconds(Agent.kickoff), measure_seconds(Agent.handle_turn)
print(f"max_execution_time={MAX_EXECUTION_SECONDS}: kickoff {kickoff_seconds:.1f} s, handle_turn {turn_seconds:.1f} s")
if turn_seconds >= MODEL_LATENCY_SECONDS:
    sys.exit("BUG: handle_turn waited for the model call")
