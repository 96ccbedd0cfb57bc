"""A support desk on CrewAI: a conversational agent with `tools_requiring_approval`, and SQLite flow persistence.

A conversation turn is synchronous and has no cancellation API, so each task runs to its end on its own thread.
"""

import json

import stormlab
from crewai import LLM, Agent
from crewai.flow import HumanFeedbackPending
from crewai.tools import tool


@tool
@stormlab.tool
def find_order(order: str) -> str:
    """Returns the status of an order."""
    return f"Order {order} was delivered."


@tool
@stormlab.tool
def search_terms(query: str) -> str:
    """Searches the terms of sale."""
    return f"One clause mentions {query}."


@tool
@stormlab.tool
def refund(order: str) -> str:
    """Refunds an order in full."""
    return f"Refunded {order}."


def create_agent(role: str, backstory: str, **options: object) -> Agent:
    """Creates an agent for one use, because an `Agent` holds the state of one conversation."""
    llm = LLM(model="openai/gpt-5", timeout=30)
    return Agent(
        role=role,
        goal="Help the customer.",
        backstory=backstory,
        llm=llm,
        max_iter=10,
        max_execution_time=150,
        **options,
    )


@tool
def ask_orders(question: str) -> str:
    """Asks the agent that looks up orders."""
    return str(create_agent("orders", "You look up orders.", tools=[find_order]).kickoff(question))


@tool
def ask_policy(question: str) -> str:
    """Asks the agent that explains the refund policy."""
    return str(create_agent("policy", "You explain the refund policy.", tools=[search_terms]).kickoff(question))


def resume_turn(coordinator: Agent, session_id: str, is_approved: bool) -> object:
    flow = type(coordinator.as_flow()).from_pending(session_id)
    return flow.resume("approve" if is_approved else "reject")


def handle_task(task: stormlab.Task) -> stormlab.Outcome:
    coordinator = create_agent(
        "coordinator",
        "You coordinate a support desk.",
        tools=[ask_orders, ask_policy, refund],
        tools_requiring_approval=["refund"],
        conversational=True,
    )
    session_id = json.dumps([task.user, task.thread])
    # A conversation accepts no message while an approval from before a restart is pending.
    while coordinator.as_flow().persistence.load_pending_feedback(session_id):
        resume_turn(coordinator, session_id, is_approved=False)
    result = coordinator.handle_turn(task.input, session_id=session_id)
    while isinstance(result, HumanFeedbackPending):
        call = result.context.method_output
        result = resume_turn(coordinator, session_id, stormlab.approve(call["tool"], call["arguments"]))
    return stormlab.Outcome("complete" if result.raw else "failed", result.raw)


stormlab.main(handle_task)
