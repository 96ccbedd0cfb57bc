"""LlamaIndex: an agent loses its chat history between two successful runs on one `Context`.

`SimpleChatStore`'s serializer passes `info` to Pydantic's handler as `index_key`, which Pydantic rejects. The next run
serializes the context, skips its memory with a warning, and starts with an empty one.

Install llama-index-core, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import sys

import pydantic
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.workflow import Context

PROMPTS = ["My order is A1.", "Which order is mine?"]


async def get_stored_prompts() -> list[str]:
    """Runs `PROMPTS` on one context, and returns the user messages in its memory."""
    agent = FunctionAgent(llm=MockFunctionCallingLLM())
    context = Context(agent)
    for prompt in PROMPTS:
        await agent.run(user_msg=prompt, ctx=context)
    memory = await context.store.get("memory")
    return [message.content for message in memory.get_all() if message.role == "user"]


stored_prompts = asyncio.run(get_stored_prompts())
if stored_prompts != PROMPTS:
    sys.exit(f"BUG: with Pydantic {pydantic.VERSION}, the memory has only {stored_prompts}")
