"""A newsroom on Pydantic AI, where no story is done until the fact checker has answered.

The bug: when the checker fails, the editor is told so, writes the story anyway, and the task counts as complete.
"""

import sys
from dataclasses import dataclass

import stormlab
from pydantic_ai import Agent, RunContext

FIXED = "--fixed" in sys.argv


@dataclass
class Story:
    is_checked: bool = False


checker = Agent("openai:gpt-5", instructions="You check facts.")
editor = Agent("openai:gpt-5", instructions="You edit the news.", deps_type=Story)


@checker.tool_plain
@stormlab.tool
async def search_archive(query: str) -> str:
    """Searches the paper's archive."""
    return f"Three articles mention {query}."


@editor.tool
async def check_facts(context: RunContext[Story], claim: str) -> str:
    """Has the fact checker look at a claim."""
    try:
        verdict = await checker.run(claim, usage=context.usage)
    except Exception:
        return "The fact checker is not available."
    context.deps.is_checked = verdict.response.finish_reason == "stop"
    return str(verdict.output)


async def handle(task: stormlab.Task) -> stormlab.Outcome:
    story = Story()
    result = await editor.run(task.input, deps=story)
    if FIXED and not story.is_checked:
        return stormlab.Outcome("partial", result.output, missing=["checker"])
    return stormlab.Outcome("complete", result.output)


stormlab.main(handle)
