//! Seeded properties of the decoders and encoders.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use stormlab_mock_model::wire::ConnectionAction;
use stormlab_ports::StopReason;

use super::*;

const TEXT_PATTERN: &str = "x[a-c \"\\\\\né😀]{1,40}";

fn reply_strategy() -> impl Strategy<Value = Reply> {
    let call = ("[a-c]", TEXT_PATTERN).prop_map(|(id, argument)| ToolCall {
        arguments: json!({"at": argument}).to_string().into(),
        ..build_tool_call(&id)
    });
    let stop = select(vec![StopReason::End, StopReason::Length, StopReason::Refusal]);
    (prop::option::of(TEXT_PATTERN), prop::collection::vec(call, 0..3), stop).prop_map(
        |(text, calls, stop)| Reply {
            text: text.unwrap_or_default().into(),
            calls,
            stop,
            ..Reply::default()
        },
    )
}

/// Histories that every provider accepts.
fn history_strategy() -> impl Strategy<Value = Vec<Message>> {
    let turn = (TEXT_PATTERN, reply_strategy()).prop_map(|(question, reply)| {
        let text = if reply.calls.is_empty() { "done".into() } else { reply.text };
        (question, Reply { text, ..reply })
    });
    prop::collection::vec(turn, 1..4).prop_map(|turns| {
        let mut history = Vec::new();
        for (question, mut reply) in turns {
            for (index, call) in reply.calls.iter_mut().enumerate() {
                call.id = format!("{}-{index}", history.len()).into();
            }
            history.extend([build_user_message(&question), Message::from(&reply)]);
            history.extend(reply.calls.iter().map(|call| build_result_message(&call.id)));
        }
        history
    })
}

/// Replaces the value that `path` leads to.
fn replace_at_path(value: &mut Value, path: &[Index], replacement: Value) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match path.split_first() {
        Some((step, remaining_path)) if !children.is_empty() => {
            replace_at_path(children.swap_remove(step.index(children.len())), remaining_path, replacement)
        }
        _ => *value = replacement,
    }
}

/// Returns the body bytes that each of `events` produces.
fn encode_events(api: Api, is_streaming: bool, events: &[ResponseEvent]) -> Vec<Vec<u8>> {
    let provider = &mut Provider::default();
    let (_, mut responder) =
        receive_call(provider, api, &api.build_body_with(json!({"stream": is_streaming})));
    let outputs = events.iter().enumerate().map(|(index, event)| {
        let output = provider.respond(&mut responder, event);
        assert_eq!(output.head.is_some(), index == 0);
        assert_eq!(
            output.connection_action,
            if index + 1 == events.len() { ConnectionAction::End } else { ConnectionAction::Wait }
        );
        output.body.to_vec()
    });
    outputs.collect()
}

/// Returns the JSON of each event in `stream`, which must end at the end of an event.
fn parse_events(api: Api, mut stream: &[u8]) -> Vec<Value> {
    if api != Api::Bedrock {
        let lines = str::from_utf8(stream).unwrap().lines().filter(|line| !line.trim().is_empty());
        let events = lines
            .filter_map(|line| if api == Api::Ollama { Some(line) } else { line.strip_prefix("data: ") });
        return events.filter(|data| *data != "[DONE]").map(|data| parse_json(data.as_bytes())).collect();
    }
    let read_u32 = |bytes: &[u8]| u32::from_be_bytes(*bytes.first_chunk().unwrap());
    let mut events = Vec::new();
    while !stream.is_empty() {
        let frame = stream.split_off(..read_u32(stream) as usize).unwrap();
        let (content, checksum) = frame.split_at(frame.len() - 4);
        assert_eq!([&frame[..8], content].map(crc32fast::hash), [&frame[8..], checksum].map(read_u32));
        events.push(parse_json(&content[12 + read_u32(&frame[4..]) as usize..]));
    }
    events
}

/// Returns the text and tool arguments that `stream` has delivered.
fn collect_deltas(api: Api, stream: &[u8]) -> String {
    let pointers = "/choices/0/delta/content /choices/0/delta/refusal /choices/0/delta/tool_calls/0/function/arguments \
                    /delta /delta/text /delta/partial_json /delta/toolUse/input /message/content \
                    /candidates/0/content/parts/0/text";
    let mut deltas = String::new();
    for event in parse_events(api, stream) {
        deltas.extend(pointers.split(' ').filter_map(|pointer| event.pointer(pointer)?.as_str()));
        let lists = ["/candidates/0/content/parts", "/message/tool_calls"]
            .map(|pointer| event.pointer(pointer)?.as_array());
        let calls = lists.into_iter().flatten().flatten();
        let arguments = calls
            .filter_map(|call| call.pointer("/functionCall/args").or(call.pointer("/function/arguments")));
        deltas.extend(arguments.map(Value::to_string));
    }
    deltas
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn history_round_trips_through_each_api(api in select(&ALL_APIS), history in history_strategy()) {
        prop_assert_eq!(decode_request(api, &api.build_body(&history)).messages, history);
    }

    #[test]
    fn corrupted_request_is_accepted_or_gets_a_client_error(
        api in select(&ALL_APIS),
        history in history_strategy(),
        path in prop::collection::vec(any::<Index>(), 1..6),
        replacement in select(vec![json!(null), json!(-1), json!(""), json!([]), json!({}), json!([[]]), json!(true)]),
        truncation_index in prop::option::weighted(0.2, any::<Index>()),
    ) {
        let mut body = api.build_body(&history);
        let url = api.build_path(&body);
        replace_at_path(&mut body, &path, replacement);
        let mut bytes = body.to_string().into_bytes();
        bytes.truncate(truncation_index.map_or(usize::MAX, |truncation_index| truncation_index.index(bytes.len())));
        match post(&mut Provider::default(), &url, bytes) {
            Received::Call { .. } => prop_assert!(truncation_index.is_none()),
            // A request with no messages loads the model.
            Received::Ready(response) if api == Api::Ollama && response.status() == 200 => {
                prop_assert!(truncation_index.is_none());
            }
            Received::Ready(response) | Received::Rejected { response, .. } | Received::Unsupported { response, .. } => {
                prop_assert!(response.status().is_client_error());
                prop_assert!(parse_json(response.body()).pointer(api.get_error_pointer()).is_some_and(Value::is_string));
            }
        }
    }

    #[test]
    fn reply_is_complete_only_after_finish(
        api in select(&ALL_APIS),
        reply in reply_strategy(),
        chunk_count in 0..40_usize,
    ) {
        let events = [vec![ResponseEvent::Start(reply.clone())], vec![ResponseEvent::Chunk; chunk_count], vec![ResponseEvent::Finish]].concat();
        let complete_events = [ResponseEvent::Complete(reply.clone())];
        let json_body = encode_events(api, false, &events).concat();
        prop_assert_eq!(parse_json(&json_body), parse_json(&encode_events(api, false, &complete_events)[0]));

        let chunks = encode_events(api, true, &events);
        let omits_calls = reply.stop.is_incomplete() && matches!(api, Api::Gemini | Api::Ollama);
        let arguments = reply.calls.iter().filter(|_| !omits_calls).map(|call| &*call.arguments);
        let items: Vec<&str> = [&*reply.text].into_iter().chain(arguments).collect();
        prop_assert_eq!(chunks.iter().map(|chunk| collect_deltas(api, chunk)).collect::<String>(), items.concat());
        prop_assert_eq!(collect_deltas(api, &encode_events(api, true, &complete_events)[0]), items.concat());
        if let Some(first_item) = items.iter().find(|item| !item.is_empty()) {
            prop_assert!(collect_deltas(api, &chunks[..=chunk_count].concat()).len() < first_item.len());
        }
    }
}
