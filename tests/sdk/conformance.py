"""The official Python SDKs against `stormlab serve mock.yaml`, with strict validation of every reply."""

import datetime
import decimal
import enum
import ipaddress
import json
import unittest
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal

import ollama
import openai
import websockets
from clients import ANTHROPIC, APIS, BEDROCK, GEMINI, OPENAI, SCHEMA, TOOLS, Api, Bedrock, Ollama, Responses
from pydantic import AnyUrl, BaseModel, Field


def build_user_messages(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def run_in_every_mode(test: Callable[..., None]) -> Callable[..., None]:
    def run(self: unittest.TestCase) -> None:
        for api in APIS:
            for stream in False, True:
                with self.subTest(api=type(api).__name__, stream=stream):
                    test(self, api, stream)

    return run


class Conversations(unittest.TestCase):
    @run_in_every_mode
    def test_a_tool_loop_ends_in_an_answer(self, api: Api, stream: bool) -> None:
        for question, turns in ("Weather?", [TOOLS[:1], TOOLS[1:]]), ("<batch>", [TOOLS]):
            history, previous_tokens = api.build_question(question), 0
            for names in [*turns, []]:
                reply = api.send_request(history, stream)
                self.assertEqual([call.name for call in reply.calls], names)
                self.assertTrue(all(json.loads(call.arguments)["city"] for call in reply.calls))
                self.assertGreater(reply.input_tokens, previous_tokens)
                history += reply.entries + api.build_results(reply.calls)
                previous_tokens = reply.input_tokens
            self.assertIn(len(reply.text.split()), range(15, 26))

    @run_in_every_mode
    def test_unpaired_calls_are_rejected_except_by_ollama(self, api: Api, stream: bool) -> None:
        question = api.build_question("Weather?")
        reply = api.send_request(question, stream)
        for history in question + reply.entries + question, question + api.build_results(reply.calls):
            if isinstance(api, Ollama):
                self.assertTrue(api.send_request(history, stream).calls)
                continue
            with self.assertRaisesRegex(api.status_error, "call") as raised:
                api.send_request(history, stream)
            self.assertEqual(api.get_status(raised.exception), 400)


class StoredState(unittest.TestCase):
    request = {"model": "m", "tools": [{"type": "function", "name": "get_time", "parameters": SCHEMA}]}

    def test_stored_responses_can_be_referenced(self) -> None:
        first = OPENAI.responses.create(input="Time?", **self.request)
        results = Responses().build_results(Responses.list_calls(first))
        by_id = OPENAI.responses.create(previous_response_id=first.id, input=results, **self.request)
        reference = {"type": "item_reference", "id": first.output[0].id}
        by_item = OPENAI.responses.create(input=[*build_user_messages("Time?"), reference, *results], **self.request)
        self.assertTrue(by_id.output_text)
        self.assertEqual(by_id.output_text, by_item.output_text)
        with self.assertRaises(openai.BadRequestError):
            OPENAI.responses.create(previous_response_id=first.id, input="Well?", **self.request)

    def test_stored_response_can_be_retrieved_compacted_and_deleted(self) -> None:
        response = OPENAI.responses.create(model="m", input="Keep this")
        self.assertEqual(OPENAI.responses.retrieve(response.id), response)
        [item] = OPENAI.responses.input_items.list(response.id)
        self.assertEqual(item.content[0].text, "Keep this")
        compacted = OPENAI.responses.compact(model="m", previous_response_id=response.id)
        self.assertEqual([item.type for item in compacted.output], ["compaction"])
        OPENAI.responses.delete(response.id)
        with self.assertRaises(openai.NotFoundError):
            OPENAI.responses.retrieve(response.id)

    def test_conversation_collects_items_and_replies(self) -> None:
        conversation = OPENAI.conversations.create(items=build_user_messages("First"), metadata={"user": "ann"})
        items = OPENAI.conversations.items
        items.create(conversation.id, items=build_user_messages("Second"))
        answer = OPENAI.responses.create(model="m", input="Third", conversation=conversation.id).output_text
        listed = list(items.list(conversation.id, order="asc", limit=3))
        self.assertEqual([item.content[0].text for item in listed], ["First", "Second", "Third", answer])
        items.delete(listed[-1].id, conversation_id=conversation.id)
        self.assertEqual(items.list(conversation.id).data[0], listed[-2])
        self.assertEqual(OPENAI.conversations.retrieve(conversation.id).metadata, {"user": "ann"})
        self.assertTrue(OPENAI.conversations.delete(conversation.id).deleted)

    def test_background_response_is_polled_or_cancelled(self) -> None:
        polled, cancelled = (OPENAI.responses.create(model="m", input=text, background=True) for text in "ab")
        states = [polled, OPENAI.responses.retrieve(polled.id), OPENAI.responses.retrieve(polled.id)]
        expected = [("queued", False), ("in_progress", False), ("completed", True)]
        self.assertEqual([(state.status, bool(state.output_text)) for state in states], expected)
        OPENAI.responses.cancel(cancelled.id)
        self.assertEqual(OPENAI.responses.retrieve(cancelled.id).status, "cancelled")

    def test_websocket_carries_a_tool_loop_and_errors(self) -> None:
        with OPENAI.responses.connect() as connection:

            def send_request(**fields: object) -> Any:
                connection.response.create(store=False, **self.request, **fields)
                return next(event for event in connection if event.type in ("response.completed", "error"))

            first = send_request(input="Time?").response
            results = Responses().build_results(Responses.list_calls(first))
            self.assertTrue(send_request(input=results, previous_response_id=first.id).response.output_text)
            self.assertEqual(send_request(input="<rate-limit>").status, 429)
            with self.assertRaises(websockets.ConnectionClosedError):
                send_request(input="<end-early>")


class Faults(unittest.TestCase):
    @run_in_every_mode
    def test_each_error_fault_has_its_http_status(self, api: Api, stream: bool) -> None:
        for fault, status in [
            ("bad-request", 400),
            ("context-overflow", 400),
            ("rate-limit", 429),
            ("long-rate-limit", 429),
            ("insufficient-quota", 429),
            ("server-error", 500),
            ("overloaded", api.overload_status),
        ]:
            with self.assertRaises(api.status_error) as raised:
                api.send_request(api.build_question(f"<{fault}>"), stream)
            self.assertEqual(api.get_status(raised.exception), status)

    def test_insufficient_quota_has_its_code_and_no_retry_delay(self) -> None:
        with self.assertRaises(openai.RateLimitError) as raised:
            OPENAI.with_options(max_retries=0).responses.create(model="m", input="<insufficient-quota>")
        self.assertEqual(raised.exception.code, "insufficient_quota")
        self.assertNotIn("retry-after", raised.exception.response.headers)

    def test_bedrock_errors_have_their_modelled_types(self) -> None:
        errors = BEDROCK.exceptions
        for fault, error in [
            ("bad-request", errors.ValidationException),
            ("rate-limit", errors.ThrottlingException),
            ("server-error", errors.InternalServerException),
            ("overloaded", errors.ServiceUnavailableException),
        ]:
            with self.assertRaises(error):
                Bedrock().send_request(Bedrock().build_question(f"<{fault}>"), False)

    @run_in_every_mode
    def test_broken_connections(self, api: Api, stream: bool) -> None:
        for fault in "reset", "end-early":
            with self.assertRaises(api.connection_errors):
                api.send_request(api.build_question(f"<{fault}>"), stream)

    @run_in_every_mode
    def test_stalls_last_until_the_client_times_out(self, api: Api, stream: bool) -> None:
        for fault in "stall", "stall-mid-stream", "trickle":
            with self.assertRaises(api.timeout_errors):
                api.send_request(api.build_question(f"<{fault}>"), stream, timeout=0.1)

    @run_in_every_mode
    def test_error_in_a_stream_is_raised(self, api: Api, stream: bool) -> None:
        with self.assertRaisesRegex(api.stream_error, "The model is overloaded"):
            api.send_request(api.build_question("<stream-error>"), stream)

    def test_stream_that_ends_silently_raises_nothing(self) -> None:
        for api in APIS:
            reply = api.send_request(api.build_question("<end-silently>"), True)
            self.assertEqual((reply.text, reply.stop), ("Half", None), api)

    @run_in_every_mode
    def test_retries_recover_from_consecutive_failures(self, api: Api, stream: bool) -> None:
        question = api.build_question("<burst>")
        if not isinstance(api, Ollama):
            self.assertTrue(api.send_request(question, stream, retry_count=2).calls)
        for _ in range(2):
            with self.assertRaises(api.status_error):
                api.send_request(question, stream)
        self.assertTrue(api.send_request(question, stream).calls)

    def test_paused_turn_can_be_continued(self) -> None:
        request = {"model": "m", "max_tokens": 99, "tools": [{"type": "web_search_20250305", "name": "web_search"}]}
        history = build_user_messages("<pause-turn>")
        paused = ANTHROPIC.messages.create(**request, messages=history)
        continuation = [*history, {"role": "assistant", "content": paused.content}]
        finished = ANTHROPIC.messages.create(**request, messages=continuation)
        self.assertEqual([paused.stop_reason, finished.stop_reason], ["pause_turn", "end_turn"])

    def test_fault_applies_to_one_model(self) -> None:
        with self.assertRaises(openai.InternalServerError):
            OPENAI.chat.completions.create(model="broken-1", messages=build_user_messages("Go"))

    @run_in_every_mode
    def test_corrupted_replies(self, api: Api, stream: bool) -> None:
        for fault, stop, has_text in [
            ("truncate", api.stop_reasons.length, True),
            ("truncate-empty", api.stop_reasons.length, False),
            ("empty-reply", api.stop_reasons.end, False),
            ("refusal", api.stop_reasons.refusal, True),
            ("content-filter", api.stop_reasons.content_filter, True),
            ("context-window-exceeded", api.stop_reasons.context_window, True),
            ("malformed-output", api.stop_reasons.malformed_output, True),
        ]:
            reply = api.send_request(api.build_question(f"<{fault}>"), stream)
            self.assertEqual((reply.stop, bool(reply.text), reply.calls), (stop, has_text, []), fault)
        self.assertNotIn(api.send_request(api.build_question("<unknown-tool>"), stream).calls[0].name, TOOLS)
        reply = api.send_request(api.build_question("<malformed-arguments>"), stream)
        self.assertNotIn("city", reply.calls[0].arguments)
        reply = api.send_request(api.build_question("<truncate-call>"), stream)
        self.assertEqual(reply.stop, api.stop_reasons.length)
        self.assertFalse(any(call.arguments.endswith('"}') for call in reply.calls))


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=1, le=9, multiple_of=3)


class Dog(BaseModel):
    kind: Literal["dog"]


class Node(BaseModel):
    label: str
    children: list["Node"]
    parent: "Node | None"


class BasicFields(BaseModel):
    tree: Node
    level: Level
    note: str | None


class AllFieldTypes(BasicFields):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    share: float = Field(gt=0, lt=0.01)
    price: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", min_length=8)
    essay: str = Field(min_length=300)
    pair: tuple[int, str]
    tags: set[Level] = Field(min_length=2)
    scores: dict[Level, float] = Field(min_length=1)
    when: datetime.datetime
    day: datetime.date
    hour: datetime.time
    span: datetime.timedelta
    key: uuid.UUID
    link: AnyUrl
    host: ipaddress.IPv4Address


class AuxiliaryEndpoints(unittest.TestCase):
    def test_structured_replies_satisfy_pydantic(self) -> None:
        format = {"type": "json_schema", "name": "n", "schema": AllFieldTypes.model_json_schema()}
        response = OPENAI.responses.create(model="m", input="Go", text={"format": format})
        AllFieldTypes.model_validate_json(response.output_text)
        request = {"model": "m", "messages": build_user_messages("Go")}
        gemini_config = {
            "response_mime_type": "application/json",
            "response_json_schema": BasicFields.model_json_schema(),
        }
        for parsed in [
            OPENAI.chat.completions.parse(**request, response_format=BasicFields).choices[0].message.parsed,
            OPENAI.responses.parse(model="m", input="Go", text_format=BasicFields).output_parsed,
            ANTHROPIC.messages.parse(**request, max_tokens=99, output_format=BasicFields).parsed_output,
            BasicFields.model_validate(
                GEMINI.models.generate_content(model="m", contents="Go", config=gemini_config).parsed
            ),
            BasicFields.model_validate_json(
                ollama.chat(**request, format=BasicFields.model_json_schema()).message.content
            ),
        ]:
            self.assertIsInstance(parsed, BasicFields)

    def test_stop_sequence_ends_a_scripted_reply(self) -> None:
        request = {"model": "m", "max_tokens": 99, "messages": build_user_messages("<two-clauses>")}
        with ANTHROPIC.messages.stream(**request, stop_sequences=[";"]) as stream:
            for message in stream.get_final_message(), ANTHROPIC.messages.create(**request, stop_sequences=[";"]):
                actual = message.content[0].text, message.stop_reason, message.stop_sequence
                self.assertEqual(actual, ("First", "stop_sequence", ";"))

    def test_each_requested_choice_is_returned(self) -> None:
        request = {"model": "m", "messages": build_user_messages("Go"), "n": 3}
        with OPENAI.chat.completions.stream(**request) as stream:
            for completion in stream.get_final_completion(), OPENAI.chat.completions.create(**request):
                self.assertEqual([bool(choice.message.content) for choice in completion.choices], [True] * 3)

    def test_models_can_be_listed_and_retrieved(self) -> None:
        for client in OPENAI, ANTHROPIC:
            self.assertTrue(list(client.models.list()))
            self.assertEqual(client.models.retrieve("any-name").id, "any-name")
        self.assertTrue(list(GEMINI.models.list()) and ollama.list().models)
        self.assertEqual(GEMINI.models.get(model="any-name").name, "models/any-name")
        self.assertIn("tools", ollama.show("any-name").capabilities)

    def test_token_counts_agree_with_usage(self) -> None:
        request = {"model": "m", "messages": build_user_messages("Count these words")}
        token_count = ANTHROPIC.messages.create(**request, max_tokens=9).usage.input_tokens
        self.assertEqual(ANTHROPIC.messages.count_tokens(**request).input_tokens, token_count)
        self.assertEqual(
            OPENAI.responses.input_tokens.count(model="m", input="Count these words").input_tokens, token_count
        )
        self.assertEqual(GEMINI.models.count_tokens(model="m", contents="Count these words").total_tokens, token_count)
        count_input = {"converse": {"messages": Bedrock().build_question("Count these words")}}
        self.assertEqual(BEDROCK.count_tokens(modelId="m", input=count_input)["inputTokens"], token_count)
        count_input = {"invokeModel": {"body": json.dumps({"messages": request["messages"]})}}
        self.assertEqual(BEDROCK.count_tokens(modelId="m", input=count_input)["inputTokens"], token_count)

    def test_embeddings_agree_in_both_encodings(self) -> None:
        floats = OPENAI.embeddings.create(model="e", input=["a b", "c"], encoding_format="float")
        # The SDK asks for base64 by default, and its strict mode rejects that from any server.
        base64_response = openai.OpenAI().embeddings.create(model="e", input="a b")
        for left, right in zip(floats.data[0].embedding, base64_response.data[0].embedding, strict=True):
            self.assertAlmostEqual(left, right, places=6)

    def test_gemini_and_ollama_embeddings_agree(self) -> None:
        [embedding] = GEMINI.models.embed_content(model="e", contents="a b").embeddings
        self.assertEqual([embedding.values], ollama.embed("e", "a b").embeddings)

    def test_moderation_flags_nothing(self) -> None:
        results = OPENAI.moderations.create(input=["a", "b"]).results
        self.assertEqual([result.flagged for result in results], [False, False])

    def test_unsupported_endpoint_is_named_in_the_error(self) -> None:
        with self.assertRaisesRegex(openai.NotFoundError, "does not serve POST /v1/images/generations"):
            OPENAI.images.generate(prompt="a cat")


if __name__ == "__main__":
    unittest.main()
