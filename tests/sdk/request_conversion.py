"""The memoised request conversion gives the SDK's own results, and converts a repeated message only once."""

import asyncio
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "process/probes/python"))

from openai import NOT_GIVEN
from openai._utils import _transform
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Parameters
from stormlab._sdk_cache import memoize_request_conversion

CALL = {"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Hello"}], "name": NOT_GIVEN},
    {"role": "assistant", "tool_calls": (CALL,)},
    {"role": "tool", "tool_call_id": "a", "content": "1"},
    {"role": "tool", "tool_call_id": "a", "content": "2"},
    ChatCompletionMessage(role="assistant", content="Done"),
]


def convert_both_ways(messages):
    body = {"model": "any", "messages": messages}
    return [_transform.transform(body, Parameters), asyncio.run(_transform.async_transform(body, Parameters))]


expected = convert_both_ways(MESSAGES)
memoize_request_conversion()
for _ in range(3):
    results = convert_both_ways(MESSAGES)
    assert results == expected, results
    results[0]["messages"][1]["tool_calls"].clear()

converted_values, convert_fields = [], _transform._transform_typeddict
_transform._transform_typeddict = lambda data, kind: converted_values.append(data) or convert_fields(data, kind)
convert_both_ways(MESSAGES[1:4])
assert len(converted_values) == 1, converted_values
