//! A task that has an image runs under runc or crun. Each start gets a fresh bundle in `containers/<task>/`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use serde_json::Value;

use super::{
    environment::{Variables, expand_all},
    host::{STANDARD_PATH, bytes},
    inputs::Mount,
    oci,
    runner::Runner,
    start::StartError,
    store::{CONTAINERS, DATA, INPUTS, PIN, file_name},
    users,
};
use crate::{
    agent::{
        disk::{self, Survives, at},
        fetch::{Attributes, Tree},
        image::{Image, Images, PullError, RunConfig},
        link::{self, Link},
        supervisor::{Account, Overlay, Spec},
    },
    api::{DOCKER_CONFIG_KEY, ImageName, MissingSource, PullPolicy, PullSecret, SourceKind, Task},
};

/// Where a container finds `data` and `inputs`.
pub const ALLOCATION_DIR: &str = "/windlass";
const RUNTIME_LOG: &str = "runtime.log";

/// What a node needs in order to run containers.
pub struct Containers {
    pub runtime: PathBuf,
    pub images: Arc<Images>,
}

impl Runner {
    fn containers(&self) -> Result<&Containers, StartError> {
        self.machine.containers.as_ref().ok_or(StartError::NoContainers)
    }

    fn bundle(&self, task: &Task) -> PathBuf {
        self.dir().join(CONTAINERS).join(file_name(&task.name))
    }

    /// Records the task's image. It keeps the layers on the node, and lets a restart do without the registry.
    fn pin(&self, task: &Task) -> PathBuf {
        self.bundle(task).with_added_extension(PIN)
    }

    fn pinned(&self, task: &Task) -> Option<Image> {
        task.image.as_ref().and_then(|_| self.containers().ok()?.images.load(&self.pin(task)))
    }

    pub(super) async fn pull(&self, task: &Task) -> Result<Option<Image>, StartError> {
        let Some(name) = &task.image else { return Ok(None) };
        if let Some(image) = self.pinned(task) {
            return Ok(Some(image));
        }
        let (latest, mut secrets) = (self.latest_secrets.lock().clone(), Vec::new());
        for PullSecret { name } in &self.template().image_pull_secrets {
            let json = latest.0.get(name).and_then(|secret| secret.get(DOCKER_CONFIG_KEY));
            let missing =
                || MissingSource { kind: SourceKind::Secret, name: name.clone(), key: Some(DOCKER_CONFIG_KEY.into()) };
            secrets.push((&**name, json.ok_or_else(missing)?.clone()));
        }
        let failed = |cause| StartError::Pull(name.clone(), cause);
        let parsed = name.parse::<ImageName>().map_err(|_| failed(PullError::NotFound))?;
        let policy = task.image_pull_policy.unwrap_or(PullPolicy::IfNotPresent);
        self.containers()?
            .images
            .get(&self.assignment.key.namespace, parsed, policy, &secrets)
            .await
            .map(Some)
            .map_err(failed)
    }

    pub(super) fn stop_signal(&self, task: &Task) -> i32 {
        self.pinned(task).and_then(|image| signal_number(&image.config.stop_signal?)).unwrap_or(libc::SIGTERM)
    }

    /// Why the runtime could not start the task.
    pub(super) fn runtime_complaint(&self, task: &Task) -> Option<String> {
        let log = fs::read_to_string(self.bundle(task).join(RUNTIME_LOG)).ok()?;
        let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.find(|line| line["level"] == "error")?["msg"].as_str().map(String::from)
    }
}

/// Reads `SIGQUIT`, `QUIT`, `3`, `SIGRTMIN+3` or `RTMAX-1`.
fn signal_number(text: &str) -> Option<i32> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
        TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    const REAL_TIME: [(&str, i32); 2] = [("RTMIN", 34), ("RTMAX", 64)];
    let text = text.to_uppercase();
    let text = text.trim_start_matches("SIG");
    let (name, offset) = text.find(['+', '-']).map_or((text, "0"), |sign| text.split_at(sign));
    let named = NAMES.split(' ').zip(1..).chain(REAL_TIME).find(|(known, _)| *known == name).map(|(_, number)| number);
    named.or(name.parse().ok())?.checked_add(offset.parse().ok()?).filter(|number| (1..=64).contains(number))
}

/// A call of the runtime that leaves a process running, and its PID in a file.
fn runtime(runner: &Runner, task: &Task, verb: &str, command: Vec<Bytes>) -> Result<Spec, StartError> {
    let bundle = runner.bundle(task);
    let pid_file = bundle.join(format!("{:x}.pid", fastrand::u64(..)));
    // Its state lies in the bundle, so that none from before a reboot is ever acted on.
    let mut words = vec![bytes(&runner.containers()?.runtime), "--root".into(), bytes(bundle.join("state"))];
    if verb == "run" {
        words.extend(["--log-format", "json", "--log", RUNTIME_LOG].map(bytes));
    }
    words.extend([bytes(verb), "--detach".into(), "--pid-file".into(), bytes(&pid_file)]);
    words.push(runner.assignment.process_name(task).into());
    words.extend(command);
    let env = [("PATH".into(), STANDARD_PATH.into())].into();
    Ok(Spec {
        command: words,
        env,
        dir: bundle,
        cgroup: runner.cgroup(task),
        pid_file: Some(pid_file),
        ..Spec::default()
    })
}

pub fn guest(runner: &Runner, task: &Task, command: Vec<Bytes>) -> Result<Spec, StartError> {
    // The runtime would take it for an option of its own.
    if command.first().is_none_or(|program| program.starts_with(b"-")) {
        return Err(StartError::NoCommand);
    }
    runtime(runner, task, "exec", command)
}

pub struct Container<'a> {
    runner: &'a Runner,
    task: &'a Task,
    image: &'a Image,
    pub account: Account,
}

impl<'a> Container<'a> {
    pub fn new(runner: &'a Runner, task: &'a Task, image: &'a Image) -> Result<Self, StartError> {
        if runner.pinned(task).is_none() {
            disk::save(&runner.pin(task), image, Survives::PowerLoss)?;
        }
        let images = &runner.containers()?.images;
        let (passwd, groups) = (images.read(image, "etc/passwd"), images.read(image, "etc/group"));
        let asked = task
            .security_context
            .run_as_user
            .map(|uid| uid.to_string())
            .or(image.config.user.clone())
            .unwrap_or_default();
        let (user, group) = asked.split_once(':').unwrap_or((&asked, ""));
        let user = if user.is_empty() { "0" } else { user };
        let by_number =
            || Some(Account { uid: if user == "root" { 0 } else { user.parse().ok()? }, ..Account::default() });
        let unknown = |name: &str| StartError::UnknownUser(name.into());
        let mut account = users::look_up(user, &passwd, &groups).or_else(by_number).ok_or_else(|| unknown(user))?;
        if !group.is_empty() {
            let named = users::entries(&groups).find(|entry| entry[0] == group).map_or(group, |entry| entry[2]);
            account = Account { gid: named.parse().map_err(|_| unknown(group))?, groups: Vec::new(), ..account };
        }
        account.gid = task.security_context.run_as_group.unwrap_or(account.gid);
        Ok(Self { runner, task, image, account })
    }

    fn arguments(&self, variables: &Variables) -> Result<Vec<String>, StartError> {
        let (task, RunConfig { entrypoint, cmd, .. }) = (self.task, &self.image.config);
        // `ENTRYPOINT [""]` is how a Dockerfile clears that of its base.
        let mut words = entrypoint.clone().filter(|own| task.command.is_empty() && *own != [""]).unwrap_or_default();
        words.extend(cmd.clone().filter(|_| task.command.is_empty() && task.args.is_empty()).unwrap_or_default());
        for word in expand_all(task.command.iter().chain(&task.args), variables)? {
            words.push(text(&word)?);
        }
        if words.is_empty() { Err(StartError::NoCommand) } else { Ok(words) }
    }

    /// Writes the bundle.
    pub fn process(self, variables: Variables, mut mounts: Vec<Mount>, links: &[Link]) -> Result<Spec, StartError> {
        let Self { runner, task, image, .. } = self;
        let devices = runner.machine.devices.edits(&runner.devices_of(task));
        let mut env = std::collections::BTreeMap::from([("PATH", format!("PATH={STANDARD_PATH}"))]);
        for pair in image.config.env.iter().flatten().chain(devices.iter().flat_map(|edits| &edits.env)) {
            env.extend(pair.split_once('=').map(|(name, _)| (name, pair.clone())));
        }
        for (name, value) in &variables {
            env.insert(name, format!("{name}={}", text(value)?));
        }
        let data = Path::new(ALLOCATION_DIR).join(DATA);
        let of_image = || Path::new("/").join(image.config.working_dir.as_deref().unwrap_or(""));
        mounts.iter_mut().for_each(|mount| mount.target = data.join(&mount.target).to_string_lossy().into());
        for (name, read_only) in [(DATA, false), (INPUTS, true)] {
            mounts.push(Mount {
                source: runner.dir().join(name),
                target: format!("{ALLOCATION_DIR}/{name}"),
                read_only,
            });
        }
        let config = oci::Config {
            args: self.arguments(&variables)?,
            env: env.into_values().collect(),
            cwd: task.working_dir.as_ref().map_or_else(of_image, |dir| data.join(dir)),
            account: &self.account,
            security: &task.security_context,
            mounts,
            links,
            link_hook: link::hook(&runner.machine.settings.program, &runner.bundle(task).join(oci::ROOTFS), links),
            devices,
            cgroup: runner.cgroup(task).map_or_default(|cgroup| cgroup.path()),
        };

        let (bundle, images) = (runner.bundle(task), &runner.containers()?.images);
        let write = || {
            disk::remove_tree(&bundle).and_then(|()| fs::create_dir(&bundle))?;
            let tree = Tree::open(&bundle, None)?;
            for dir in [oci::ROOTFS, "upper", "work"] {
                tree.directory(dir.as_ref(), None)?;
            }
            // Short relative names keep the mount's options within a page, and free of commas and colons.
            for (index, layer) in image.layers.iter().enumerate() {
                std::os::unix::fs::symlink(images.layer_dir(layer), bundle.join(index.to_string()))?;
            }
            tree.write(
                "config.json".as_ref(),
                Attributes { mode: 0o600, owner: None },
                config.to_json()?.to_string().as_bytes(),
            )
        };
        write().map_err(at(&bundle))?;
        let lower: Vec<_> = (0..image.layers.len()).map(|index| index.to_string()).collect();
        let options = format!("lowerdir={},upperdir=upper,workdir=work", lower.join(":"));
        Ok(Spec {
            overlay: Some(Overlay { target: oci::ROOTFS.into(), options }),
            ..runtime(runner, task, "run", Vec::new())?
        })
    }
}

fn text(bytes: &[u8]) -> Result<String, StartError> {
    str::from_utf8(bytes).map(String::from).map_err(|_| StartError::NotText)
}

#[cfg(test)]
mod tests {
    use libc::{SIGCONT, SIGPWR, SIGQUIT, SIGWINCH};

    #[test]
    fn a_stop_signal_is_read_by_name_or_by_number() {
        let known = ["SIGQUIT", "winch", "CONT", "SIGPWR", "3", "SIGRTMIN", "SIGRTMIN+3", "RTMAX-1"];
        let numbers = [SIGQUIT, SIGWINCH, SIGCONT, SIGPWR, 3, 34, 37, 63];
        assert_eq!(known.map(super::signal_number), numbers.map(Some));
        assert_eq!(["", "0", "-1", "RTMAX+1", "SIGNAL"].map(super::signal_number), [None; 5]);
    }
}
