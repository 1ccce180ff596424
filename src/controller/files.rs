//! Intent from manifests on disk. What leaves the files is deleted.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;
use kube::ResourceExt;
use tokio::sync::watch;

use super::sources_of;
use crate::{
    api::{self, JobId, Key, stable_hash},
    leader::ValueSource,
    manifest::Manifests,
    raft::{ProposeError, Raft, Term},
    state::{Command, Origin, Set, State, sources_digest},
    tls::Secrets,
};

pub type Files = watch::Receiver<Arc<Manifests>>;

pub fn value_source(files: Files) -> ValueSource {
    Arc::new(move |kind, key| std::future::ready(Ok(files.borrow().values(kind, &key))).boxed())
}

/// A file has no UID, so what cannot change in an object stands for it: saving a change to that makes a new object.
fn origin(unchangeable: &impl serde::Serialize, generation: i64) -> Origin {
    let uid = format!("{:x}", stable_hash(&serde_json::to_vec(unchangeable).unwrap_or_default()));
    Origin { uid, generation, definition: "files".into() }
}

fn job_origin(spec: &api::JobSpec, generation: i64) -> Origin {
    let work = spec.kind.runs_to_completion() && !spec.is_blueprint();
    origin(&(spec.kind, &spec.from, work.then_some((&spec.template, &spec.overrides, &spec.placement))), generation)
}

/// Whether the state has taken in this job as the files have it.
pub fn is_registered(state: &State, job: &api::Job) -> bool {
    let held = state.job_named(&Key::of(job)).and_then(|job| job.origin.as_ref());
    held.is_some_and(|held| held.uid == job_origin(&job.spec, 0).uid)
}

pub async fn run(raft: Raft, term: Term, secrets: Secrets, mut files: Files, agents: u32) -> Result<!, ProposeError> {
    let mut feed = raft.subscribe();
    // Otherwise the first agent to join would get every instance.
    while feed.next().await.0.attendance.expected < agents && raft.state().jobs.is_empty() {}
    let mut registered = BTreeMap::new();
    loop {
        let (state, manifests) = (raft.state(), files.borrow_and_update().clone());
        let commands = [
            nodes(&state, &manifests),
            jobs(&state, &manifests, &secrets, &mut registered),
            updates(&state, &manifests),
        ];
        for command in commands.into_iter().find(|commands| !commands.is_empty()).unwrap_or_default() {
            if let Err(rejection) = term.propose(command).await?.outcome {
                tracing::warn!(%rejection, "a manifest was not taken");
            }
        }
        tokio::select! {
            _ = feed.next() => {}
            Ok(()) = files.changed() => {}
        }
    }
}

fn nodes(state: &State, manifests: &Manifests) -> Vec<Command> {
    let mut wanted: BTreeMap<_, _> =
        state.nodes.values().map(|node| (node.name().to_owned(), Default::default())).collect();
    wanted.extend(
        manifests
            .nodes
            .iter()
            .map(|node| &node.object)
            .map(|node| (node.name_any(), (node.labels().clone(), node.spec.clone()))),
    );
    wanted.retain(|name, (labels, spec)| {
        state.node_named(name).is_none_or(|node| (&node.machine.operator_labels, &node.machine.spec) != (labels, spec))
    });
    wanted
        .into_iter()
        .map(|(name, (labels, spec))| Command::ConfigureNode { name, origin: None, labels, spec })
        .collect()
}

fn jobs(
    state: &State,
    manifests: &Manifests,
    secrets: &Secrets,
    registered: &mut BTreeMap<Key, api::JobSpec>,
) -> Vec<Command> {
    let wanted: BTreeMap<_, _> = manifests.jobs.iter().map(|job| (Key::of(&job.object), &job.object)).collect();
    let mut commands = Vec::new();
    for job in state.jobs.values().filter(|job| job.origin.is_some()) {
        match wanted.get(&job.key) {
            // One that its TTL has deleted stays so while it is in the files, or it would run again and again.
            Some(object) if is_registered(state, object) && (!job.deleting || registered.contains_key(&job.key)) => {
                continue;
            }
            _ if !job.deleting => commands.push(Command::DeregisterJob { job: job.id }),
            _ if job.tally[Set::Live].is_empty() => commands.push(Command::PurgeJob { job: job.id }),
            _ => {}
        }
        registered.remove(&job.key);
    }
    for (key, object) in wanted {
        let held = state.job_named(&key);
        let sources = sources_of(&object.spec, secrets, |kind, name| manifests.values(kind, &key.sibling(name)));
        let is_current = registered.get(&key) == Some(&object.spec)
            && held.is_some_and(|job| job.sources_digest == sources_digest(&sources));
        if is_current || held.is_some_and(|job| job.deleting || !is_registered(state, object)) {
            continue;
        }
        if !object.spec.expose.is_empty() {
            tracing::warn!("job {key}: spec.expose makes no Service without Kubernetes; try `windlass dev --kube`");
        }
        let generation = held.and_then(|job| job.origin.as_ref()).map_or(0, |origin| origin.generation) + 1;
        registered.insert(key.clone(), object.spec.clone());
        let (id, origin) = (JobId(fastrand::u64(..)), job_origin(&object.spec, generation));
        commands.push(Command::RegisterJob { id, key, origin, spec: Box::new(object.spec.clone()), sources });
    }
    commands
}

fn updates(state: &State, manifests: &Manifests) -> Vec<Command> {
    let wanted: BTreeMap<_, _> =
        manifests.updates.iter().map(|update| (Key::of(&update.object), &update.object.spec)).collect();
    let origin = |spec: &api::UpdateSpec| {
        origin(&api::UpdateSpec { paused: false, abort: false, promote: 0, ..spec.clone() }, 1)
    };
    let controls = |spec: &api::UpdateSpec| (spec.paused, spec.abort, spec.promote);
    // A file may name an automatic update, to pause or promote it. It does not own that one.
    let gone = state.updates.iter().filter(|(key, update)| {
        !update.automatic && wanted.get(*key).is_none_or(|spec| update.origin.as_deref() != Some(&origin(spec)))
    });
    let mut commands: Vec<_> =
        gone.map(|(key, update)| Command::DeleteUpdate { key: key.clone(), created: update.created }).collect();
    for (key, spec) in wanted {
        let held = state.updates.get(&key);
        if held.is_none_or(|held| controls(&held.spec) != controls(spec)) {
            let origin = held
                .and_then(|held| held.origin.as_deref().filter(|_| held.automatic))
                .cloned()
                .unwrap_or_else(|| origin(spec));
            commands.push(Command::RegisterUpdate { key, origin, spec: Box::new(spec.clone()) });
        }
    }
    commands
}
