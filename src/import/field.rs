//! Reads the input and keeps account of what has been read.

use std::{cell::RefCell, collections::HashSet, ptr};

use serde_json::Value;

use super::Remark;
use crate::manifest::{Body, Fault, Tree};

/// The key under which an HCL block keeps its label.
pub const LABEL: &str = "(label)";

pub struct Ledger {
    pub file: String,
    read: RefCell<HashSet<*const Tree>>,
    remarks: RefCell<Vec<Remark>>,
}

impl Ledger {
    pub fn new(file: &str) -> Self {
        Self { file: file.into(), read: RefCell::default(), remarks: RefCell::default() }
    }

    pub fn root<'a>(&'a self, tree: &'a Tree) -> Field<'a> {
        Field { ledger: self, tree: Some(tree), line: tree.line, path: String::new() }
    }

    pub fn remark(&self, is_loss: bool, line: u32, field: &str, cause: impl ToString) {
        let about = Fault { file: self.file.clone(), line: Some(line), field: field.into(), cause: cause.to_string() };
        self.remarks.borrow_mut().push(Remark { is_loss, about });
    }

    /// In the file's order. A job's setting is read once for each of its groups, and reported once.
    pub fn into_remarks(self) -> Vec<Remark> {
        let mut remarks = self.remarks.into_inner();
        let mut seen = HashSet::new();
        remarks.retain(|remark| seen.insert(remark.about.to_string()));
        remarks.sort_by_key(|remark| remark.about.line);
        remarks
    }

    fn has_read(&self, tree: &Tree) -> bool {
        self.read.borrow().contains(&ptr::from_ref(tree))
    }

    fn has_read_within(&self, tree: &Tree) -> bool {
        self.has_read(tree)
            || match &tree.body {
                Body::Scalar(_) => false,
                Body::List(items) => items.iter().any(|item| self.has_read_within(item)),
                Body::Map(entries) => entries.iter().any(|(_, value)| self.has_read_within(value)),
            }
    }
}

/// A place in the input, which may be empty. Finding one does not count as reading it; taking its value does.
#[derive(Clone)]
pub struct Field<'a> {
    ledger: &'a Ledger,
    tree: Option<&'a Tree>,
    line: u32,
    path: String,
}

impl<'a> Field<'a> {
    fn child(&self, step: String, tree: Option<&'a Tree>) -> Self {
        let tree = tree.filter(|tree| !matches!(tree.body, Body::Scalar(Value::Null)));
        let label = tree.and_then(|tree| tree.get(LABEL)?.as_str()).filter(|_| !step.starts_with('['));
        let label = label.map_or_default(|label| format!("[{label}]"));
        let path = format!("{}{step}{label}", self.path).trim_start_matches('.').into();
        Self { ledger: self.ledger, tree, line: tree.map_or(self.line, |tree| tree.line), path }
    }

    /// The field under one key, or under several with dots between them.
    pub fn get(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |field, key| {
            // In JSON, a block is a list of one.
            let tree = field.tree.and_then(|tree| match &tree.body {
                Body::List(items) if items.len() == 1 => items[0].get(key),
                _ => tree.get(key),
            });
            field.child(format!(".{key}"), tree)
        })
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let entries = self.tree.map_or_default(Tree::entries).iter();
        entries.map(|(key, value)| (key.as_str(), self.child(format!(".{key}"), Some(value)))).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        let Some(Body::List(items)) = self.tree.map(|tree| &tree.body) else { return Vec::new() };
        items.iter().enumerate().map(|(index, item)| self.child(format!("[{index}]"), Some(item))).collect()
    }

    /// Every block of one type, whether they are repeated or listed.
    pub fn all(&self, key: &str) -> Vec<Self> {
        let found = self.entries().into_iter().filter(|(name, field)| *name == key && field.exists());
        found.flat_map(|(_, field)| if field.is_list() { field.items() } else { vec![field] }).collect()
    }

    pub fn exists(&self) -> bool {
        self.tree.is_some()
    }

    fn is_list(&self) -> bool {
        self.tree.is_some_and(|tree| matches!(tree.body, Body::List(_)))
    }

    /// This field if it is set, and otherwise the one that it inherits from. An overridden value has no effect.
    pub fn or(self, inherited: Self) -> Self {
        if !self.exists() {
            return inherited;
        }
        inherited.ignore();
        self
    }

    /// The value, without counting it as read.
    pub fn peek(&self) -> Value {
        self.tree.map_or(Value::Null, Tree::to_value)
    }

    /// The whole subtree as it stands.
    pub fn copy(&self) -> Option<Tree> {
        self.ignore();
        self.tree.cloned()
    }

    /// Reads a scalar. One that `parse` refuses is reported.
    pub fn parsed<T>(&self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = match &self.tree?.body {
            Body::Scalar(Value::String(text)) => parse(text),
            Body::Scalar(other) => parse(&other.to_string()),
            Body::List(_) | Body::Map(_) => None,
        };
        self.ignore();
        parsed.or_else(|| self.lost(format!("expected {wanted}")))
    }

    pub fn text(&self) -> Option<String> {
        self.parsed("text", |text| Some(text.into()))
    }

    pub fn texts(&self) -> Vec<String> {
        self.items().iter().filter_map(Self::text).collect()
    }

    /// Small enough that sums and products of a few cannot overflow.
    pub fn number(&self) -> Option<i64> {
        self.parsed("a whole number", |text| text.parse::<i32>().ok().map(i64::from))
    }

    pub fn flag(&self) -> Option<bool> {
        self.parsed("true or false", |text| text.parse().ok())
    }

    /// For what has no effect on the workload.
    pub fn ignore(&self) {
        self.ledger.read.borrow_mut().extend(self.tree.map(ptr::from_ref));
    }

    /// For values that ask for what Windlass does anyway.
    pub fn ignore_if(&self, values: &[Value]) {
        if values.contains(&self.peek()) {
            self.ignore();
        }
    }

    /// States a difference. What lies under the field still has to be read.
    pub fn note(&self, text: impl ToString) {
        self.ledger.remark(false, self.line, &self.path, text);
    }

    /// If the field is set, says why Windlass does without it.
    pub fn waive(&self, reason: impl ToString) {
        if self.exists() {
            self.ignore();
            self.note(reason);
        }
    }

    /// If the field is set, says why it is not carried over.
    pub fn lose(&self, cause: impl ToString) {
        if self.exists() {
            self.ignore();
            self.lose_part(cause);
        }
    }

    /// Reports a loss that concerns the field but is not the whole of it, or that lies in its default.
    pub fn lose_part(&self, cause: impl ToString) {
        self.ledger.remark(true, self.line, &self.path, cause);
    }

    pub fn lost<T>(&self, cause: impl ToString) -> Option<T> {
        self.lose(cause);
        None
    }

    /// Output that stems from this place.
    pub fn emit(&self, value: impl Into<Value>) -> Tree {
        Tree::from_value(self.line, value.into())
    }

    pub fn report_unread(&self) {
        let Some(tree) = self.tree.filter(|tree| !self.ledger.has_read(tree)) else { return };
        match &tree.body {
            Body::Scalar(value) if value == "" => {}
            Body::List(items) if items.is_empty() => {}
            _ if !self.ledger.has_read_within(tree) => self.lose("Windlass has no counterpart"),
            _ => {
                let entries = self.entries().into_iter().filter(|(key, _)| *key != LABEL).map(|(_, field)| field);
                entries.chain(self.items()).for_each(|field| field.report_unread());
            }
        }
    }
}
