//! Nomad's template language, as far as it has a counterpart: variables, a service's addresses, and KV secrets.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use super::variables::{Scope, escaped};

const UNKNOWN: &str = "of Nomad's template language only env, range over a service and with secret are translated";

/// A piece of a translated template.
enum Piece {
    /// It may hold `$(NAME)`.
    Text(String),
    Jinja(String),
}

/// A directive that is open.
enum Block {
    Range,
    /// With its path.
    Secret(String),
}

#[derive(Default)]
pub struct Translation {
    pieces: Vec<Piece>,
    open: Vec<Block>,
    pub jobs: BTreeSet<String>,
    pub vault_paths: BTreeSet<String>,
}

impl Translation {
    pub fn of(mut content: &str, left: &str, right: &str, scope: &Scope) -> Result<Self, String> {
        let mut translation = Self::default();
        while let Some((before, rest)) = content.split_once(left) {
            let (directive, after) = rest.split_once(right).filter(|_| !left.is_empty()).ok_or(UNKNOWN)?;
            translation.add_text(&escaped(if directive.starts_with('-') { before.trim_end() } else { before }));
            translation.add_directive(directive.trim_matches('-').trim(), scope)?;
            content = if directive.ends_with('-') { after.trim_start() } else { after };
        }
        translation.add_text(&escaped(content));
        if translation.open.is_empty() { Ok(translation) } else { Err("a range or a with has no end".into()) }
    }

    fn add_text(&mut self, more: &str) {
        match self.pieces.last_mut() {
            // A `$` at the end would pair up with a variable's.
            Some(Piece::Text(text))
                if more.starts_with('$') && text.chars().rev().take_while(|c| *c == '$').count() % 2 == 1 =>
            {
                *text += &format!("${more}")
            }
            Some(Piece::Text(text)) => *text += more,
            Some(Piece::Jinja(_)) | None => self.pieces.push(Piece::Text(more.into())),
        }
    }

    fn add_directive(&mut self, directive: &str, scope: &Scope) -> Result<(), String> {
        let words: Vec<_> = directive.split_whitespace().collect();
        let unquoted = |word: &str| word.strip_circumfix('"', '"').map(String::from).ok_or(UNKNOWN);
        let jinja = match (&words[..], self.open.last()) {
            (["env", name], _) => {
                self.add_text(
                    &scope.lookup(&unquoted(name)?).ok_or(format!("Windlass has nothing for the variable {name}"))?,
                );
                return Ok(());
            }
            (["range", "service" | "nomadService", name], _) => {
                let (job, port) = scope.group.provider_of(&unquoted(name)?)?;
                self.jobs.insert(job.clone());
                self.open.push(Block::Range);
                format!("{{% for one in addresses({job:?}, {port:?}) %}}")
            }
            ([".Address"], Some(Block::Range)) => "{{ one.ip }}".into(),
            ([".Port"], Some(Block::Range)) => "{{ one.port }}".into(),
            (["else"], Some(Block::Range)) => "{% else %}".into(),
            (["with", "secret", path], _) => {
                self.open.push(Block::Secret(unquoted(path)?));
                return Ok(());
            }
            ([field], Some(Block::Secret(path))) if field.starts_with(".Data.") => {
                let (path, key) = match field.split('.').skip(2).collect::<Vec<_>>()[..] {
                    // Nomad finds out that the engine has versions, and completes the path.
                    ["data", key] if !path.contains("/data/") => (path.replacen('/', "/data/", 1), key),
                    ["data", key] | [key] if key != "data" => (path.clone(), key),
                    _ => return Err(UNKNOWN.into()),
                };
                self.vault_paths.insert(path.clone());
                format!("{{{{ vault({path:?})[{key:?}] }}}}")
            }
            (["end"], Some(_)) => match self.open.pop() {
                Some(Block::Range) => "{% endfor %}".into(),
                Some(Block::Secret(_)) | None => return Ok(()),
            },
            _ => return Err(UNKNOWN.into()),
        };
        self.pieces.push(Piece::Jinja(jinja));
        Ok(())
    }

    /// The whole as text that may hold `$(NAME)`, if it reads only variables.
    pub fn expandable(&self) -> Option<&str> {
        match &self.pieces[..] {
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn to_jinja(&self) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => jinja(text),
            Piece::Jinja(text) => text.clone(),
        };
        self.pieces.iter().map(piece).collect()
    }
}

fn jinja(expandable: &str) -> String {
    static SPECIAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\$|(\{?)\$\(([^)]*)\)|\{[{%#]|\{\z").unwrap());
    let replace = |found: &regex::Captures| match found.get(2) {
        Some(name) if found[1].is_empty() => format!("{{{{ env[{:?}] }}}}", name.as_str()),
        Some(name) => format!("{{{{ '{{' ~ env[{:?}] }}}}", name.as_str()),
        None if &found[0] == "$$" => "$".into(),
        None => format!("{{{{ '{}' }}}}", &found[0]),
    };
    SPECIAL.replace_all(expandable, replace).into()
}
