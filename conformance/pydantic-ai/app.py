"""A support desk on Pydantic AI: agent delegation, deferred tools and a conversation store.

The package has no durable conversation store, so the history is in memory.
"""

import json

import stormlab
from pydantic_ai import Agent, Conversation, DeferredToolRequests, DeferredToolResults, RunContext, Tool, UsageLimits
from pydantic_ai.conversation_store import InMemoryConversationStore

store = InMemoryConversationStore()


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


orders = Agent("openai:gpt-5", instructions="You look up orders.", tools=[find_order], model_settings={"timeout": 30})
policy = Agent(
    "openai:gpt-5", instructions="You explain the refund policy.", tools=[search_terms], model_settings={"timeout": 30}
)
coordinator = Agent(
    "openai:gpt-5",
    instructions="You coordinate a support desk.",
    tools=[Tool(refund, requires_approval=True)],
    output_type=[str, DeferredToolRequests],
    model_settings={"timeout": 30},
)


@coordinator.tool
async def ask_orders(context: RunContext[None], question: str) -> str:
    """Asks the agent that looks up orders."""
    result = await orders.run(question, usage=context.usage, usage_limits=context.usage_limits)
    return str(result.output)


@coordinator.tool
async def ask_policy(context: RunContext[None], question: str) -> str:
    """Asks the agent that explains the refund policy."""
    result = await policy.run(question, usage=context.usage, usage_limits=context.usage_limits)
    return str(result.output)


async def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    conversation_id = json.dumps([task.user, task.thread])
    conversation = await store.load(conversation_id, scope=task.user) or Conversation(conversation_id=conversation_id)
    # Usage accumulates over the conversation, and includes the requests of the children.
    limits = UsageLimits(request_limit=conversation.usage.requests + 10)
    result = await coordinator.run(task.input, conversation=conversation, usage_limits=limits, timeout=150)
    while isinstance(result.output, DeferredToolRequests):
        decisions = DeferredToolResults()
        for call in result.output.approvals:
            decisions.approvals[call.tool_call_id] = await stormlab.approve_async(call.tool_name, call.args_as_dict())
        result = await coordinator.run(
            conversation=result.conversation, deferred_tool_results=decisions, usage_limits=limits, timeout=150
        )
    await store.save(result, scope=task.user)
    return stormlab.Outcome("complete" if result.response.finish_reason == "stop" else "failed", result.output)


stormlab.main(handle_task)
