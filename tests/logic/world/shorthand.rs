//! Short ways to say and to see what placement tests are about.

use std::collections::BTreeMap;

use windlass::{
    api::{NodePhase, Offer, Summary},
    state::{Command, JobResult, Time},
};

use super::World;

impl World {
    /// Applies a job whose task has these requests. `rest` is more of its spec.
    #[track_caller]
    pub fn ask(&mut self, job: &str, requests: &str, rest: &str) {
        self.apply(job, &format!("{{template: {{tasks: [{{resources: {{requests: {{{requests}}}}}}}]}}, {rest}}}"));
    }

    /// Restarts a node's agent with another offer.
    pub fn change_offer(&mut self, name: &str, change: impl FnOnce(&mut Offer)) {
        let machine = self.node(name).machine.clone();
        let (name, key, mut facts) = (name.into(), machine.key.clone().unwrap(), machine.facts.clone().unwrap());
        change(&mut facts.offer);
        self.submit(Command::RegisterNode { name, key, incarnation: 1, previous_incarnation: None, facts }).unwrap();
    }

    /// How many of the job's instances run on each node that has any.
    pub fn spread_of(&self, job: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.nodes_of(job).into_iter().for_each(|node| *counts.entry(node).or_default() += 1);
        counts
    }

    /// Why the job waits for room; empty if it does not.
    pub fn why(&self, job: &str) -> String {
        self.state.evaluations.shortage(self.job(job).id).map_or_default(ToString::to_string)
    }

    pub fn fault(&self, job: &str) -> String {
        self.job(job).fault.as_ref().map_or_default(ToString::to_string)
    }

    pub fn summary(&self, job: &str) -> Summary {
        self.job(job).tally.summary()
    }

    pub fn result(&self, job: &str) -> Option<JobResult> {
        self.job(job).ending.map(|ending| ending.how)
    }

    pub fn is_pending(&self, job: &str) -> bool {
        self.state.evaluations.pending.contains_key(&self.job(job).id)
    }

    pub fn is_down(&self, node: &str) -> bool {
        self.node(node).machine.phase == NodePhase::Down
    }

    /// Deletes a job, lets it stop, and forgets it.
    #[track_caller]
    pub fn purge(&mut self, job: &str) {
        self.delete_job(job);
        self.run_until(|world| world.running(job).is_empty());
        self.submit(Command::PurgeJob { job: self.job(job).id }).unwrap();
    }

    /// Lets much time pass quickly: everything reacts once a minute.
    pub fn run_minutes(&mut self, minutes: u32) {
        for _ in 0..minutes {
            self.leap(60);
            self.react();
        }
    }

    pub fn set_clock(&mut self, time: &str) {
        self.now = Time::from(time.parse::<jiff::Timestamp>().unwrap());
        self.elect();
    }
}
