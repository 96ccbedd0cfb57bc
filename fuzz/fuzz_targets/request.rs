//! Any bytes, at any endpoint, get a response that is well-formed JSON or a well-formed stream.

#![no_main]

use stormlab_mock_model::ResponseEvent;
use stormlab_mock_model::wire::{Provider, Received};
use stormlab_ports::{Message, Reply};

const PATHS: [&str; 16] = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/responses/compact",
    "/v1/conversations",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/v1/moderations",
    "/v1/models/gemini-3-pro:generateContent",
    "/v1/models/gemini-2.5-pro:streamGenerateContent?alt=sse",
    "/v1/models/embedding:batchEmbedContents",
    "/model/claude-opus-5/converse",
    "/model/claude-opus-5/converse-stream",
    "/api/chat",
    "/api/generate",
    "/api/embed",
];

/// Returns the JSON documents in a response `body`, in any of the framings.
fn split_documents(mut body: &[u8]) -> Vec<&[u8]> {
    if body.first() != Some(&0) {
        let lines = body.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "));
        return if body.starts_with(b"{") { vec![body] } else { lines.filter(|data| *data != b"[DONE]").collect() };
    }
    let read_length = |bytes: &[u8]| u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize;
    let mut payloads = Vec::new();
    while !body.is_empty() {
        let frame = body.split_off(..read_length(body)).unwrap();
        payloads.push(&frame[12 + read_length(&frame[4..])..frame.len() - 4]);
    }
    payloads
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let mut provider = Provider::default();
    for path in PATHS {
        let response_body = match provider.receive(&http::Request::post(path).body(body).unwrap()) {
            Received::Call { request, mut responder } => {
                // Echoing the history puts the fuzzer's text through the encoders as well.
                let reply =
                    match request.messages.into_iter().find(|message| matches!(message, Message::Assistant { .. })) {
                        Some(Message::Assistant { text, calls }) => Reply { text, calls, ..Reply::default() },
                        _ => Reply::default(),
                    };
                let response_events = [ResponseEvent::Start(reply), ResponseEvent::Chunk, ResponseEvent::Finish];
                response_events.map(|event| provider.respond(&mut responder, &event).body).concat()
            }
            Received::Ready(response)
            | Received::Rejected { response, .. }
            | Received::Unsupported { response, .. } => response.body().to_vec(),
        };
        for document in split_documents(&response_body) {
            // An Ollama stream is a sequence of values.
            for value in serde_json::Deserializer::from_slice(document).into_iter::<&serde_json::value::RawValue>() {
                value.unwrap();
            }
        }
    }
});
