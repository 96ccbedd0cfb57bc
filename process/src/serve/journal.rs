//! The latest requests, for tests to read back. Headers are left out, since they may hold a real API key.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

const MAX_REQUESTS: usize = 1000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Default, Serialize)]
pub(super) struct Journal {
    /// Oldest first. The newest is kept whatever its size.
    requests: VecDeque<Entry>,
    /// How many earlier requests were evicted.
    #[serde(rename = "dropped")]
    evicted_count: u64,
    #[serde(skip)]
    total_bytes: usize,
}

#[derive(Serialize)]
struct Entry {
    method: String,
    path: String,
    #[serde(serialize_with = "serialize_body")]
    body: Bytes,
}

impl Entry {
    fn count_bytes(&self) -> usize {
        self.method.len() + self.path.len() + self.body.len()
    }
}

impl Journal {
    pub fn record(&mut self, request: &http::Request<Bytes>) {
        let (method, path) = (request.method().as_str().into(), request.uri().path().into());
        let entry = Entry { method, path, body: request.body().clone() };
        self.total_bytes += entry.count_bytes();
        while (self.requests.len() == MAX_REQUESTS || self.total_bytes > MAX_BYTES)
            && let Some(oldest) = self.requests.pop_front()
        {
            self.total_bytes -= oldest.count_bytes();
            self.evicted_count += 1;
        }
        self.requests.push_back(entry);
    }
}

fn serialize_body<S: Serializer>(body: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match serde_json::from_slice::<&RawValue>(body) {
        Ok(json) => json.serialize(serializer),
        Err(_) => String::from_utf8_lossy(body).serialize(serializer),
    }
}
