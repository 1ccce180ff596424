use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A Kubernetes quantity, held exactly in thousandths. Finer amounts round up, as they do in a Pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write it like 250m, 0.5, 2 or 64Mi")]
    Malformed(String),
    #[error("{0:?} is too large; the limit is 16Pi")]
    TooLarge(String),
}

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const MAX_MILLIS: u64 = (16 << 50) * 1000;

impl Quantity {
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_units(units: u64) -> Self {
        Self(units.saturating_mul(1000))
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    /// Whole units, rounded up.
    pub fn units(self) -> u64 {
        self.0.div_ceil(1000)
    }
}

/// The factor and the power of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    if let Some(position) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1 << (10 * (position + 1)), 0));
    }
    if let Some(position) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1, 3 * (position as i32 - 3)));
    }
    Some((1, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()))
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let malformed = || QuantityError::Malformed(text.into());
        let unsigned = text.trim_prefix('+');
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() || fraction.contains('.') {
            return Err(malformed());
        }
        let (factor, power) = scale(suffix).ok_or_else(malformed)?;
        // Moves the point to the thousandths. Digit by digit, any number of them stays exact.
        let digits = [whole, fraction].concat().into_bytes();
        let digit =
            |at: i64| usize::try_from(at).ok().and_then(|at| digits.get(at)).map_or(0, |c| u128::from(c - b'0'));
        let point = whole.len() as i64 + i64::from(power) + 3;
        let above = (0..point).try_fold(0u128, |sum, at| sum.checked_mul(10)?.checked_add(digit(at)));
        let below = (point..digits.len() as i64).rev().fold(0, |carry, at| (digit(at) * factor + carry).div_ceil(10));
        let millis = above.and_then(|above| above.checked_mul(factor)?.checked_add(below));
        match millis.and_then(|millis| u64::try_from(millis).ok()) {
            Some(millis) if millis <= MAX_MILLIS => Ok(Self(millis)),
            _ => Err(QuantityError::TooLarge(text.into())),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.0.is_multiple_of(1000) {
            return write!(f, "{}m", self.0);
        }
        let units = self.0 / 1000;
        match units.trailing_zeros() / 10 {
            steps @ 1..=5 => write!(f, "{}{}", units >> (10 * steps), BINARY_SUFFIXES[steps as usize - 1]),
            _ => write!(f, "{units}"),
        }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(TextOrNumber("a quantity such as 250m or 64Mi"))?
            .parse()
            .map_err(de::Error::custom)
    }
}

/// Reads a scalar that people write with or without quotes, as its text.
pub(super) struct TextOrNumber(pub &'static str);

impl de::Visitor<'_> for TextOrNumber {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    // An int-or-string field would refuse `cpu: 0.5`, which Pods accept. So the field has no type, and the other
    // keywords leave only numbers and well-formed strings.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$",
            "maxLength": 32,
            "minimum": 0,
            "maxItems": 0,
            "maxProperties": 0,
            "not": {"enum": [true, false, {}, []]},
        })
    }
}
