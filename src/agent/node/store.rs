//! A directory for each allocation, with its `record`, its `data` and its `logs`. It stays for a while after the end.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::{
    agent::disk::{self, DiskError, Survives, at},
    api::{AllocId, Config, JobKind, Key, Report, SecretValues, Task},
    protocol::{Launch, Seal},
};

pub const DATA: &str = "data";
pub const LOGS: &str = "logs";
/// What the agent writes for the tasks. It may hold secrets, so it goes when the allocation ends.
pub const INPUTS: &str = "inputs";
pub const VOLUMES: &str = "volumes";
pub const CONTAINERS: &str = "containers";
/// The extension of the files in `CONTAINERS` that name a task's image.
pub const PIN: &str = "image";
const RECORD: &str = "record";
/// The record's name once the servers know of the end.
const HISTORY: &str = "history";

const KEPT_FOR: Duration = Duration::from_hours(72);
const KEPT_PER_INSTANCE: usize = 5;
const KEPT_PER_NODE: usize = 200;
/// So long a run is safe from the node's limit, since its successor may be about to take over its data.
const SPARED_FOR: Duration = Duration::from_mins(10);

/// One allocation's share of a `Launch`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AllocId,
    pub key: Key,
    pub kind: JobKind,
    pub revision: u32,
    pub config: Arc<Config>,
    #[serde(default)]
    pub seal: Seal,
    pub secrets: Arc<SecretValues>,
    pub ports: Vec<u16>,
    pub inherits: Option<u32>,
}

/// A name from the servers, made safe to use in a path.
pub fn file_name(name: &str) -> String {
    name.chars().take(63).map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect()
}

/// How the supervisor's names for an allocation's processes begin.
pub fn process_prefix(id: AllocId) -> String {
    format!("{}-{}-{}.", id.job, id.instance, id.run)
}

impl Assignment {
    pub fn of(Launch { job, key, kind, revision, config, seal, secrets, runs }: Launch) -> impl Iterator<Item = Self> {
        let secrets = Arc::new(secrets);
        runs.into_iter().map(move |run| Self {
            id: AllocId { job, instance: run.instance, run: run.run },
            key: key.clone(),
            kind,
            revision,
            config: config.clone(),
            seal: seal.clone(),
            secrets: secrets.clone(),
            ports: run.ports,
            inherits: run.inherits,
        })
    }

    /// As `kubectl get allocations` shows it.
    pub fn name(&self) -> String {
        format!("{}-{}-{}", file_name(&self.key.name), self.id.instance, self.id.run)
    }

    pub fn process_name(&self, task: &Task) -> String {
        process_prefix(self.id) + &file_name(&task.name)
    }

    pub fn named_ports(&self) -> impl Iterator<Item = (&str, u16)> {
        self.config.template.ports().map(|port| port.name.as_str()).zip(self.ports.iter().copied())
    }
}

#[derive(Serialize, Deserialize)]
enum Record {
    Live { assignment: Box<Assignment>, progress: Progress },
    Ended { report: Report, at: SystemTime },
}

struct Ended {
    dir: PathBuf,
    report: Report,
    at: SystemTime,
    recorded: bool,
}

/// The allocations that have not ended, and the ends that the servers do not know of.
type Found = (Vec<(Assignment, Progress)>, Vec<Report>);

pub struct Store {
    root: PathBuf,
    ended: Mutex<BTreeMap<AllocId, Ended>>,
}

impl Store {
    pub fn open(data_dir: &Path) -> Result<Self, DiskError> {
        let root = data_dir.join("allocations");
        disk::make_dir(&root, 0o711)?;
        Ok(Self { root, ended: Mutex::default() })
    }

    pub fn dir(&self, assignment: &Assignment) -> PathBuf {
        self.root.join(format!("{}_{}_{}", file_name(&assignment.key.namespace), assignment.name(), assignment.id.job))
    }

    pub fn load(&self) -> Result<Found, DiskError> {
        let (mut live, mut unrecorded) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&self.root).map_err(at(&self.root))? {
            let dir = entry.map_err(at(&self.root))?.path();
            let recorded = dir.join(HISTORY).exists();
            match disk::load(&dir.join(if recorded { HISTORY } else { RECORD })) {
                Ok(Some(Record::Live { assignment, progress })) if !recorded => live.push((*assignment, progress)),
                // Its end could not be written, but the servers have it.
                Ok(Some(Record::Live { .. })) => drop(disk::remove_tree(&dir)),
                Ok(Some(Record::Ended { report, at })) => {
                    unrecorded.extend((!recorded).then(|| report.clone()));
                    self.ended.lock().insert(report.id, Ended { dir, report, at, recorded });
                }
                // Nothing is started or inherited before the record is written.
                Ok(None) if !dir.join(DATA).exists() => drop(disk::remove_tree(&dir)),
                Ok(None) => tracing::error!("{} has no record; it is left as it is", dir.display()),
                Err(cause @ DiskError::Newer(_)) => return Err(cause),
                Err(cause) => tracing::error!("{cause}; the allocation is taken up again when the servers name it"),
            }
        }
        Ok((live, unrecorded))
    }

    pub fn save(&self, assignment: &Assignment, progress: Progress) -> Result<(), DiskError> {
        self.write(&self.dir(assignment), &Record::Live { assignment: Box::new(assignment.clone()), progress })
    }

    fn write(&self, dir: &Path, record: &Record) -> Result<(), DiskError> {
        let is_new = !dir.exists();
        if is_new {
            disk::make_dir(dir, 0o700)?;
        }
        disk::save(&dir.join(RECORD), record, Survives::PowerLoss)?;
        if is_new { disk::sync_parent(dir).map_err(at(dir)) } else { Ok(()) }
    }

    /// Replaces the record with one that holds no secrets.
    pub fn end(&self, assignment: &Assignment, report: Report) -> Result<(), DiskError> {
        let (dir, now) = (self.dir(assignment), SystemTime::now());
        let cleared = [INPUTS, CONTAINERS, VOLUMES].map(|name| disk::remove_tree(&dir.join(name)).map_err(at(&dir)));
        let written = self.write(&dir, &Record::Ended { report: report.clone(), at: now });
        self.ended.lock().insert(report.id, Ended { dir, report, at: now, recorded: false });
        cleared.into_iter().fold(written, Result::and)
    }

    pub fn recorded_ends(&self) -> Vec<Report> {
        self.ended.lock().values().filter(|ended| ended.recorded).map(|ended| ended.report.clone()).collect()
    }

    pub fn end_of(&self, id: AllocId) -> Option<Report> {
        self.ended.lock().get(&id).map(|ended| ended.report.clone())
    }

    pub fn dir_of_ended(&self, id: AllocId) -> Option<PathBuf> {
        self.ended.lock().get(&id).map(|ended| ended.dir.clone())
    }

    /// The servers have recorded its end, so it is never reported again.
    pub fn retire(&self, id: AllocId) {
        if let Some(ended) = self.ended.lock().get_mut(&id).filter(|ended| !ended.recorded) {
            ended.recorded = true;
            let _ = fs::rename(ended.dir.join(RECORD), ended.dir.join(HISTORY));
        }
    }

    /// The directory that has the data of the run to inherit from. If that run never started, it is an earlier one's.
    pub fn bequest(&self, assignment: &Assignment) -> Option<PathBuf> {
        let runs = AllocId { run: 0, ..assignment.id }..=AllocId { run: assignment.inherits?, ..assignment.id };
        self.ended.lock().range(runs).rev().map(|(_, ended)| &ended.dir).find(|dir| dir.join(DATA).exists()).cloned()
    }

    pub fn pins(&self) -> Vec<PathBuf> {
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = list(&self.root).flat_map(|dir| list(&dir.join(CONTAINERS)));
        files.filter(|path| path.extension().is_some_and(|end| end == PIN)).collect()
    }

    pub fn sweep(&self, now: SystemTime) {
        let doomed: Vec<_> = {
            let mut ended = self.ended.lock();
            let times = ended.iter().filter(|(_, run)| run.recorded).map(|(id, run)| (run.at, *id));
            outdated(times.collect(), now).iter().filter_map(|id| ended.remove(id)).collect()
        };
        for Ended { dir, .. } in doomed {
            // The data goes first, so that an interrupted removal is taken up again.
            if let Err(cause) = disk::remove_tree(&dir.join(DATA)).and_then(|()| disk::remove_tree(&dir)) {
                tracing::warn!("cannot remove {}: {cause}", dir.display());
            }
        }
    }
}

fn outdated(mut runs: Vec<(SystemTime, AllocId)>, now: SystemTime) -> Vec<AllocId> {
    runs.sort_by_key(|&run| std::cmp::Reverse(run));
    let (mut kept, mut kept_of) = (0, BTreeMap::new());
    runs.retain(|(ended_at, id)| {
        let age = now.duration_since(*ended_at).unwrap_or_default();
        let siblings = kept_of.entry((id.job, id.instance)).or_insert(0);
        let goes = age > KEPT_FOR || *siblings >= KEPT_PER_INSTANCE || (kept >= KEPT_PER_NODE && age > SPARED_FOR);
        *siblings += usize::from(!goes);
        kept += usize::from(!goes);
        goes
    });
    runs.into_iter().map(|(_, id)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::JobId;

    #[test]
    fn old_runs_are_bounded_by_instance_by_node_and_by_age() {
        let start = SystemTime::UNIX_EPOCH;
        let id = |instance, run| AllocId { job: JobId(1), instance, run };
        let reruns: Vec<_> = (1..=7).map(|run| (start, id(0, run))).collect();
        assert_eq!(outdated(reruns.clone(), start), [id(0, 2), id(0, 1)]);
        assert_eq!(outdated(reruns, start + KEPT_FOR * 2).len(), 7);
        let many: Vec<_> = (0..300).map(|instance| (start, id(instance, 1))).collect();
        assert_eq!(outdated(many.clone(), start + SPARED_FOR), []);
        assert_eq!(outdated(many, start + SPARED_FOR * 2).len(), 300 - KEPT_PER_NODE);
    }
}
