//! The content of a task's files, at its start and while it runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    environment::Variables,
    following::{Known, Reaction},
    inputs::{Inputs, about},
    start::StartError,
};
use crate::{
    agent::{
        fetch::Tree,
        render::{Context, Secrecy, render},
    },
    api::{MissingSource, TaskFile, VaultKeyRef},
};

pub const VAULT_TOKEN: &str = "vault-token";
pub const VAULT_CA: &str = "vault-ca.pem";

/// A file in the task's own part of `inputs/`.
pub struct Draft {
    /// What a message calls it.
    label: String,
    pub name: PathBuf,
    mode: u32,
    /// `None` if its source is optional and missing.
    pub content: Option<Vec<u8>>,
    reaction: Option<Reaction>,
}

fn vault_value(to: &VaultKeyRef, known: &Known) -> io::Result<Option<Vec<u8>>> {
    let secret = known.vault.get(&to.path).and_then(Option::as_ref);
    match (secret, secret.and_then(|secret| secret.get(&to.key))) {
        (_, Some(value)) => Ok(Some(value.clone().into())),
        _ if to.optional => Ok(None),
        (Some(_), None) => Err(io::Error::other(format!("{} in Vault has no key {}", to.path, to.key))),
        (None, None) => Err(io::Error::other(crate::vault::absence(&to.path))),
    }
}

impl Inputs<'_> {
    pub(super) fn known(&self) -> Known {
        self.runner.following.get(&self.task.name).map_or_default(|following| following.known.lock().clone())
    }

    pub(super) fn draft(&self, position: usize, known: &Known, variables: &Variables) -> Result<Draft, StartError> {
        let file = &self.task.files[position];
        let (label, failed) = (format!("file {}", file.path), about("file", &file.path));
        let mut content = match (file.source(), file.vault_key()) {
            (Some((kind, to)), _) if file.is_live() => match known.values.get(&position).cloned().flatten() {
                None if !to.optional => Err(MissingSource { kind, name: to.name.clone(), key: Some(to.key.clone()) })?,
                value => value.map(Vec::from),
            },
            (Some((kind, to)), _) => self.runner.assignment.value(kind, to)?.map(Vec::from),
            (None, Some(to)) => vault_value(to, known).map_err(&failed)?,
            (None, None) => Some(file.content.clone().into()),
        };
        if let Some(source) = content.as_deref().filter(|_| file.template) {
            let secrecy = match () {
                _ if file.is_secret() => Secrecy::Everything,
                _ if self.runner.holds_secrets() => Secrecy::Values,
                _ => Secrecy::Nothing,
            };
            let (program, context) = (&self.runner.machine.settings.program, context(file, known, variables, secrecy));
            content = Some(render(program, &String::from_utf8_lossy(source), &context).map_err(&failed)?);
        }
        // Programs that resolve the link still see the name and the extension.
        let name =
            Path::new("files").join(position.to_string()).join(Path::new(&file.path).file_name().unwrap_or_default());
        let reaction = Reaction::to(&label, file.on_change, file.signal);
        Ok(Draft { label, name, mode: file.mode.unwrap_or(0o600), content, reaction })
    }

    pub(super) fn vault_drafts(&self, known: &Known) -> Vec<Draft> {
        let Some((asked, (access, token))) = self.task.vault.as_ref().zip(known.token.clone()) else {
            return Vec::new();
        };
        let draft = |label: &str, name: &str, mode, content: Option<String>| {
            let reaction = Reaction::to(label, asked.on_change, asked.signal).filter(|_| name == VAULT_TOKEN);
            Draft { label: label.into(), name: name.into(), mode, content: content.map(Vec::from), reaction }
        };
        vec![
            draft("Vault's CA", VAULT_CA, 0o644, access.ca),
            draft("its Vault token", VAULT_TOKEN, 0o600, Some(token.value.0)),
        ]
    }

    /// A reader finds the old file or the new one, whole.
    pub(super) fn put(&self, draft: &Draft) -> Result<(), StartError> {
        let dir = self.runner.inputs_dir(self.task);
        let (path, unfinished) = (dir.join(&draft.name), Path::new("draft"));
        let put = || {
            let own = Tree::open(&dir, None)?;
            own.directory(draft.name.parent().unwrap_or(Path::new("")), None)?;
            match &draft.content {
                Some(content) => {
                    own.write(unfinished, self.mode(draft.mode), content)?;
                    fs::rename(dir.join(unfinished), &path)
                }
                None if path.exists() => fs::remove_file(&path),
                None => Ok(()),
            }
        };
        put().map_err(|cause| StartError::Input(draft.label.clone(), cause))
    }

    /// Replaces the files whose content has changed. One that cannot be made stays as it was, and holds up no other.
    pub fn rewrite(&self, variables: &Variables) -> Result<(), StartError> {
        let (known, dir) = (self.known(), self.runner.inputs_dir(self.task));
        let (mut drafts, mut outcome) = (self.vault_drafts(&known), Ok(()));
        for position in (0..self.task.files.len()).filter(|position| self.task.files[*position].is_live()) {
            match self.draft(position, &known, variables) {
                Ok(draft) => drafts.push(draft),
                Err(cause) => outcome = Err(cause),
            }
        }
        drafts.retain(|draft| fs::read(dir.join(&draft.name)).ok() != draft.content);
        let Some(following) = self.runner.following.get(&self.task.name).filter(|_| !drafts.is_empty()) else {
            return outcome;
        };
        let mut owed = known.owed;
        following.known.lock().owed.extend(drafts.iter().filter_map(|draft| draft.reaction.clone()));
        outcome = outcome.and(following.save(&dir).map_err(StartError::from));
        for draft in drafts {
            match self.put(&draft) {
                Ok(()) => owed.extend(draft.reaction),
                Err(cause) => outcome = Err(cause),
            }
        }
        following.known.lock().owed = owed;
        outcome
    }

    /// A task that starts reads its files as they are, so it is owed nothing.
    pub(super) fn save_known(&self) -> Result<(), StartError> {
        let Some(following) = self.runner.following.get(&self.task.name) else { return Ok(()) };
        following.known.lock().owed.clear();
        Ok(following.save(&self.runner.inputs_dir(self.task))?)
    }
}

fn context(file: &TaskFile, known: &Known, variables: &Variables, secrecy: Secrecy) -> Context {
    let listed = |job: &String| (job.clone(), known.addresses.get(job).cloned().unwrap_or_default());
    Context {
        secrecy,
        env: variables.iter().map(|(name, value)| (name.clone(), String::from_utf8_lossy(value).into())).collect(),
        addresses: file.addresses_of.iter().map(listed).collect(),
        vault: file.vault_paths.iter().map(|path| (path.clone(), known.vault.get(path).cloned().flatten())).collect(),
    }
}
