//! Applies a structural schema as the API server does: it drops nulls, fills defaults and refuses unknown fields.

use std::collections::{HashMap, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use schemars::{JsonSchema, schema_for};
use serde_json::{Map, Value};

use super::builtin::{DATA_KEY, LABEL_VALUE, OBJECT_NAME, QUALIFIED_NAME};
use crate::api::{Count, DNS_LABEL, DNS_NAME, Invalid, LABEL_KEY, Quantity, Ranges, ReplaceAfter};

pub(super) struct Schema {
    root: Value,
    patterns: HashMap<String, Pattern>,
}

struct Pattern {
    regex: Regex,
    advice: String,
}

impl Schema {
    pub fn new(root: Value) -> Self {
        let mut patterns = HashMap::new();
        compile_patterns(&root, &mut patterns);
        Self { root, patterns }
    }

    pub fn apply(&self, object: &mut Value) -> Vec<Invalid> {
        let mut walk = Walk { patterns: &self.patterns, faults: Vec::new() };
        walk.value(&self.root, object, "");
        walk.faults
    }
}

fn compile_patterns(schema: &Value, patterns: &mut HashMap<String, Pattern>) {
    if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| !patterns.contains_key(*pattern)) {
        let regex = Regex::new(pattern).expect("our own patterns are well formed");
        patterns.insert(pattern.into(), Pattern { regex, advice: advice(pattern) });
    }
    schema.as_object().into_iter().flat_map(Map::values).for_each(|inner| compile_patterns(inner, patterns));
}

fn advice(pattern: &str) -> String {
    fn is_of<T: JsonSchema>(pattern: &str) -> bool {
        schema_for!(T).get("pattern").is_some_and(|own| own == pattern)
    }
    let advice = match pattern {
        DNS_LABEL => "use lower-case letters and digits, with '-' between them",
        DNS_NAME | OBJECT_NAME => "use lower-case letters and digits, with '-' or '.' between them",
        LABEL_KEY | QUALIFIED_NAME => "write a key like zone or example.com/rack",
        LABEL_VALUE => "use letters and digits, with '-', '_' or '.' between them",
        DATA_KEY => "use letters, digits, '-', '_' and '.'",
        _ if is_of::<Quantity>(pattern) => "write a quantity like 250m, 0.5, 2 or 64Mi",
        _ if is_of::<Count>(pattern) => "write a number, or a percentage up to 100%",
        _ if is_of::<Ranges>(pattern) => "write instances like 0-2,7",
        _ if is_of::<ReplaceAfter>(pattern) => "write seconds or Never",
        _ => return format!("it must match {pattern}"),
    };
    advice.into()
}

struct Walk<'a> {
    patterns: &'a HashMap<String, Pattern>,
    faults: Vec<Invalid>,
}

impl Walk<'_> {
    fn refuse(&mut self, path: &str, cause: impl ToString) {
        self.faults.push(Invalid::new(path.trim_prefix('.'), cause));
    }

    fn value(&mut self, schema: &Value, value: &mut Value, path: &str) {
        if let Some(wanted) = unmet_type(schema, value) {
            let needs_quotes = schema["type"] == "string" && (value.is_number() || value.is_boolean());
            let advice = if needs_quotes { "; put it in quotes" } else { "" };
            return self.refuse(path, format!("expected {wanted}, found {}{advice}", describe(value)));
        }
        if let Some(known) = schema["enum"].as_array().filter(|known| !known.contains(value)) {
            let known: Vec<_> = known.iter().filter_map(Value::as_str).collect();
            return self.refuse(path, format!("{} is not one of {}", excerpt(value), known.join(", ")));
        }
        match value {
            Value::Object(fields) => self.object(schema, fields, path),
            Value::Array(items) => self.list(schema, items, path),
            Value::String(text) if schema["format"] == "byte" => {
                text.retain(|c| c != '\n' && c != '\r');
                if BASE64_STANDARD.decode(text).is_err() {
                    self.refuse(path, "not base64; plain text goes under a Secret's stringData or a ConfigMap's data");
                }
            }
            Value::String(text) => self.text(schema, text, path),
            Value::Number(number) => {
                self.bound(schema, ["minimum", "maximum"], number.as_f64().unwrap_or_default(), "", path);
            }
            Value::Bool(_) | Value::Null => {}
        }
    }

    /// Whether `amount` is within the bounds.
    fn bound(&mut self, schema: &Value, [min, max]: [&str; 2], amount: f64, unit: &str, path: &str) -> bool {
        match (schema[min].as_f64(), schema[max].as_f64()) {
            (Some(min), _) if amount < min => {
                self.refuse(path, format!("{amount}{unit} is below the minimum of {min}"))
            }
            (_, Some(max)) if amount > max => {
                self.refuse(path, format!("{amount}{unit} is above the maximum of {max}"))
            }
            _ => return true,
        }
        false
    }

    fn text(&mut self, schema: &Value, text: &str, path: &str) {
        let pattern = schema["pattern"].as_str().and_then(|pattern| self.patterns.get(pattern));
        if let Some(pattern) = pattern.filter(|pattern| !pattern.regex.is_match(text)) {
            return self.refuse(path, format!("{} is not allowed; {}", excerpt(&text.into()), pattern.advice));
        }
        self.bound(schema, ["minLength", "maxLength"], text.chars().count() as f64, " characters", path);
    }

    fn list(&mut self, schema: &Value, items: &mut [Value], path: &str) {
        if !self.bound(schema, ["minItems", "maxItems"], items.len() as f64, " items", path) {
            return;
        }
        let mut seen = HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            let path = format!("{path}[{index}]");
            self.value(&schema["items"], item, &path);
            let identity = match schema["x-kubernetes-list-map-keys"].as_array() {
                Some(keys) => keys.iter().filter_map(|key| item.get(key.as_str()?)).map(Value::to_string).collect(),
                None if schema["x-kubernetes-list-type"] == "set" => vec![item.to_string()],
                None => continue,
            };
            if !identity.is_empty() && !seen.insert(identity.clone()) {
                self.refuse(&path, format!("{} appears twice in this list", identity.join(", ")));
            }
        }
    }

    fn object(&mut self, schema: &Value, fields: &mut Map<String, Value>, path: &str) {
        let no_fields = Map::new();
        let known = schema["properties"].as_object().unwrap_or(&no_fields);
        let schema_of = |name: &str| known.get(name).or(schema.get("additionalProperties"));
        fields.retain(|name, value| !value.is_null() || schema_of(name).is_none());
        for (name, default) in known.iter().filter_map(|(name, field)| Some((name, field.get("default")?))) {
            fields.entry(name).or_insert_with(|| default.clone());
        }
        self.bound(schema, ["minProperties", "maxProperties"], fields.len() as f64, " entries", path);
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                self.refuse(&format!("{path}.{name}"), "this field is required");
            }
        }
        if let Some(choices) = schema["oneOf"].as_array() {
            let names: Vec<_> = choices.iter().filter_map(|choice| choice["required"][0].as_str()).collect();
            if names.iter().filter(|name| fields.contains_key(**name)).count() != 1 {
                self.refuse(path, format!("set exactly one of {}", names.join(", ")));
            }
        }
        for (name, value) in fields {
            let path = format!("{path}.{name}");
            self.text(&schema["propertyNames"], name, &path);
            match schema_of(name) {
                Some(field) => self.value(field, value, &path),
                None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                None => self.refuse(&path, unknown_field(name, known)),
            }
        }
    }
}

/// What the schema asks for, if `value` is not that.
fn unmet_type(schema: &Value, value: &Value) -> Option<&'static str> {
    let (fits, wanted) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "a whole number or a string")
        }
        // A quantity, which has no type so that it can be 0.5.
        _ if schema.get("pattern").is_some() => (value.is_number() || value.is_string(), "a number or a string"),
        _ => return None,
    };
    (!fits).then_some(wanted)
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean (as yes, no, on and off are)",
        Value::Number(number) if number.is_i64() => "a number",
        Value::Number(_) => "a fraction or a very large number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

fn excerpt(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(80).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

fn unknown_field(name: &str, known: &Map<String, Value>) -> String {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&name, &other.to_lowercase());
    match known.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.6 => format!("unknown field; did you mean {nearest}?"),
        _ => format!("unknown field; the fields here are {}", known.keys().cloned().collect::<Vec<_>>().join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A keyword that the API server enforces and `Walk` does not would let `validate` pass a bad manifest.
    #[test]
    fn the_specs_use_only_keywords_that_are_enforced() {
        fn check(schema: &Value) {
            const PLAIN: &str = "description default type enum pattern required minimum maximum minLength maxLength \
                minItems maxItems minProperties maxProperties x-kubernetes-validations x-kubernetes-int-or-string \
                x-kubernetes-list-type x-kubernetes-list-map-keys x-kubernetes-preserve-unknown-fields";
            for (keyword, value) in schema.as_object().unwrap() {
                match keyword.as_str() {
                    "properties" => value.as_object().unwrap().values().for_each(check),
                    "items" | "additionalProperties" => check(value),
                    "oneOf" => value.as_array().unwrap().iter().for_each(|choice| {
                        assert_eq!(*choice, json!({"required": [choice["required"][0]]}));
                    }),
                    "not" => assert_eq!(Some(value), schema_for!(Quantity).get("not")),
                    "format" => assert!(value == "int32" || value == "int64", "format {value} is not enforced"),
                    _ => assert!(PLAIN.split_whitespace().any(|known| known == keyword), "{keyword} is not enforced"),
                }
            }
        }
        for crd in crate::api::crds() {
            check(&json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
        }
    }
}
