use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{Decision, collect_garbage, jobs::tend_job, nodes::tend_node};
use crate::{
    api::JobId,
    state::{Changes, Command, Job, NodeId, Set, State, Time},
};

/// A look at an update reads each instance in flight that is ready, until it has been so for long enough. So a job
/// rests for a millisecond for each so many in flight, and the next look finds more to judge.
const FLIGHTS_PER_MILLI: usize = 1000;
const LONGEST_REST_MILLIS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Job(JobId),
    Node(NodeId),
    Garbage,
}

/// Which subjects to look at, and when. It holds nothing that the state does not imply.
pub struct Agenda {
    leading_since: Time,
    dirty: BTreeSet<Subject>,
    alarms: BTreeSet<(Time, Subject)>,
    alarm_of: BTreeMap<Subject, Time>,
    /// Jobs whose update may be waiting for an instance that is pinned to a node, and has nothing on it.
    following_nodes: BTreeSet<JobId>,
    /// With a beginning, so that a clock that is turned back ends them.
    rests: BTreeMap<Subject, Range<Time>>,
}

impl Agenda {
    pub fn new(leading_since: Time) -> Self {
        let (dirty, alarms, alarm_of, following_nodes, rests) = Default::default();
        Self { leading_since, dirty, alarms, alarm_of, following_nodes, rests }
    }

    pub fn note(&mut self, state: &State, changes: &Changes) {
        if changes.everything {
            self.dirty.extend(state.jobs.keys().copied().map(Subject::Job));
            self.dirty.extend(state.nodes.keys().copied().map(Subject::Node));
            self.dirty.insert(Subject::Garbage);
        }
        if !changes.nodes.is_empty() {
            self.dirty.extend(std::mem::take(&mut self.following_nodes).into_iter().map(Subject::Job));
        }
        self.dirty.extend(changes.jobs.iter().copied().map(Subject::Job));
        self.dirty.extend(changes.any_node().map(Subject::Node));
    }

    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// The commands that are due. Call it again once they are applied or have failed; it then looks at their subjects
    /// anew. `mass_silence` is what the heartbeats say, which is ahead of the state.
    pub fn decide(&mut self, state: &State, now: Time, mass_silence: bool) -> Vec<Command> {
        self.dirty.extend(self.alarms.iter().take_while(|(at, _)| *at <= now).map(|(_, subject)| *subject));
        let mut commands = Vec::new();
        self.rests.retain(|_, rest| rest.contains(&now));
        for subject in std::mem::take(&mut self.dirty) {
            let decision = match subject {
                _ if let Some(rest) = self.rests.get(&subject) => {
                    Some(Decision { commands: Vec::new(), wake_at: Some(rest.end) })
                }
                Subject::Job(id) => state.jobs.get(&id).map(|job| {
                    let follows = job.active_update.is_some() && !job.tally[Set::Displaced].is_empty();
                    self.following_nodes.extend(follows.then_some(id));
                    self.rests.extend(rest_of(state, job, now).map(|rest| (subject, rest)));
                    tend_job(state, job, now)
                }),
                Subject::Node(id) => {
                    state.nodes.get(&id).map(|node| tend_node(state, node, now, self.leading_since, mass_silence))
                }
                Subject::Garbage => Some(collect_garbage(state, now)),
            };
            let decision = decision.unwrap_or_default();
            if let Some(at) = self.alarm_of.remove(&subject) {
                self.alarms.remove(&(at, subject));
            }
            if let Some(at) = decision.wake_at {
                self.alarm_of.insert(subject, at);
                self.alarms.insert((at, subject));
            }
            if !decision.commands.is_empty() && subject != Subject::Garbage {
                self.dirty.insert(subject);
            }
            commands.extend(decision.commands);
        }
        commands
    }
}

fn rest_of(state: &State, job: &Job, now: Time) -> Option<Range<Time>> {
    let millis = (state.active_update(job)?.pass().in_flight.len() / FLIGHTS_PER_MILLI).min(LONGEST_REST_MILLIS);
    (millis > 0).then(|| now..Time(now.0 + millis as i64))
}
