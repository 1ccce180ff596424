//! The servers lose their disks, and begin a new epoch from a backup or from nothing. The steps follow
//! `controller::kube::recall` and `server::inventory`. Every node answers the roll call.

use std::mem;

use windlass::{
    api::{Holding, JobSpec, NodePhase},
    controller::status::{job_status, recollection},
    state::{Command, Job, RunResult, State},
};

use super::{Simulation, servers::Server};

impl Simulation {
    pub(super) fn disaster_strikes(&mut self, backup: State) -> String {
        let event = format!("the servers lose their disks, and have a backup of index {}", backup.index);
        let lost = mem::replace(&mut self.world.state, backup);
        self.world.state.begin_epoch(lost.epoch + 1);
        self.servers = [(); 2].map(|()| Server { state: self.world.state.clone(), ..Server::default() });
        (self.half_open, self.delayed) = Default::default();
        self.hosts.iter_mut().for_each(|host| (host.line, host.is_cut_off) = (None, false));

        // Until all have answered, the books hold what the backup says beside what really runs.
        self.world.checks = false;
        self.read_objects(&lost);
        let mut order: Vec<_> = (0..self.hosts.len()).collect();
        self.rng.shuffle(&mut order);
        order.into_iter().for_each(|host| self.take_inventory(host));
        self.world.checks = true;
        self.world.submit(Command::EndRollCall {}).unwrap();
        self.check_that_healthy_tasks_go_on(&lost);

        let gone =
            self.world.state.nodes.values().filter(|node| self.hosts.iter().all(|host| host.name != node.name()));
        let gone: Vec<_> = gone.map(|node| Command::DeregisterNode { node: node.id }).collect();
        let deleted = lost.jobs.values().filter(|job| job.deleting).map(|job| Command::DeregisterJob { job: job.id });
        gone.into_iter().chain(deleted).for_each(|command| drop(self.world.submit(command)));
        // A success that only such a machine knew of is lost.
        let unwitnessed = self.world.runs.iter().filter(|run| self.hosts.iter().all(|host| host.name != run.node));
        self.audit.borrow_mut().warrants.given_up.extend(unwitnessed.map(|run| run.id));
        self.world.elect();
        event
    }

    fn read_objects(&mut self, lost: &State) {
        let (world, backup) = (&mut self.world, self.servers[0].state.clone());
        for job in backup.jobs.keys().filter(|job| !lost.jobs.contains_key(*job)) {
            // A schedule's runs may have gone with it.
            drop(world.submit(Command::WriteOffJob { job: *job }));
        }
        for (key, update) in &backup.updates {
            if lost.updates.get(key).is_none_or(|later| later.created != update.created) {
                drop(world.submit(Command::DeleteUpdate { key: key.clone(), created: update.created }));
            }
        }
        let (runs, others): (Vec<_>, Vec<_>) = lost.jobs.values().partition(|job| job.spec.from.is_some());
        for job in others.into_iter().chain(runs) {
            let (id, key, origin) = (job.id, (*job.key).clone(), job.origin.as_deref().cloned().unwrap_or_default());
            let (spec, sources) = (Box::new(written_spec(job)), world.sources.clone());
            world.submit(Command::RegisterJob { id, key, origin, spec, sources }).unwrap();
            let past = recollection(&job_status(lost, job), false, job.launched_by.is_some(), world.now);
            world.submit(Command::RecallJob { job: id, past }).unwrap();
        }
        let mut nodes = Vec::new();
        for host in &self.hosts {
            let machine = lost.node_named(&host.name).map_or_default(|node| (*node.machine).clone());
            let (name, origin, labels, spec) =
                (host.name.clone(), machine.origin, machine.operator_labels, machine.spec);
            world.submit(Command::ConfigureNode { name: name.clone(), origin, labels, spec }).unwrap();
            nodes.push((name, Default::default(), machine.phase == NodePhase::Ready));
        }
        world.submit(Command::BeginRollCall { nodes }).unwrap();
    }

    fn take_inventory(&mut self, position: usize) {
        self.register(self.hosts[position].registration()).unwrap();
        let (host, world) = (&mut self.hosts[position], &mut self.world);
        host.welcomed = Some(host.incarnation);
        let node = world.node(&host.name).id;
        for position in host.held.values() {
            let run = &world.runs[*position];
            let holdings = vec![Holding { id: run.id, revision: run.revision, ports: run.ports.clone() }];
            world.submit(Command::Adopt { node, config: run.config.clone(), holdings }).unwrap();
        }
        let recorded = world.runs.iter().filter(|run| run.node == host.name && !host.held.contains_key(&run.id));
        let reports = recorded.map(|run| run.report.clone()).chain(host.ledger.reports()).collect();
        world.submit(Command::CloseInventory { node, reports }).unwrap();
    }

    fn check_that_healthy_tasks_go_on(&self, lost: &State) {
        for run in self.world.runs.iter().filter(|run| run.serves()) {
            let Some(job) = lost.jobs.get(&run.id.job) else { continue };
            let current = job.instances.get(run.id.instance).and_then(|instance| instance.current());
            let was_wanted =
                current.is_some_and(|alloc| alloc.run == run.id.run) && job.desired().contains(run.id.instance);
            let goes_on = self.world.state.alloc(run.id).is_some_and(|alloc| alloc.is_active());
            // A copy that was given up may turn out to have done the work.
            let instance = self.world.state.jobs[&job.id].instances.get(run.id.instance);
            let is_done = instance.is_some_and(|instance| instance.result == Some(RunResult::Complete));
            assert!(
                goes_on || is_done || !was_wanted,
                "a recovery stops a task: {} {:?}\n{}",
                run.job,
                run.id,
                self.world.describe()
            );
        }
    }
}

/// A launched run's object names only its schedule.
fn written_spec(job: &Job) -> JobSpec {
    job.spec.from.clone().map_or_else(|| (*job.spec).clone(), |from| JobSpec { from: Some(from), ..JobSpec::default() })
}
