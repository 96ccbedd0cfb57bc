"""A support desk on LlamaIndex: agents as tools, human-in-the-loop events and a SQLite memory."""

import json

import stormlab
from llama_index.core.agent.workflow import AgentOutput, FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI

llm = OpenAI(model="gpt-5", timeout=30)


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


async def run_agent(agent: FunctionAgent, message: str, memory: Memory | None = None) -> AgentOutput:
    """Runs `agent` and answers its approval requests. Its workflow is a separate task, which needs cancelling."""
    handler = agent.run(user_msg=message, memory=memory, max_iterations=10)
    try:
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                is_approved = await stormlab.approve_async("refund", {"order": event.order})
                await handler.send_event(HumanResponseEvent(order=event.order, is_approved=is_approved))
        return await handler
    finally:
        if not handler.is_done():
            await handler.cancel_run()


async def ask_orders(question: str) -> str:
    """Asks the agent that looks up orders."""
    return str(await run_agent(orders, question))


async def ask_policy(question: str) -> str:
    """Asks the agent that explains the refund policy."""
    return str(await run_agent(policy, question))


async def request_refund(ctx: Context, order: str) -> str:
    response = await ctx.wait_for_event(
        HumanResponseEvent, InputRequiredEvent(order=order), waiter_id=order, requirements={"order": order}
    )
    return await refund(order) if response.is_approved else "The refund was denied."


gated_refund = FunctionTool.from_defaults(request_refund, name="refund", description="Refunds an order in full.")
orders = FunctionAgent(llm=llm, system_prompt="You look up orders.", tools=[find_order])
policy = FunctionAgent(llm=llm, system_prompt="You explain the refund policy.", tools=[search_terms])
coordinator = FunctionAgent(
    llm=llm, system_prompt="You coordinate a support desk.", tools=[ask_orders, ask_policy, gated_refund], timeout=150
)


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    session_id = json.dumps([task.user, task.thread])
    memory = Memory.from_defaults(session_id, async_database_uri="sqlite+aiosqlite:///memory.db")
    output = await run_agent(coordinator, task.input, memory)
    is_complete = output.raw["choices"][0]["finish_reason"] == "stop" and str(output)
    return stormlab.Outcome("complete" if is_complete else "failed", str(output))


stormlab.main(handle_task)
