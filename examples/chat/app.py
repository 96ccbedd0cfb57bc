"""A chat service on LangGraph, with a timeout and a step limit. It does not import Stormlab."""

from dataclasses import dataclass

from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver


@dataclass
class ChatRequest:
    message: str
    thread_id: str


async def find_order(order_id: str) -> str:
    """Returns the status of an order."""
    return f"Order {order_id} has shipped."


agent = create_agent(ChatOpenAI(model="gpt-4o-mini", timeout=60), [find_order], checkpointer=InMemorySaver())
app = FastAPI()


@app.post("/chat")
async def handle_chat(request: ChatRequest) -> str:
    config = {"configurable": {"thread_id": request.thread_id}, "recursion_limit": 25}
    state = await agent.ainvoke({"messages": [("user", request.message)]}, config)
    return str(state["messages"][-1].text)
