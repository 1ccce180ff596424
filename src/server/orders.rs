//! What a node has to be told.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    api::{
        AllocId, Fingerprint, JobId, Report, SecretValues, SourceKind, Template, Trouble, contents_used, encoded_len,
    },
    leader::{Request, ask},
    protocol::{Launch, MAX_MESSAGE_BYTES, Orders, Run, Seal, Stamp},
    raft::Raft,
    state::{Node, State},
};

/// A launch may carry large ConfigMaps, and a message has a size limit.
const LAUNCH_BYTES_PER_MESSAGE: usize = 1 << 20;
/// No job is registered with so much, but its Secrets may have grown since.
const MAX_SECRET_BYTES: usize = MAX_MESSAGE_BYTES / 2;
/// The session hears no heartbeat while it waits for Secrets.
const SECRETS_TIMEOUT: Duration = Duration::from_secs(2);

pub fn stamp(state: &State) -> Stamp {
    Stamp { epoch: state.epoch, index: state.index }
}

/// How far one session has got.
#[derive(Default)]
pub struct Cursor {
    sent_through: u64,
    /// Starts that are to be sent, or sent again, once their Secrets can be had.
    withheld: BTreeSet<AllocId>,
}

impl Cursor {
    pub fn is_withholding(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// A start may have failed for a pull secret that has been corrected since, so its order is given again.
    pub fn repeat_failed_starts(&mut self, reports: &[Report]) {
        let failed = |report: &&Report| {
            report.cause.as_ref().is_some_and(|cause| matches!(cause.trouble, Trouble::StartFailed(_)))
        };
        self.withheld
            .extend(reports.iter().filter(failed).filter(|report| !report.state.has_ended()).map(|report| report.id));
    }

    /// The orders given since the last call. The first call gives the node's whole set. There is at least one message,
    /// and the stops are in the first.
    pub fn advance(
        &mut self,
        state: &State,
        node: &Node,
        seal: impl Fn(JobId, u32, &Fingerprint) -> Seal,
    ) -> Vec<Orders> {
        let empty = || Orders { stamp: stamp(state), ..Orders::default() };
        let (mut messages, mut orders, mut bytes) = (Vec::new(), empty(), 0);
        let (since, withheld) =
            (std::mem::replace(&mut self.sent_through, state.index), std::mem::take(&mut self.withheld));
        let mut stop: Vec<_> = node.abandoned.iter().filter(|slot| slot.ordered > since).map(|slot| slot.id).collect();
        for id in
            node.slots.iter().filter(|slot| slot.ordered > since || withheld.contains(&slot.id)).map(|slot| slot.id)
        {
            let Some((job, alloc)) = state.jobs.get(&id.job).zip(state.alloc(id)) else { continue };
            let Some(shape) = job.shape(alloc.revision, id.instance).filter(|_| !alloc.stopping) else {
                stop.extend(alloc.stopping.then_some(id));
                continue;
            };
            let run =
                Run { instance: id.instance, run: id.run, ports: alloc.ports().to_vec(), inherits: alloc.inherits() };
            if let Some(launch) = orders.start.last_mut().filter(|launch| Arc::ptr_eq(&launch.config, &shape.config)) {
                launch.runs.push(run);
                continue;
            }
            if bytes >= LAUNCH_BYTES_PER_MESSAGE {
                messages.push(std::mem::replace(&mut orders, empty()));
                bytes = 0;
            }
            let secret_bytes = if secret_names(&shape.config.template).is_empty() { 0 } else { MAX_SECRET_BYTES };
            bytes += shape.fingerprint.bytes + secret_bytes;
            orders.start.push(Launch {
                job: job.id,
                key: (*job.key).clone(),
                kind: job.spec.kind,
                revision: alloc.revision,
                config: shape.config.clone(),
                seal: seal(job.id, alloc.revision, &shape.fingerprint),
                secrets: SecretValues::default(),
                runs: vec![run],
            });
        }
        messages.push(orders);
        messages[0].stop = stop;
        messages
    }

    /// Adds the Secrets' values, which only the leader knows. A start whose Secret cannot be had waits.
    pub async fn add_secrets(&mut self, raft: &Raft, messages: &mut [Orders]) {
        let deadline = tokio::time::Instant::now() + SECRETS_TIMEOUT;
        for orders in messages {
            for mut launch in std::mem::take(&mut orders.start) {
                let names = secret_names(&launch.config.template);
                if !names.is_empty() {
                    let found = tokio::time::timeout_at(deadline, Box::pin(secrets_for(raft, &launch, names))).await;
                    let Ok(Some(found)) = found else {
                        self.withheld.extend(launch.ids());
                        continue;
                    };
                    launch.secrets = found;
                }
                orders.start.push(launch);
            }
        }
    }
}

fn secret_names(template: &Template) -> BTreeSet<String> {
    let secrets = template.references().into_iter().filter(|reference| reference.kind == SourceKind::Secret);
    secrets.map(|reference| reference.name.to_owned()).collect()
}

async fn secrets_for(raft: &Raft, launch: &Launch, names: BTreeSet<String>) -> Option<SecretValues> {
    let request = Request::Secrets { namespace: launch.key.namespace.clone(), names: names.into_iter().collect() };
    let found = ask(raft, request).await.ok()?;
    let used = contents_used(&launch.config.template, SourceKind::Secret, &found.secrets.0).ok()?;
    (encoded_len(&used) <= MAX_SECRET_BYTES).then_some(SecretValues(used))
}
