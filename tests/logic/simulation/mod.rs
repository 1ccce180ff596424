//! One seed decides what users do and what goes wrong. The audit checks every command, and the machines every start and
//! stop; then the faults end, and the cluster has to converge.
//!
//! `WINDLASS_SEEDS=0..5000` runs many seeds and lists those that fail. `WINDLASS_SEEDS=7` runs one, and if it fails,
//! prints what happened with the whole log.

mod audit;
mod chaos;
mod disaster;
mod ending;
mod hosts;
mod servers;
mod truth;
mod turns;
mod users;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use fastrand::Rng;
use windlass::state::{Changes, Command, Job, State, Take, UpdateFailure};

use self::{
    audit::Audit,
    hosts::Host,
    servers::{Connection, Health, Server},
};
use crate::world::{DAWN, Leader, World, key};

/// A simulation in which nothing happens would pass too.
const MUST_BE_SEEN: [&str; 17] = [
    "Rollout RolledBack",
    "Rollout Failed",
    "Rollout Aborted",
    "Rollback Succeeded",
    "Restart Succeeded",
    "Stop Succeeded",
    "blocked update",
    "relapsed update",
    "AdvanceDrain",
    "EmptyNode",
    "Launch",
    "PurgeJob",
    "ExpireJob",
    "given up",
    "surge",
    "forgotten",
    "gang's hold",
];

#[derive(Clone, Copy, PartialEq)]
enum Plot {
    Faults,
    /// At one point the servers also lose their disks.
    Disaster,
}

struct Simulation {
    /// The leader, the clock, the users' objects, and all that has run. Its ideal agents are not used.
    world: World,
    servers: [Server; 2],
    hosts: Vec<Host>,
    /// Connections that their agents have left.
    half_open: Vec<Connection>,
    /// Commands that were proposed and are slow to reach the log.
    delayed: Vec<Command>,
    audit: Rc<RefCell<Audit>>,
    rng: Rng,
    /// Everyone takes their turn, and no message is lost.
    is_steady: bool,
    /// The long-running jobs of this seed.
    services: Vec<&'static str>,
    /// What happened, each with the length of the log before it.
    story: Vec<(usize, String)>,
    /// Makes names unique.
    serial: u32,
}

#[test]
fn random_edits_and_faults_break_no_promise_and_everything_converges() {
    run_seeds(0..300, Plot::Faults, &MUST_BE_SEEN);
}

#[test]
fn a_recovery_amid_them_stops_no_healthy_task_and_breaks_no_promise() {
    run_seeds(0..60, Plot::Disaster, &["Adopt", "WriteOffJob"]);
}

fn run_seeds(usual: Range<u64>, plot: Plot, must_be_seen: &[&str]) {
    let seeds = std::env::var("WINDLASS_SEEDS").map_or(usual.clone(), |text| {
        let number = |digits: &str| digits.parse::<u64>().expect("WINDLASS_SEEDS is a number or a range like 0..100");
        text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
    });
    let (mut seen, mut failed) = (BTreeMap::new(), Vec::new());
    for seed in seeds.clone() {
        let mut simulation = Simulation::new(seed);
        if catch_unwind(AssertUnwindSafe(|| simulation.play(plot))).is_err() {
            eprintln!("WINDLASS_SEEDS={seed} failed");
            failed.push(seed);
            if seeds == (seed..seed + 1) {
                simulation.tell_the_story();
            }
        }
        simulation.count_sights(&mut seen);
    }
    println!("seeds {seeds:?}: {seen:?}");
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
    let missed: Vec<_> =
        must_be_seen.iter().filter(|sight| seen.get(**sight).is_none_or(|count| *count == 0)).collect();
    assert!(seeds != usual || missed.is_empty(), "the seeds no longer lead to {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_log() {
    let [one, other] = [(); 2].map(|()| {
        let mut simulation = Simulation::new(1);
        simulation.play(Plot::Disaster);
        simulation.world.log
    });
    assert!(one.len() > 50 && one == other);
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (mut rng, mut world, audit) = (Rng::with_seed(seed), World::new(), Rc::<RefCell<Audit>>::default());
        let auditor = audit.clone();
        world.observer =
            Some(Box::new(move |before, command, after| auditor.borrow_mut().check(before, command, after)));
        let host = |number| Host::new(format!("n{number}"), if number < 2 { "volumes: [data]" } else { "{}" });
        let hosts = (0..rng.u32(3..6)).map(host).collect();
        let (servers, half_open, delayed, services, story, serial) = Default::default();
        Self { world, servers, hosts, half_open, delayed, audit, rng, is_steady: true, services, story, serial }
    }

    fn play(&mut self, plot: Plot) {
        self.deploy();
        // Seeds differ in their mix, since some faults need a run of like events.
        let (edits, batches) = (self.pick(&[1, 3, 6]), self.pick(&[0, 1, 3]));
        let events = self.rng.u32(10..50);
        let (backup_at, disaster_at, mut backup) =
            (self.rng.u32(..events), (plot == Plot::Disaster).then(|| self.rng.u32(..events)), State::default());
        let mut is_hasty = false;
        for number in 0..events {
            let index = self.world.log.len();
            if number == backup_at {
                backup = self.world.state.clone();
            }
            if Some(number) == disaster_at && self.rng.bool() {
                self.delete_a_batch_of(&backup);
            }
            let in_flight = if is_hasty { self.world.leader.plan(&self.world.state, self.world.now) } else { None };
            let event = match self.rng.u32(..edits + batches + 4) {
                _ if Some(number) == disaster_at => self.disaster_strikes(backup.clone()),
                draw if draw < edits => self.edit_a_service(),
                draw if draw < edits + batches => self.edit_a_batch(),
                _ => self.fault_strikes(),
            };
            self.story.push((index, event));
            in_flight
                .into_iter()
                .filter(|_| Some(number) != disaster_at)
                .for_each(|plans| drop(self.world.submit(plans)));
            // The next event then falls between the scheduler's read and its write.
            is_hasty = self.rng.u32(..4) == 0;
            if is_hasty {
                continue;
            }
            let seconds = self.pick(&[0, 1, 2, 4, 8, 20]);
            self.stumble_on(seconds);
            if self.rng.u32(..8) == 0 {
                self.check_that_nothing_is_overlooked();
            }
        }
        self.note("the faults end");
        self.heal();
        self.note("every program works");
        self.reach_goals();
        self.note("every job gets a good template");
        self.converge();
        (0..self.servers.len()).for_each(|server| self.check_replica(server));
    }

    /// Agents and servers must agree. A leader that waits for events must have done all that a new one, which looks at
    /// everything, would do.
    fn check_that_nothing_is_overlooked(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.watch_tasks(&mut self.world));
        self.react();
        let world = &self.world;
        self.hosts.iter().filter(|host| self.is_in_touch(host)).for_each(|host| truth::check_agreement(host, world));
        let mut all = Changes { jobs: world.state.jobs.keys().copied().collect(), ..Changes::default() };
        world.state.nodes.keys().for_each(|node| all.nodes.insert(*node));
        let mut successor = Leader::elect(&world.state, world.now);
        successor.note(&world.state, &all);
        let mut due = successor.decide(&world.state, world.now);
        due.retain(|command| match command {
            // An unchanged instance that waits for a slot can become trusted meanwhile. No alarm is set for that, since
            // those in flight have theirs.
            Command::AdvanceUpdate { key, progress, .. } => {
                let only_records =
                    progress.verdicts.is_empty() && matches!(progress.takes[..], [(_, Take::Record), ..]);
                !only_records || world.state.updates[key].pass().in_flight.is_empty()
            }
            other => !matches!(other, Command::CollectGarbage { .. }),
        });
        assert!(due.is_empty(), "the leader overlooks something: {due:?}\n{}", world.describe());
    }

    fn is_in_touch(&self, host: &Host) -> bool {
        let connection = host.line.as_ref().filter(|_| !host.is_cut_off).map(|line| &line.connection);
        connection.is_some_and(|one| !one.is_closed && self.servers[one.server].health == Health::Well)
    }

    /// How the updates ended, and what else happened that the seeds are there to bring about.
    fn count_sights(&self, seen: &mut BTreeMap<String, usize>) {
        let mut count = |sight: &str, times: usize| *seen.entry(sight.into()).or_default() += times;
        for update in self.world.state.updates.values() {
            count(&format!("{:?} {:?}", update.spec.action, update.phase()), 1);
            count("blocked update", (update.failure == Some(UpdateFailure::Blocked)).into());
            count("relapsed update", (!update.forward.relapses.is_empty()).into());
        }
        self.world.log.iter().for_each(|entry| count(&entry.kind, 1));
        let audit = self.audit.borrow();
        count("commands", self.world.log.len());
        count("starts", self.world.runs.len());
        count("seconds", (self.world.now.millis_since(DAWN) / 1000) as usize);
        count("given up", audit.warrants.given_up.len());
        count("surge", audit.warrants.surges.len());
        count("forgotten", audit.warrants.forgotten.len());
        count("gang's hold", audit.has_seen_a_hold.into());
    }

    fn note(&mut self, event: &str) {
        self.story.push((self.world.log.len(), event.into()));
    }

    fn tell_the_story(&self) {
        let (mut story, commands) = (self.story.iter().peekable(), self.world.last_commands(usize::MAX));
        for (index, (entry, command)) in (1..).zip(self.world.log.iter().zip(commands)) {
            while let Some((_, event)) = story.next_if(|(after, _)| *after < index) {
                eprintln!("* {event}");
            }
            eprintln!("  #{index} {}s {:.600}", entry.at.millis_since(DAWN) / 1000, format!("{command:?}"));
        }
        story.for_each(|(_, event)| eprintln!("* {event}"));
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    fn find(&self, job: &str) -> Option<&Job> {
        self.world.state.job_named(&key(job)).map(|job| &**job)
    }

    fn open_updates(&self) -> Vec<String> {
        let open = self.world.state.updates.iter().filter(|(_, update)| update.end.is_none());
        open.map(|(key, _)| key.name.clone()).collect()
    }

    fn unique(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }
}
