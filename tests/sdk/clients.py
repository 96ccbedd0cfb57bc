"""One interface over the official Python SDK of each API. Each SDK is configured only by the environment.

Every model reasons, so a tool loop also shows that the SDK returns the signatures intact.
"""

import functools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import httpx
import httpx2
import ollama
import openai
import urllib3
from google import genai

CLIENT_OPTIONS = {"max_retries": 0, "_strict_response_validation": True}
DEFAULT_TIMEOUT = 60.0
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = ["get_weather", "get_time"]
FUNCTIONS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
THINKING = {"type": "enabled", "budget_tokens": 1024, "display": "summarized"}

History = list[Any]


@functools.cache
def create_bedrock_client(timeout: float, retry_count: int) -> Any:
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": retry_count + 1})
    return boto3.client("bedrock-runtime", config=config)


@functools.cache
def create_ollama_client(timeout: float) -> ollama.Client:
    return ollama.Client(timeout=timeout)


OPENAI = openai.OpenAI(**CLIENT_OPTIONS)
ANTHROPIC = anthropic.Anthropic(**CLIENT_OPTIONS)
GEMINI = genai.Client()
BEDROCK = create_bedrock_client(DEFAULT_TIMEOUT, 0)


class Call(NamedTuple):
    id: str | None
    name: str
    arguments: str


class StopReasons(NamedTuple):
    end: str
    length: str
    refusal: str
    content_filter: str
    context_window: str
    malformed_output: str


@dataclass
class Reply:
    text: str
    calls: list[Call]
    stop: str | None
    input_tokens: int | None
    entries: History  # what the reply adds to a history


class Api:
    stop_reasons: StopReasons
    status_error: type[Exception] = openai.APIStatusError
    stream_error: type[Exception] = openai.APIError
    connection_errors: tuple[type[Exception], ...] = (openai.APIConnectionError, httpx2.RemoteProtocolError)
    timeout_errors: tuple[type[Exception], ...] = (openai.APITimeoutError, httpx2.TimeoutException)
    overload_status = 503

    def send_request(
        self, history: History, stream: bool, timeout: float = DEFAULT_TIMEOUT, retry_count: int = 0
    ) -> Reply:
        return self.call_model(history, stream, timeout, retry_count)

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        raise NotImplementedError

    def build_results(self, calls: list[Call]) -> History:
        raise NotImplementedError

    def build_question(self, text: str) -> History:
        return [{"role": "user", "content": text}]

    def get_status(self, error: Any) -> int:
        return error.status_code


class Chat(Api):
    stop_reasons = StopReasons("stop", "length", "refusal", "content_filter", "length", "length")

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        completions = OPENAI.with_options(timeout=timeout, max_retries=retry_count).chat.completions
        request = {"model": "m", "messages": history, "tools": FUNCTIONS}
        if stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in completions.create(**request, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = completions.create(**request)
        message = completion.choices[0].message
        calls = [Call(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []]
        stop = "refusal" if message.refusal else completion.choices[0].finish_reason
        tokens = completion.usage and completion.usage.prompt_tokens
        return Reply(message.content or message.refusal or "", calls, stop, tokens, [message.model_dump()])

    def build_results(self, calls: list[Call]) -> History:
        return [{"role": "tool", "tool_call_id": call.id, "content": "sunny"} for call in calls]


class Responses(Api):
    stop_reasons = StopReasons(
        "completed", "max_output_tokens", "refusal", "content_filter", *["max_output_tokens"] * 2
    )

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        tools = [{"type": "function", "name": name, "parameters": SCHEMA, "strict": False} for name in TOOLS]
        responses = OPENAI.with_options(timeout=timeout, max_retries=retry_count).responses
        request = {"model": "gpt-5", "input": history, "tools": tools, "reasoning": {"summary": "auto"}}
        if stream:
            with responses.stream(**request) as source:
                events = list(source)
            assert [event.sequence_number for event in events] == list(range(len(events)))
            if events[-1].type == "response.output_text.delta":
                return Reply(events[-1].snapshot, [], None, None, [])
            response = events[-1].response
        else:
            response = responses.create(**request)
        parts = [part for item in response.output if item.type == "message" for part in item.content]
        refusal = "".join(part.refusal for part in parts if part.type == "refusal")
        stop = response.incomplete_details.reason if response.incomplete_details else response.status
        entries = [item.model_dump() for item in response.output]
        text, tokens = response.output_text or refusal, response.usage.input_tokens
        return Reply(text, self.list_calls(response), "refusal" if refusal else stop, tokens, entries)

    @staticmethod
    def list_calls(response: Any) -> list[Call]:
        return [
            Call(item.call_id, item.name, item.arguments) for item in response.output if item.type == "function_call"
        ]

    def build_results(self, calls: list[Call]) -> History:
        return [{"type": "function_call_output", "call_id": call.id, "output": "sunny"} for call in calls]


class Messages(Api):
    stop_reasons = StopReasons(
        "end_turn", "max_tokens", "refusal", "refusal", "model_context_window_exceeded", "schema_enforcement_failed"
    )
    status_error = stream_error = anthropic.APIStatusError
    connection_errors = (anthropic.APIConnectionError, httpx2.RemoteProtocolError)
    timeout_errors = (anthropic.APITimeoutError, httpx2.TimeoutException)
    overload_status = 529

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        messages = ANTHROPIC.with_options(timeout=timeout, max_retries=retry_count).messages
        request = {"model": "m", "max_tokens": 2048, "messages": history, "tools": tools, "thinking": THINKING}
        if stream:
            with messages.stream(**request) as source:
                source.until_done()
                message = source.current_message_snapshot
        else:
            message = messages.create(**request)
        calls = [
            Call(part.id, part.name, json.dumps(part.input)) for part in message.content if part.type == "tool_use"
        ]
        text = "".join(part.text for part in message.content if part.type == "text")
        entries = [{"role": "assistant", "content": message.content}]
        return Reply(text, calls, message.stop_reason, message.usage.input_tokens, entries)

    def build_results(self, calls: list[Call]) -> History:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"} for call in calls]
        return [{"role": "user", "content": blocks}]


class Gemini(Api):
    stop_reasons = StopReasons("STOP", "MAX_TOKENS", "SAFETY", "SAFETY", "MAX_TOKENS", "MALFORMED_FUNCTION_CALL")
    status_error, stream_error = genai.errors.APIError, genai.errors.ServerError
    connection_errors = (httpx.RemoteProtocolError, httpx2.RemoteProtocolError)
    timeout_errors = (httpx.TimeoutException, httpx2.TimeoutException)

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        retries = {"attempts": retry_count + 1, "initial_delay": 0.01, "max_delay": 0.01}
        config = {
            "tools": [{"function_declarations": [{"name": name, "parameters": SCHEMA} for name in TOOLS]}],
            "thinking_config": {"include_thoughts": True},
            "http_options": {"timeout": int(timeout * 1000), "retry_options": retries},
        }
        request = {"model": "gemini-3-flash", "contents": history, "config": config}
        models = GEMINI.models
        chunks = list(models.generate_content_stream(**request)) if stream else [models.generate_content(**request)]
        entries = [chunk.candidates[0].content for chunk in chunks]
        parts = [part for entry in entries for part in entry.parts or [] if not part.thought]
        functions = [part.function_call for part in parts if part.function_call]
        calls = [Call(call.id, call.name, json.dumps(call.args)) for call in functions]
        text, usage = "".join(part.text or "" for part in parts), chunks[-1].usage_metadata
        return Reply(text, calls, chunks[-1].candidates[0].finish_reason, usage and usage.prompt_token_count, entries)

    def build_results(self, calls: list[Call]) -> History:
        parts = [{"function_response": {"name": call.name, "response": {"output": "sunny"}}} for call in calls]
        return [{"role": "user", "parts": parts}]

    def build_question(self, text: str) -> History:
        return [{"role": "user", "parts": [{"text": text}]}]

    def get_status(self, error: Any) -> int:
        return error.code


class Bedrock(Api):
    stop_reasons = StopReasons(
        "end_turn",
        "max_tokens",
        "guardrail_intervened",
        "content_filtered",
        "model_context_window_exceeded",
        "malformed_model_output",
    )
    status_error = stream_error = botocore.exceptions.ClientError
    connection_errors = (botocore.exceptions.HTTPClientError, urllib3.exceptions.ProtocolError)
    timeout_errors = (botocore.exceptions.ReadTimeoutError, urllib3.exceptions.ReadTimeoutError)

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        client = create_bedrock_client(timeout, retry_count)
        request = {
            "modelId": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "messages": history,
            "toolConfig": {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS]},
            "additionalModelRequestFields": {"thinking": THINKING},
        }
        response = (
            self.collect_stream(client.converse_stream(**request)["stream"]) if stream else client.converse(**request)
        )
        message = response["output"]["message"]
        tool_uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        calls = [Call(tool_use["toolUseId"], tool_use["name"], json.dumps(tool_use["input"])) for tool_use in tool_uses]
        text = "".join(block.get("text", "") for block in message["content"])
        return Reply(text, calls, response.get("stopReason"), response.get("usage", {}).get("inputTokens"), [message])

    @staticmethod
    def collect_stream(events: Any) -> dict[str, Any]:
        """Builds the response that `converse` would have returned."""
        response: dict[str, Any] = {}
        blocks: dict[int, Any] = {}
        for event in events:
            [(name, fields)] = event.items()
            index, delta = fields.get("contentBlockIndex"), fields.get("delta", {})
            if name == "contentBlockStart":
                blocks[index] = {"toolUse": {**fields["start"]["toolUse"], "input": ""}}
            elif "toolUse" in delta:
                blocks[index]["toolUse"]["input"] += delta["toolUse"]["input"]
            elif "text" in delta:
                blocks.setdefault(index, {"text": ""})["text"] += delta["text"]
            elif "reasoningContent" in delta:
                block = blocks.setdefault(index, {"reasoningContent": {"reasoningText": {}}})
                block["reasoningContent"]["reasoningText"].update(delta["reasoningContent"])
            elif name == "contentBlockStop" and (tool_use := blocks[index].get("toolUse")):
                tool_use["input"] = json.loads(tool_use["input"]) if tool_use["input"].endswith("}") else {}
            else:
                response.update(fields)
        return {**response, "output": {"message": {"role": "assistant", "content": list(blocks.values())}}}

    def build_results(self, calls: list[Call]) -> History:
        blocks = [{"toolResult": {"toolUseId": call.id, "content": [{"json": {"sky": "clear"}}]}} for call in calls]
        return [{"role": "user", "content": blocks}]

    def build_question(self, text: str) -> History:
        return [{"role": "user", "content": [{"text": text}]}]

    def get_status(self, error: Any) -> int:
        return error.response["ResponseMetadata"]["HTTPStatusCode"]


class Ollama(Api):
    stop_reasons = StopReasons("stop", "length", "stop", "length", "length", "length")
    status_error = stream_error = ollama.ResponseError
    connection_errors, timeout_errors = (httpx.RemoteProtocolError,), (httpx.TimeoutException,)

    def call_model(self, history: History, stream: bool, timeout: float, retry_count: int) -> Reply:
        response = create_ollama_client(timeout).chat("m", history, tools=FUNCTIONS, think=True, stream=stream)
        chunks = list(response) if stream else [response]
        text = "".join(chunk.message.content for chunk in chunks)
        tool_calls = [call for chunk in chunks for call in chunk.message.tool_calls or []]
        calls = [Call(None, call.function.name, json.dumps(call.function.arguments)) for call in tool_calls]
        entries = [{"role": "assistant", "content": text, "tool_calls": tool_calls}]
        return Reply(text, calls, chunks[-1].done_reason, chunks[-1].prompt_eval_count, entries)

    def build_results(self, calls: list[Call]) -> History:
        return [{"role": "tool", "tool_name": call.name, "content": "sunny"} for call in calls]


APIS = [Chat(), Responses(), Messages(), Gemini(), Bedrock(), Ollama()]
