//! Templates and artifacts.

use serde_json::json;

use super::{
    template::Translation,
    variables::{Scope, escaped},
};
use crate::{
    api::{Artifact, Packing},
    import::field::Field,
    manifest::Tree,
};

/// A part of the task's directory that Docker shows at another place.
pub struct Bind<'a> {
    pub origin: Field<'a>,
    pub source: String,
    pub target: String,
}

pub fn convert(source: &Field, scope: &Scope, binds: &[Bind], task: &mut Tree) {
    let mut files = Vec::new();
    for block in source.all("template") {
        files.extend(template(&block, scope, task));
    }
    let moved = |bind: &Bind, path: &str| {
        let rest = path.strip_prefix(&bind.source).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(format!("{}{rest}", bind.target.trim_end_matches('/')))
    };
    for bind in binds.iter().filter(|bind| files.iter().all(|(path, _)| moved(bind, path).is_none())) {
        bind.origin.lose("it shows neither a path of the machine nor a template that is carried over");
    }
    let settings = source.get("config").peek().to_string() + &source.get("env").peek().to_string();
    for (path, file) in files {
        let mut paths: Vec<_> = binds.iter().filter_map(|bind| moved(bind, &path)).collect();
        if paths.is_empty() || settings.contains(&format!("/{path}")) || settings.contains("NOMAD_TASK_DIR") {
            let root = if scope.has_directories_at_root() { "/" } else { "" };
            paths.push(path.strip_prefix("alloc/").map_or(format!("{root}{path}"), Into::into));
        }
        for path in paths {
            let mut file = file.clone();
            file.set("path", Tree::from_value(file.line, path.into()));
            task.push("files", [file]);
        }
    }
    for block in source.all("artifact") {
        task.push("artifacts", artifact(&block, scope));
        if task.has("image") && (!binds.is_empty() || settings.contains("local/")) {
            block.lose_part("a container finds it under $(WINDLASS_DATA_DIR)/local, and not under /local");
        }
    }
    source.get("dispatch_payload").lose("the payload is in the file that $WINDLASS_PAYLOAD_FILE names");
}

/// Gives the file with its path in the task's directory, unless the template sets variables.
fn template(block: &Field, scope: &Scope, task: &mut Tree) -> Option<(String, Tree)> {
    let content = block.get("data").text().or_else(|| block.lost("only inline data is carried over"))?;
    let delimiter = |key, usual: &str| block.get(key).text().unwrap_or(usual.into());
    let translation =
        Translation::of(&content, &delimiter("left_delimiter", "{{"), &delimiter("right_delimiter", "}}"), scope);
    let translation = translation.map_err(|cause| block.lose(cause)).ok()?;
    let expandable = translation.expandable();
    block.get("error_on_missing_key").ignore();
    if expandable.is_some() {
        // Such a template is rendered once and never changes.
        for key in ["change_mode", "change_signal", "change_script", "splay", "wait", "once"] {
            block.get(key).ignore();
        }
    }
    if block.get("env").flag() == Some(true) {
        let expandable =
            expandable.or_else(|| block.lost("addresses and Vault's secrets go in files, not in variables"))?;
        block.get("destination").waive("the variables are set, and the file is not written");
        block.get("perms").ignore();
        for line in expandable.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let variable = assignment(line).map(|(name, value)| json!({"name": name, "value": value}));
            let unread = || block.get("data").lost("a line is not NAME=VALUE");
            task.push("env", variable.or_else(unread).map(|variable| block.emit(variable)));
        }
        return None;
    }
    let path = scope.path(&block.get("destination")).or_else(|| block.lost("it has no fixed destination"))?;
    let mode = block.get("perms").parsed("permissions such as 644", |text| u32::from_str_radix(text, 8).ok());
    let mut file = block.emit(json!({"path": path, "mode": mode}));
    let is_fixed = expandable == Some(&escaped(&content));
    file.set("template", (!is_fixed).then(|| block.emit(true)));
    file.set("content", block.emit(if is_fixed { content } else { translation.to_jinja() }));
    if expandable.is_none() {
        file.push("addressesOf", translation.jobs.iter().map(|job| block.emit(&**job)));
        file.push("vaultPaths", translation.vault_paths.iter().map(|path| block.emit(&**path)));
        on_change(block, &mut file);
        ["splay", "wait"].iter().for_each(|key| block.get(key).waive("a change reaches every instance at once"));
        if translation.vault_paths.iter().any(|path| !path.contains("/data/")) {
            block.note("only the KV engine is read; a secret with a lease fails the start");
        }
    }
    Some((path, file))
}

/// What Nomad does when a template or a token changes. It restarts the task unless it is told otherwise.
pub fn on_change(block: &Field, into: &mut Tree) {
    let (mode, signal) = (block.get("change_mode"), block.get("change_signal"));
    let reaction = match mode.text().as_deref() {
        None | Some("restart") => "Restart",
        Some("signal") => "Signal",
        Some("noop") => "None",
        Some(_) => {
            mode.lose_part("Windlass runs no script at a change");
            "None"
        }
    };
    into.set("onChange", mode.emit(reaction));
    let name = signal.text().filter(|_| reaction == "Signal");
    into.set("signal", name.map(|name| signal.emit(name.to_uppercase())));
}

fn assignment(line: &str) -> Option<(&str, String)> {
    let (name, value) = line.trim_prefix("export ").split_once('=')?;
    let value = match value.trim() {
        quoted if quoted.starts_with('"') => serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()?,
        quoted if quoted.starts_with('\'') => quoted[1..].split_once('\'')?.0.into(),
        plain => plain.split('#').next()?.trim_end().into(),
    };
    Some((name.trim(), value))
}

fn artifact(block: &Field, scope: &Scope) -> Option<Tree> {
    let url = scope.fixed(&block.get("source")).filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    let url = url.or_else(|| block.lost("only fixed HTTP and HTTPS addresses are fetched"))?;
    let checksum = block.get("options.checksum");
    let sha256 =
        checksum.parsed("a checksum that begins with sha256:", |text| Some(text.strip_prefix("sha256:")?.to_owned()));
    let mut artifact = Artifact { url, sha256, path: scope.path(&block.get("destination")).unwrap_or("local".into()) };
    let (origin, mode) = (artifact.origin(), block.get("mode").text());
    if artifact.packing() == Packing::Plain {
        if [".gz", ".bz2", ".xz", ".zst", ".tbz2", ".txz"].iter().any(|end| origin.ends_with(end)) {
            block.lose_part("this kind of archive is downloaded, but not unpacked");
        }
        // Nomad's destination is a directory unless the mode says otherwise.
        if mode.as_deref() != Some("file") {
            artifact.path = format!("{}/{}", artifact.path, origin.rsplit('/').next().unwrap_or_default());
        }
    }
    let path = artifact.path.strip_prefix("alloc").filter(|rest| rest.is_empty() || rest.starts_with('/'));
    artifact.path = path.unwrap_or(&artifact.path).trim_start_matches('/').into();
    Some(block.emit(json!(artifact)))
}
