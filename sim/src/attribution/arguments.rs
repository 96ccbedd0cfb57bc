//! Compares tool arguments as the model sent them with the arguments that the target (the application under test)
//! reports.

use std::path::{Component, Path};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde_json::Value;
use stormlab_mock_model::StableHash;
use stormlab_ports::Millis;

/// No Unix time since 2001 is lower, in seconds.
const MIN_UNIX_SECONDS: f64 = 1e9;

/// A hash that is equal for calls with the same tool and the same argument text.
pub(crate) fn hash_signature(tool: &str, arguments: &str) -> StableHash {
    StableHash::default().with_text(tool).with_text(arguments)
}

/// Whether two JSON texts could be the arguments of one call. Objects are compared on the keys that both have.
pub(crate) fn arguments_match(left: &str, right: &str) -> bool {
    if left == right {
        return true;
    }
    match (serde_json::from_str(left), serde_json::from_str(right)) {
        (Ok(left), Ok(right)) => values_agree(&left, &right),
        _ => false,
    }
}

/// Frameworks coerce arguments on the way to a tool, so `1`, `1.0` and `"1"` agree, as do two forms of one time or path.
pub(crate) fn values_agree(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => {
            left.iter().all(|(key, value)| right.get(key).is_none_or(|other| values_agree(value, other)))
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| values_agree(left, right))
        }
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::String(text), other) | (other, Value::String(text)) if !other.is_string() => {
            serde_json::from_str(text).is_ok_and(|parsed| values_agree(&parsed, other))
        }
        (Value::String(left), Value::String(right)) => {
            normalize_path(left).eq(normalize_path(right))
                || parse_time(left).is_some_and(|time| parse_time(right) == Some(time))
        }
        _ => left == right,
    }
}

/// Whether the JSON text `later` equals `earlier`, apart from clock readings that have advanced by `elapsed`.
pub(crate) fn differ_only_in_clock_readings(earlier: &str, later: &str, elapsed: Millis) -> bool {
    match (serde_json::from_str(earlier), serde_json::from_str(later)) {
        (Ok(earlier), Ok(later)) => is_equal_or_advanced(&earlier, &later, elapsed.0 as f64 / 1000.0),
        _ => false,
    }
}

/// A whole number of seconds is not taken for a clock reading, because consecutive ids look the same.
fn is_equal_or_advanced(earlier: &Value, later: &Value, elapsed_seconds: f64) -> bool {
    match (earlier, later) {
        _ if earlier == later => true,
        (Value::Object(earlier), Value::Object(later)) => {
            earlier.len() == later.len()
                && earlier.iter().all(|(key, value)| {
                    later.get(key).is_some_and(|other| is_equal_or_advanced(value, other, elapsed_seconds))
                })
        }
        (Value::String(earlier), Value::String(later)) => {
            parse_time(earlier).zip(parse_time(later)).is_some_and(|(start, end)| {
                (end.duration_since(start).as_secs_f64() - elapsed_seconds).abs() < 1.0
            })
        }
        (Value::Number(_), Value::Number(_)) => {
            let units_per_second = if earlier.is_f64() || later.is_f64() { 1.0 } else { 1000.0 };
            let [start, end] =
                [earlier, later].map(|value| value.as_f64().unwrap_or_default() / units_per_second);
            start > MIN_UNIX_SECONDS && (end - start - elapsed_seconds).abs() < 0.0005
        }
        _ => false,
    }
}

/// The components of `text` as a path, without `.`, repeated separators or a trailing one.
fn normalize_path(text: &str) -> impl Iterator<Item = Component<'_>> {
    Path::new(text).components().filter(|component| *component != Component::CurDir)
}

/// The time in UTC that an ISO 8601 date or time denotes. With no offset, it is taken to be in UTC.
pub(crate) fn parse_time(text: &str) -> Option<DateTime> {
    text.parse().map(|timestamp| Offset::UTC.to_datetime(timestamp)).or_else(|_| text.parse()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn two_forms_of_one_time_or_path_agree() {
        for (left, right, expected) in [
            ("2025-01-02T12:00:00Z", "2025-01-02T12:00:00+00:00", true),
            ("2025-01-02T14:00:00+02:00", "2025-01-02T12:00:00.000Z", true),
            ("2025-01-02", "2025-01-02T00:00:00.000Z", true),
            ("./orders//1/", "orders/1", true),
            ("2025-01-02T12:00:00+02:00", "2025-01-02T12:00:00Z", false),
            ("2025-01-02", "2025-01-03", false),
            ("/orders", "orders", false),
            ("first", "second", false),
        ] {
            assert_eq!(values_agree(&json!(left), &json!(right)), expected, "{left} and {right}");
        }
    }

    #[test]
    fn clock_readings_advance_with_the_elapsed_time() {
        for (earlier, later, expected) in [
            (json!("2026-01-01T00:00:01Z"), json!("2026-01-01T00:00:02.000Z"), true),
            (json!("2026-01-01 00:00:01"), json!("2026-01-01 00:00:02"), true),
            (json!(1_767_225_601.5), json!(1_767_225_602.5), true),
            (json!(1_767_225_601_500_u64), json!(1_767_225_602_500_u64), true),
            (json!("2026-01-01"), json!("2026-01-02"), false),
            (json!(2_025_550_101), json!(2_025_550_102), false),
            (json!(1.5), json!(2.5), false),
            (json!("first"), json!("second"), false),
        ] {
            let [earlier, later] = [earlier, later].map(|value| json!({"id": 1, "at": value}).to_string());
            assert_eq!(differ_only_in_clock_readings(&earlier, &later, Millis(1000)), expected, "{later}");
        }
    }
}
