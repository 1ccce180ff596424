//! Data that remembers its lines.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter, budget::BudgetBreach};

use super::{Fault, Source};
use crate::api::Invalid;

/// In one file, with its aliases expanded.
const MAX_OBJECTS: usize = 100_000;
const MAX_VALUES: usize = 4_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Tree {
    /// For a map's value, the line of its key.
    pub line: u32,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: String,
    pub tree: Tree,
}

impl Document {
    /// Parses YAML or JSON. Empty documents are left out, and each item of a `kind: List` becomes a document.
    pub fn all_in(source: &Source) -> Result<Vec<Self>, Fault> {
        let mut documents = Vec::new();
        let (mut lines_before, mut values_left) = (0, MAX_VALUES);
        let too_many = || Fault::in_file(&source.name, None, too_many_objects());
        for text in split_json_stream(&source.text).ok_or_else(too_many)? {
            let trees = parse_yaml(text, values_left).map_err(|error| {
                let line = error.location().map(|place| lines_before + place.line() as u32);
                let odd_space = source.text.lines().position(|line| line.contains(":\u{a0}"));
                let hint = odd_space.map(|index| format!("; line {} has a no-break space after a colon", index + 1));
                Fault::in_file(&source.name, line, explain(&error) + &hint.unwrap_or_default())
            })?;
            values_left = values_left.saturating_sub(trees.iter().map(Tree::count).sum());
            for mut tree in trees.into_iter().flat_map(Tree::into_objects) {
                if documents.len() == MAX_OBJECTS {
                    return Err(too_many());
                }
                tree.move_down(lines_before);
                documents.push(Self { file: source.name.clone(), tree });
            }
            lines_before += text.matches('\n').count() as u32;
        }
        Ok(documents)
    }

    /// Places a fault at its field or, if that is absent, at the nearest enclosing one.
    pub fn fault(&self, Invalid { field, cause }: Invalid) -> Fault {
        Fault { file: self.file.clone(), line: Some(self.tree.follow(&field).1.line), field, cause }
    }
}

/// `jq` writes objects one after another, which kubectl reads and YAML forbids. `None` if there are too many.
fn split_json_stream(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    let mut parts = Vec::new();
    let mut start = 0;
    while let Some(value) = stream.next() {
        if value.is_err() {
            return Some(vec![text]);
        }
        if parts.len() == MAX_OBJECTS {
            return None;
        }
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    Some(parts)
}

fn too_many_objects() -> String {
    format!("it has more than {MAX_OBJECTS} objects; split it")
}

fn explain(mut error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    while let Error::AliasError { error: inner, .. } = error {
        error = inner;
    }
    let expanded = |limit: String| format!("with its aliases expanded, it has more than {limit}; split it");
    match error {
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => too_many_objects(),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => format!("it nests deeper than {MAX_DEPTH} levels"),
        Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            expanded(format!("{MAX_VALUES} values"))
        }
        Error::Budget {
            breach: BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. }, ..
        } => expanded(format!("{} MiB of text", MAX_TEXT_BYTES >> 20)),
        Error::Budget { breach: BudgetBreach::RecordedAnchorEvents { .. }, .. }
        | Error::AliasReplayLimitExceeded { .. } => "its aliases expand to more than a million values".into(),
        other => other.render_with_formatter(&UserMessageFormatter),
    }
}

fn parse_yaml(text: &str, max_values: usize) -> Result<Vec<Tree>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // kubectl reads YAML 1.1, in which 0644 is octal.
        legacy_octal_numbers: true,
        // The line may hold a secret.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: MAX_OBJECTS,
            max_nodes: max_values,
            max_events: 3 * MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            max_depth: MAX_DEPTH,
            max_aliases: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

impl Tree {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Body::Map(entries) = &self.body { entries } else { &[] }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Body::Scalar(value) = &self.body { value.as_str() } else { None }
    }

    pub fn to_value(&self) -> Value {
        match &self.body {
            Body::Scalar(value) => value.clone(),
            Body::List(items) => items.iter().map(Self::to_value).collect(),
            Body::Map(entries) => entries.iter().map(|(key, value)| (key.clone(), value.to_value())).collect(),
        }
    }

    /// Its values, keys among them.
    fn count(&self) -> usize {
        1 + match &self.body {
            Body::Scalar(_) => 0,
            Body::List(items) => items.iter().map(Self::count).sum(),
            Body::Map(entries) => entries.iter().map(|(_, value)| 1 + value.count()).sum(),
        }
    }

    fn into_objects(mut self) -> Vec<Self> {
        let is_list = self.get("kind").and_then(Self::as_str).is_some_and(|kind| kind.ends_with("List"));
        let Body::Map(entries) = &mut self.body else { return vec![self] };
        match entries.iter_mut().find(|(key, _)| is_list && key == "items").map(|(_, items)| &mut items.body) {
            Some(Body::List(items)) => items.drain(..).flat_map(Self::into_objects).collect(),
            Some(Body::Scalar(Value::Null)) => Vec::new(),
            _ => vec![self],
        }
    }

    fn move_down(&mut self, lines: u32) {
        self.line += lines;
        match &mut self.body {
            Body::Scalar(_) => {}
            Body::List(items) => items.iter_mut().for_each(|item| item.move_down(lines)),
            Body::Map(entries) => entries.iter_mut().for_each(|(_, value)| value.move_down(lines)),
        }
    }

    /// Follows a path such as `spec.tasks[0].env[HOME]` as far as it exists. Gives each step's position in its parent,
    /// and where it ends.
    pub fn follow(&self, mut path: &str) -> (Vec<usize>, &Self) {
        let (mut trail, mut here) = (Vec::new(), self);
        while let Some((position, child, rest)) = here.step(path) {
            trail.push(position);
            (here, path) = (child, rest);
        }
        (trail, here)
    }

    fn step<'p>(&self, path: &'p str) -> Option<(usize, &Self, &'p str)> {
        match &self.body {
            Body::Scalar(_) => None,
            Body::List(items) => {
                let (key, rest) = path.strip_prefix('[')?.split_once(']')?;
                let by_name = || items.iter().position(|item| item.get("name").and_then(Self::as_str) == Some(key));
                let position = key.parse().ok().filter(|&index| index < items.len()).or_else(by_name)?;
                Some((position, &items[position], rest))
            }
            // A key may itself hold dots, so the longest that fits is meant.
            Body::Map(entries) => {
                let path = path.trim_prefix('.');
                let keys = entries.iter().enumerate();
                keys.filter_map(|(position, (key, value))| Some((position, value, path.strip_prefix(key.as_str())?)))
                    .filter(|(.., rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                    .min_by_key(|(.., rest)| rest.len())
            }
        }
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.body {
            Body::Scalar(value) => value.serialize(serializer),
            Body::List(items) => serializer.collect_seq(items),
            Body::Map(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, value))),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Body>::deserialize(deserializer)?;
        Ok(Self { line: spanned.defined.line() as u32, body: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BodyVisitor)
    }
}

struct BodyVisitor;

impl<'de> de::Visitor<'de> for BodyVisitor {
    type Value = Body;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Body, E> {
        Ok(Body::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Body, E> {
        Ok(Body::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Body, E> {
        Ok(Body::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Body, E> {
        Ok(Body::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Body, E> {
        // kubectl sends 3.0 as 3.
        Ok(Body::Scalar(if value as i64 as f64 == value { (value as i64).into() } else { value.into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Body, E> {
        Ok(Body::Scalar(value.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Body, A::Error> {
        let mut items: Vec<_> = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        items.shrink_to_fit();
        Ok(Body::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Body, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            entries.push((key.value, Tree { line: key.defined.line() as u32, body: map.next_value()? }));
        }
        entries.shrink_to_fit();
        Ok(Body::Map(entries))
    }
}
