//! Evaluates a Nomad job in HCL into plain data: variables, locals, expressions and dynamic blocks.

use std::sync::LazyLock;

use hcl::{
    Map, Value,
    eval::{self, Context, ErrorKind, Evaluate},
};
use hcl_edit::{
    Span,
    expr::{Expression, Traversal, TraversalOperator},
    parser,
    structure::{self, Block, Structure},
    visit::{self, Visit},
};
use regex::Regex;
use serde_json::json;

use super::functions;
use crate::{
    import::{
        Options,
        field::{LABEL, Ledger},
    },
    manifest::{Body, Fault, Source, Tree},
};

pub fn is_hcl(source: &Source) -> bool {
    static JOB_BLOCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?m)^[ \t]*job\s+("[^"\n]*"|[\w-]+)\s*\{"#).unwrap());
    static MANIFEST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\A(\s*(#.*|---)\n)*\s*(\{|[\w-]+:)").unwrap());
    let is_named_so = source.name.ends_with(".hcl") || source.name.ends_with(".nomad");
    // Either kind of file may quote the other, so its beginning decides.
    !MANIFEST.is_match(&source.text) && (is_named_so || JOB_BLOCK.is_match(&source.text))
}

pub fn read_hcl(source: &Source, options: &Options, ledger: &Ledger) -> Result<Tree, Fault> {
    let file = File::parse(source)?;
    let mut context = Context::new();
    functions::declare(&mut context);
    context.declare_var("var", file.variables(options, &context)?);
    file.declare_locals(&mut context)?;
    let mut entries = Vec::new();
    for block in file.body.blocks().filter(|block| !["variable", "variables", "locals"].contains(&block.ident.as_str()))
    {
        file.block(block, &context, ledger, &mut entries);
    }
    for stray in file.body.attributes() {
        ledger.remark(true, file.line(stray), stray.key.as_str(), "it lies outside the job");
    }
    if entries.iter().all(|(kind, _)| kind != "job") {
        return Err(Fault::in_file(&source.name, None, "it has no job block"));
    }
    Ok(Tree { line: 1, body: Body::Map(entries) })
}

struct File<'a> {
    name: &'a str,
    line_starts: Vec<usize>,
    body: structure::Body,
}

impl<'a> File<'a> {
    fn parse(source: &'a Source) -> Result<Self, Fault> {
        let text = source.text.replace("\r\n", "\n");
        let body = parser::parse_body(&text)
            .map_err(|error| Fault::in_file(&source.name, Some(error.location().line() as u32), error.message()))?;
        Ok(Self { name: &source.name, line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(), body })
    }

    fn line(&self, part: &impl Span) -> u32 {
        let start = part.span().map_or(0, |span| span.start);
        self.line_starts.partition_point(|&line_start| line_start <= start) as u32 + 1
    }

    fn fault(&self, part: &impl Span, cause: impl ToString) -> Fault {
        Fault::in_file(self.name, Some(self.line(part)), cause)
    }

    fn variables(&self, options: &Options, context: &Context) -> Result<Map<String, Value>, Fault> {
        let mut from_files = Map::new();
        for source in &options.variable_files {
            let file = File::parse(source)?;
            for attribute in file.body.attributes() {
                let value = evaluate(&attribute.value, context).map_err(|error| file.fault(attribute, error.kind()))?;
                from_files.insert(attribute.key.as_str().to_owned(), value);
            }
        }
        let long = self.body.get_blocks("variable").filter_map(|block| {
            let default = block.body.get_attribute("default").map(|default| &default.value);
            let is_text = block.body.get_attribute("type").map(|kind| kind.value.to_string().trim() == "string");
            Some((block.labels.first()?.as_str(), default, is_text, self.line(block)))
        });
        let short = self.body.get_blocks("variables").flat_map(|block| block.body.attributes());
        let short = short.map(|attribute| (attribute.key.as_str(), Some(&attribute.value), None, self.line(attribute)));
        let mut values = Map::new();
        for (name, default, is_text, line) in long.chain(short) {
            let fault = |cause: String| Fault::in_file(self.name, Some(line), format!("the variable {name} {cause}"));
            let default = default.map(|default| evaluate(default, context)).transpose();
            let default = default.map_err(|error| fault(format!("has a bad default: {}", error.kind())))?;
            let value = match options.variables.get(name) {
                Some(text) if is_text.unwrap_or(default.as_ref().is_none_or(Value::is_string)) => text.as_str().into(),
                Some(text) => parser::parse_expr(text)
                    .ok()
                    .and_then(|expression| hcl::Expression::from(expression).evaluate(context).ok())
                    .ok_or_else(|| fault(format!("is not a string, and {text} is not an HCL value")))?,
                None => (from_files.get(name).cloned().or(default))
                    .ok_or_else(|| fault(format!("has no value; pass --var {name}=VALUE")))?,
            };
            values.insert(name.to_owned(), value);
        }
        match options.variables.keys().find(|name| !values.contains_key(*name)) {
            Some(name) => Err(Fault::in_file(self.name, None, format!("it declares no variable {name}"))),
            None => Ok(values),
        }
    }

    /// Locals refer to each other in any order, so this goes round until all have a value.
    fn declare_locals(&self, context: &mut Context) -> Result<(), Fault> {
        let mut waiting: Vec<_> = self.body.get_blocks("locals").flat_map(|block| block.body.attributes()).collect();
        let mut locals = Map::new();
        loop {
            context.declare_var("local", locals.clone());
            let (before, mut fault) = (waiting.len(), None);
            waiting.retain(|local| match evaluate(&local.value, context) {
                Ok(value) => {
                    locals.insert(local.key.as_str().to_owned(), value);
                    false
                }
                Err(error) => {
                    fault.get_or_insert(self.fault(*local, format!("local.{}: {}", local.key.as_str(), error.kind())));
                    true
                }
            });
            if waiting.len() == before {
                return fault.map_or(Ok(()), Err);
            }
        }
    }

    fn block(&self, block: &Block, context: &Context, ledger: &Ledger, into: &mut Vec<(String, Tree)>) {
        let label = block.labels.first().map(|label| label.as_str().to_owned());
        match label {
            Some(kind) if block.has_ident("dynamic") => {
                if let Err(cause) = self.expand(&kind, block, context, ledger, into) {
                    ledger.remark(true, self.line(block), &format!("dynamic[{kind}]"), cause);
                }
            }
            _ => into.push((block.ident.as_str().into(), self.content(block, label, context, ledger))),
        }
    }

    fn content(&self, block: &Block, label: Option<String>, context: &Context, ledger: &Ledger) -> Tree {
        let line = self.line(block);
        let mut entries = Vec::from_iter(label.map(|label| (LABEL.into(), Tree::from_value(line, label.into()))));
        for part in &block.body {
            match part {
                Structure::Block(inner) => self.block(inner, context, ledger, &mut entries),
                Structure::Attribute(attribute) => {
                    let (key, line) = (attribute.key.as_str(), self.line(attribute));
                    match evaluate(&attribute.value, context) {
                        Ok(value) => entries.push((key.into(), Tree::from_value(line, json!(value)))),
                        Err(error) => ledger.remark(true, line, key, format!("cannot be evaluated: {}", error.kind())),
                    }
                }
            }
        }
        Tree { line, body: Body::Map(entries) }
    }

    fn expand(
        &self,
        kind: &str,
        block: &Block,
        context: &Context,
        ledger: &Ledger,
        into: &mut Vec<(String, Tree)>,
    ) -> Result<(), String> {
        let setting = |key, context: &Context| {
            let value = block.body.get_attribute(key).map(|attribute| evaluate(&attribute.value, context));
            value.transpose().map_err(|error| format!("{key} cannot be evaluated: {}", error.kind()))
        };
        let content = block.body.get_blocks("content").next().ok_or("it has no content block")?;
        let iterator = block.body.get_attribute("iterator").map_or(kind.into(), |name| name.value.to_string());
        let elements: Vec<(Value, Value)> = match setting("for_each", context)? {
            Some(Value::Array(items)) => items.into_iter().enumerate().map(|(at, item)| (at.into(), item)).collect(),
            Some(Value::Object(fields)) => fields.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            _ => return Err("for_each is neither a list nor a map".into()),
        };
        for (key, value) in elements {
            let mut inner = context.clone();
            let element = Map::from([("key".to_owned(), key), ("value".to_owned(), value)]);
            inner.declare_var(hcl::Identifier::sanitized(iterator.trim_matches([' ', '"'])), element);
            let label =
                setting("labels", &inner)?.and_then(|labels| Some(functions::text(labels.as_array()?.first()?)));
            into.push((kind.into(), self.content(content, label, &inner, ledger)));
        }
        Ok(())
    }
}

/// Like Nomad, leaves what it does not know, such as `${attr.kernel.name}`, as that same text for run time.
fn evaluate(expression: &Expression, context: &Context) -> Result<Value, eval::Error> {
    let plain = hcl::Expression::from(expression.clone());
    let mut context = std::borrow::Cow::Borrowed(context);
    loop {
        let result = plain.evaluate(&context);
        let Some(ErrorKind::UndefinedVar(root)) = result.as_ref().err().map(eval::Error::kind) else { return result };
        if ["var", "local"].contains(&root.as_str()) {
            return result;
        }
        let mut echo = Echo { root, value: format!("${{{root}}}").into() };
        echo.visit_expr(expression);
        context.to_mut().declare_var(root.clone(), echo.value);
    }
}

/// Builds a value for `root` in which each path that the expression uses leads to its own text.
struct Echo<'a> {
    root: &'a str,
    value: Value,
}

impl Visit for Echo<'_> {
    fn visit_traversal(&mut self, traversal: &Traversal) {
        if traversal.expr.as_variable().is_some_and(|variable| variable.as_str() == self.root) {
            let keys: Vec<_> = (traversal.operators.iter())
                .map_while(|operator| match operator.value() {
                    TraversalOperator::GetAttr(key) => Some(key.as_str()),
                    TraversalOperator::Index(key) => key.as_str(),
                    _ => None,
                })
                .collect();
            plant(&mut self.value, &keys, format!("${{{}.{}}}", self.root, keys.join(".")));
        }
        visit::visit_traversal(self, traversal);
    }
}

fn plant(value: &mut Value, keys: &[&str], leaf: String) {
    match (value, keys) {
        (value, []) => *value = leaf.into(),
        (Value::Object(fields), [key, rest @ ..]) => plant(fields.entry((*key).into()).or_default(), rest, leaf),
        (other, _) => {
            *other = Value::Object(Map::new());
            plant(other, keys, leaf);
        }
    }
}
