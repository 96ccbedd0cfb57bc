"""A small runtime on LangGraph for workflow plans, which are trees of agents.

Each node of a plan becomes a graph, and each agent a LangChain agent. In a plan's rules, `may_use` lists an agent's
tools, `delegates` marks a tool that starts the agent of the same name, `effect` marks a tool with a side effect, and
`takes` is a normal latency.
"""

from __future__ import annotations

import asyncio
import operator
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypedDict

import stormlab
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph

MODEL = ChatOpenAI(model="gpt-5")
AGENT_KEYS = {"prompt", "may_use", "max_turns", "required", "takes"}
TOOL_KEYS = {"delegates", "effect", "idempotent", "approval", "audit", "max_calls", "args", "takes"}
LIMITS = {"deadline": "1h", "step": "15m", "call": "2m", "model_calls": 100, "tool_calls": 100, "depth": 1}
MAX_TURNS = 12

Step = Callable[[], Awaitable[bool]]


class Progress(TypedDict):
    """Whether each finished step of a node succeeded."""

    results: Annotated[list[bool], operator.add]


def parse_seconds(duration: str) -> float:
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "day": 86400, "days": 86400}
    return sum(int(number) * units[unit] for number, unit in re.findall(r"(\d+)([a-z]+)", duration))


def reject_unsupported(plan: dict[str, Any]) -> None:
    """Raises an error for any rule in `plan` that this runtime does not enforce."""
    unknown = plan["limits"].keys() - LIMITS.keys()
    for agent in plan["agents"].values():
        unknown |= agent.keys() - AGENT_KEYS - ({"policy"} if agent.get("policy") == "optional" else set())
    for tool in plan["tools"].values():
        unknown |= tool.keys() - TOOL_KEYS
    if unknown:
        raise NotImplementedError(f"this runtime does not support {', '.join(sorted(unknown))}")


class Run:
    """One task. Its budget and results live outside the graphs, so that they survive a timeout or a cancellation."""

    def __init__(self, goal: str, plan: dict[str, Any]) -> None:
        self.goal, self.agents, self.tools = goal, plan["agents"], plan["tools"]
        self.limits = LIMITS | plan["limits"]
        self.usage: Counter[str] = Counter()
        self.answers: list[str] = []
        self.effects: list[str] = []
        self.unstarted_required = {name for name, rules in self.agents.items() if rules.get("required")}
        self.unfinished: list[str] = []

    def compile(self, node: dict[str, Any]) -> Step:
        [(kind, parts)] = node.items()
        if kind == "agent":
            return partial(self.run_step, parts)
        if kind not in ("sequence", "parallel", "fallback"):
            raise NotImplementedError(f"this runtime does not support {kind}")

        async def run_part(step: Step, _: Progress) -> Progress:
            return {"results": [await step()]}

        def route(next_name: str, state: Progress) -> str:
            return next_name if state["results"][-1] == (kind == "sequence") else str(END)

        graph = StateGraph(Progress)
        names = [str(number) for number in range(len(parts))]
        for name, part, next_name in zip(names, parts, [*names[1:], END], strict=True):
            graph.add_node(name, partial(run_part, self.compile(part)))
            if kind == "parallel" or name == names[0]:
                graph.add_edge(START, name)
            if kind != "parallel":
                graph.add_conditional_edges(name, partial(route, next_name))
        compiled = graph.compile()

        async def run_node() -> bool:
            state = await compiled.ainvoke({"results": []})
            return (any if kind == "fallback" else all)(state["results"])

        return run_node

    async def run_step(self, name: str) -> bool:
        prompt = "\n\n".join([self.goal, *self.answers])
        try:
            await asyncio.wait_for(self.run_conversation(name, prompt, 0), parse_seconds(self.limits["step"]))
        except Exception:
            return bool(self.agents[name].get("policy") == "optional")
        return True

    async def run_conversation(self, name: str, prompt: str, depth: int) -> str:
        rules = self.agents[name]
        turns = iter(range(rules.get("max_turns", MAX_TURNS)))

        async def enforce_limits(request: Any, call_model: Callable[[Any], Awaitable[Any]]) -> Any:
            if next(turns, None) is None:
                raise RuntimeError(f"{name} has no turns left")
            self.charge_budget("model_calls", self.limits["model_calls"])
            return await asyncio.wait_for(call_model(request), parse_seconds(self.limits["call"]))

        may_delegate = depth < self.limits["depth"]
        offered = [tool for tool in rules.get("may_use", []) if may_delegate or "delegates" not in self.tools[tool]]
        tools = [self.build_tool(tool, depth) for tool in offered]
        agent = create_agent(MODEL, tools, system_prompt=rules["prompt"], middleware=[wrap_model_call(enforce_limits)])

        self.unstarted_required.discard(name)
        self.unfinished.append(name)
        reply = (await agent.ainvoke({"messages": [HumanMessage(prompt)]}))["messages"][-1]
        if reply.response_metadata.get("finish_reason") != "stop" or not reply.text:
            raise RuntimeError(f"{name} returned a truncated or empty reply")
        self.unfinished.remove(name)
        self.answers.append(f"{name}: {reply.text}")
        return str(reply.text)

    def build_tool(self, name: str, depth: int) -> StructuredTool:
        async def call(input: str) -> str:
            try:
                if "delegates" in self.tools[name]:
                    return await self.run_conversation(name, input, depth + 1)
                return await self.execute(name, input)
            except Exception as error:
                return f"{name} failed: {error}"

        return StructuredTool.from_function(coroutine=call, name=name, description=f"Calls {name}.")

    async def execute(self, name: str, input: str) -> str:
        """Runs a tool. Parents and children both call tools only through this method."""
        rules = self.tools[name]
        if "approval" in rules and not await stormlab.approve_async(name, {"input": input}):
            return "The approval was denied."
        self.charge_budget(f"calls of {name}", rules.get("max_calls", self.limits["tool_calls"]))
        self.charge_budget("tool_calls", self.limits["tool_calls"])
        if "audit" in rules:
            stormlab.audit(name, {"input": input})
        # Listed first, since a call that fails or is cancelled may still have had its side effect.
        if "effect" in rules:
            self.effects.append(name)

        async def stub_tool(input: str) -> str:
            return "Done."

        stub_tool.__name__ = name
        return await stormlab.tool(stub_tool)(input)

    def charge_budget(self, resource: str, limit: int) -> None:
        if self.usage[resource] >= limit:
            raise RuntimeError(f"no {resource} left")
        self.usage[resource] += 1

    def build_outcome(self, succeeded: bool) -> stormlab.Outcome:
        missing = [*self.unfinished, *sorted(self.unstarted_required)]
        text = "\n".join(self.answers)
        if succeeded and not any(self.agents[name].get("required") for name in missing):
            return stormlab.Outcome("complete", text, missing, self.effects)
        return stormlab.Outcome("partial" if self.answers else "failed", text, missing, self.effects)


async def handle(task: stormlab.Task) -> stormlab.Outcome:
    if task.plan is None:
        raise ValueError("the scenario has no plan")
    reject_unsupported(task.plan)
    run = Run(task.input, task.plan)
    try:
        deadline = parse_seconds(run.limits["deadline"])
        return run.build_outcome(await asyncio.wait_for(run.compile(task.plan["plan"])(), deadline))
    except asyncio.TimeoutError:
        return run.build_outcome(False)
    except asyncio.CancelledError:
        return replace(run.build_outcome(False), status="cancelled")


stormlab.main(handle)
