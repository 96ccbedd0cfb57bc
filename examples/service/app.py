"""An order service on FastAPI and LangGraph. Its tools are on an MCP server, and its chats are in PostgreSQL.

The bug: a caller who disconnects during a tool call leaves that call unanswered in the checkpoint. The provider then
rejects every later request of that chat. Nothing here refers to Stormlab.
"""

import asyncio
import json
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_model_call
from langchain.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from mcp import Client, StdioServerParameters

FIXED = "FIXED" in os.environ
TASK_TIMEOUT_SECONDS = 240


@dataclass
class ChatRequest:
    message: str
    thread_id: str


def convert_tool(client: Client, tool: Any) -> StructuredTool:
    async def call_tool(**arguments: object) -> str:
        result = await client.call_tool(tool.name, arguments)
        return "".join(block.text for block in result.content)

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.input_schema, coroutine=call_tool
    )


@wrap_model_call
async def answer_interrupted_calls(request: Any, handler: Any) -> Any:
    answered_ids = {message.tool_call_id for message in request.messages if isinstance(message, ToolMessage)}
    messages: list[AnyMessage] = []
    for message in request.messages:
        messages.append(message)
        calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
        for call in calls:
            if call["id"] not in answered_ids:
                messages.append(ToolMessage("Interrupted. The result is unknown.", tool_call_id=call["id"]))
    return await handler(request.override(messages=messages))


@asynccontextmanager
async def connect_resources(app: FastAPI) -> AsyncIterator[None]:
    program, *arguments = shlex.split(os.environ.get("ORDERS_SERVER", "python orders_server.py"))
    async with (
        AsyncPostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as checkpointer,
        Client(StdioServerParameters(command=program, args=arguments)) as client,
    ):
        await checkpointer.setup()
        app.state.agent = create_agent(
            ChatOpenAI(model="gpt-5", timeout=60),
            tools=[convert_tool(client, tool) for tool in (await client.list_tools()).tools],
            system_prompt="You answer questions about orders.",
            middleware=[ModelCallLimitMiddleware(run_limit=6), *([answer_interrupted_calls] if FIXED else [])],
            checkpointer=checkpointer,
        )
        yield


app = FastAPI(lifespan=connect_resources)


@app.post("/chat")
async def stream_answer(request: ChatRequest) -> StreamingResponse:
    async def generate_events() -> AsyncIterator[str]:
        update = {"messages": [("user", request.message)]}
        run = asyncio.create_task(app.state.agent.ainvoke(update, {"configurable": {"thread_id": request.thread_id}}))
        try:
            state = await asyncio.wait_for(run, TASK_TIMEOUT_SECONDS)
            event = {"type": "answer", "text": state["messages"][-1].text}
        except Exception as error:
            event = {"type": "error", "text": repr(error)}
        yield f"data: {json.dumps(event)}\n\n"

    return StreamingResponse(generate_events(), media_type="text/event-stream")
