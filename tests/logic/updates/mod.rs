//! Unless a test says otherwise, a task is ready a second after its start and stops in one, and is done after five more.

mod actions;
mod canary;
mod controls;
mod failures;
mod nodes;
mod rollback;
mod scaling;
mod sources;
mod surge;
mod system;
mod window;

use windlass::{api::UpdatePhase, rollout::update_wait};

use crate::world::{Behaviour, World};

/// Four nodes on which the job `web` is ready. The programs `crashes` and `hangs` never get ready.
pub fn deployed(spec: &str) -> World {
    let mut world = World::with_nodes(4);
    world.programs.set("crashes", Behaviour::CRASHES);
    world.programs.set("hangs", Behaviour::NEVER_READY);
    world.apply("web", spec);
    world.settle();
    world
}

/// What could be seen of `web` while something went on.
pub struct Course {
    pub seconds: u32,
    pub fewest_serving: usize,
    pub most_running: usize,
    /// The instances that got a new run, in order.
    pub started: Vec<u32>,
}

impl World {
    #[track_caller]
    pub fn watch_until(&mut self, mut reached: impl FnMut(&Self) -> bool) -> Course {
        let (earlier, mut fewest_serving, mut most_running) = (self.runs.len(), usize::MAX, 0);
        let seconds = self.run_until(|world| {
            fewest_serving = fewest_serving.min(world.serving("web"));
            most_running = most_running.max(world.running("web").len());
            reached(world)
        });
        let mut new: Vec<_> = self.runs[earlier..].iter().filter(|run| run.job == "web").collect();
        new.sort_by_key(|run| (run.started, run.id));
        Course { seconds, fewest_serving, most_running, started: new.iter().map(|run| run.id.instance).collect() }
    }

    /// Runs until an update is in `phase`, and fails if it ends in another.
    #[track_caller]
    pub fn reach(&mut self, update: &str, phase: UpdatePhase) -> Course {
        let course = self.watch_until(|world| world.phase(update) == phase || world.phase(update).has_ended());
        assert_eq!(self.phase(update), phase, "{:#?}\n{}", self.update(update), self.describe());
        course
    }

    pub fn phase(&self, update: &str) -> UpdatePhase {
        self.update(update).phase()
    }

    fn in_flight(&self, update: &str) -> Vec<u32> {
        self.update(update).pass().in_flight.numbers().iter().collect()
    }

    /// The instances that failed on the way forward.
    fn failed(&self, update: &str) -> Vec<u32> {
        self.update(update).forward.failed.iter().collect()
    }

    /// Why the first of those failed.
    fn failure(&self, update: &str) -> String {
        let first = &self.update(update).forward.failures[0];
        format!("{}: {}", first.reason, first.message)
    }

    fn waits_for(&self, update: &str) -> String {
        update_wait(&self.state, self.job("web"), self.update(update), self.now).unwrap().to_string()
    }

    /// Each instance's goal revision.
    fn revisions(&self) -> Vec<u32> {
        let job = self.job("web");
        job.desired().iter().map(|number| job.instances.get(number).unwrap().revision).collect()
    }

    fn stop_instances(&mut self, instances: &str) {
        self.apply_update("stop", &format!("{{job: web, action: Stop, instances: '{instances}'}}"));
        self.reach("stop", UpdatePhase::Succeeded);
    }

    /// Silences an instance's node until it is Down, and returns its name.
    pub fn lose_node_of(&mut self, instance: usize) -> String {
        let node = self.nodes_of("web").remove(instance);
        self.silence(&node);
        self.run_until(|world| world.node(&node).machine.phase == windlass::api::NodePhase::Down);
        node
    }
}
