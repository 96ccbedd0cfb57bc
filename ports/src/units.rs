//! Time and money as integers, so that floating-point rounding cannot affect a run.

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A duration, or the time since the start of a run, in milliseconds. Files write it as `90s` or `10 min`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

impl Millis {
    /// The zero duration.
    pub const ZERO: Self = Self(0);
    /// A time later than any event.
    pub const NEVER: Self = Self(u64::MAX);
    /// The maximum duration that a file may specify: one year.
    const MAX_PARSED: Duration = Duration::from_secs(366 * 24 * 3600);

    /// Creates a duration of `seconds` seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1000)
    }
}

impl From<Millis> for Duration {
    fn from(millis: Millis) -> Self {
        Self::from_millis(millis.0)
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl Add for Millis {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Saturates at zero.
impl Sub for Millis {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Millis {
    type Output = Self;
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Millis {
    type Output = Self;
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

impl Sum for Millis {
    fn sum<I: Iterator<Item = Self>>(durations: I) -> Self {
        durations.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration((*self).into()).fmt(f)
    }
}

impl Serialize for Millis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MillisVisitor)
    }
}

struct MillisVisitor;

impl Visitor<'_> for MillisVisitor {
    type Value = Millis;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration with a unit, such as 90s or 10m")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Millis, E> {
        match humantime::parse_duration(text.trim()) {
            Ok(duration) if duration <= Millis::MAX_PARSED => Ok(duration.into()),
            Ok(_) => Err(E::custom(format!("`{text}` is longer than the limit of one year"))),
            Err(error) => Err(E::custom(format!("`{text}` is not a duration such as 90s or 10m: {error}"))),
        }
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Millis, E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Millis, E> {
        Err(E::custom(format!("the duration `{number}` needs a unit, as in {number}s or {number}m")))
    }
}

impl JsonSchema for Millis {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^\\s*[0-9].*[a-z]\\s*$", "examples": ["90s", "10m"]})
    }
}

/// Millionths of a currency unit. Files write it in whole units, as in `0.25`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Money(pub u64);

impl TryFrom<f64> for Money {
    type Error = String;

    fn try_from(units: f64) -> Result<Self, String> {
        if (0.0..=1e9).contains(&units) {
            Ok(Self((units * 1e6).round() as u64))
        } else {
            Err(format!("`{units}` is not an amount between 0 and a billion"))
        }
    }
}

impl From<Money> for f64 {
    fn from(money: Money) -> Self {
        money.0 as f64 / 1e6
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}
