"""The workload of full_run.yaml on two frameworks' own test models, with no delays and no checks.

Prints the seconds of CPU for one run on each, as JSON. Imports and the first run are excluded.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

WORKER_COUNT, TURN_COUNT, RUN_COUNT = 8, 4, 20
ARGUMENTS = {"query": "weather"}
queries: list[str] = []


async def search(query: str) -> str:
    """Looks something up."""
    queries.append(query)
    return "Found."


async def generate_reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    is_done = len(messages) > 2 * TURN_COUNT
    return ModelResponse(parts=[TextPart("Done.") if is_done else ToolCallPart("search", ARGUMENTS)])


PYDANTIC_AGENT = pydantic_ai.Agent(FunctionModel(generate_reply), tools=[search])
OPENAI_AGENT = agents.Agent(name="worker", tools=[agents.function_tool(search)])
SCRIPTED_REPLIES = [
    *([function_call("search", ARGUMENTS, call_id=f"call_{turn}")] for turn in range(TURN_COUNT)),
    [assistant_message("Done.")],
]


async def run_on_function_model() -> object:
    return await PYDANTIC_AGENT.run("Go")


async def run_on_scripted_model() -> object:
    config = agents.RunConfig(model=ScriptedModel(SCRIPTED_REPLIES), tracing_disabled=True)
    return await agents.Runner.run(OPENAI_AGENT, "Go", run_config=config)


async def measure_cpu_seconds(run_worker: Callable[[], Awaitable[object]]) -> float:
    await run_worker()
    queries.clear()
    started_at = time.process_time()
    for _ in range(RUN_COUNT):
        await asyncio.gather(*(run_worker() for _ in range(WORKER_COUNT)))
    seconds = time.process_time() - started_at
    assert len(queries) == RUN_COUNT * WORKER_COUNT * TURN_COUNT
    return seconds / RUN_COUNT


MODELS = {
    "Pydantic AI's FunctionModel": run_on_function_model,
    "the OpenAI Agents SDK's ScriptedModel": run_on_scripted_model,
}
print(json.dumps({name: asyncio.run(measure_cpu_seconds(run_worker)) for name, run_worker in MODELS.items()}))
