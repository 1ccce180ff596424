//! Agents that obey their orders, and tasks that only pretend to run.

use std::{collections::BTreeMap, sync::Arc};

use windlass::{
    api::{AllocId, Cause, Config, Report, RunState, Trouble},
    protocol::{Launch, Seal},
    server::Cursor,
    state::{State, Time},
};

/// How a program behaves. Times are seconds since its process started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Behaviour {
    pub ready_after: Option<u32>,
    /// When it exits, and with which code.
    pub exit: Option<(u32, i32)>,
    pub stop_seconds: u32,
}

impl Behaviour {
    /// Ready after a second, and stops in one. It never exits by itself.
    pub const HEALTHY: Self = Self { ready_after: Some(1), exit: None, stop_seconds: 1 };
    pub const NEVER_READY: Self = Self { ready_after: None, ..Self::HEALTHY };
    pub const CRASHES: Self = Self::NEVER_READY.exits_after(1, 1);

    pub const fn succeeds_after(seconds: u32) -> Self {
        Self::HEALTHY.exits_after(seconds, 0)
    }

    pub const fn fails_after(seconds: u32) -> Self {
        Self::HEALTHY.exits_after(seconds, 1)
    }

    pub const fn ready_after(seconds: u32) -> Self {
        Self { ready_after: Some(seconds), ..Self::HEALTHY }
    }

    pub const fn stops_in(seconds: u32) -> Self {
        Self { stop_seconds: seconds, ..Self::HEALTHY }
    }

    const fn exits_after(self, seconds: u32, code: i32) -> Self {
        Self { exit: Some((seconds, code)), ..self }
    }
}

/// Behaviours by program, which is the first word of the first task's command. A change takes hold of what runs too.
#[derive(Default)]
pub struct Programs(BTreeMap<(String, Option<u32>), Behaviour>);

impl Programs {
    pub fn set(&mut self, program: &str, behaviour: Behaviour) {
        self.0.insert((program.into(), None), behaviour);
    }

    pub fn set_for_instance(&mut self, program: &str, instance: u32, behaviour: Behaviour) {
        self.0.insert((program.into(), Some(instance)), behaviour);
    }

    fn of(&self, run: &Run) -> Behaviour {
        let mut own = self.0.iter().rev().filter(|((program, _), _)| program == run.program());
        let found = own.find(|((_, instance), _)| instance.is_none_or(|instance| instance == run.id.instance));
        found.map_or(Behaviour::HEALTHY, |(_, behaviour)| *behaviour)
    }
}

/// An allocation as it really ran, whatever the servers believe.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: AllocId,
    pub job: String,
    pub node: String,
    pub revision: u32,
    pub config: Arc<Config>,
    pub ports: Vec<u16>,
    pub inherits: Option<u32>,
    pub started: Time,
    /// When its agent got the order to stop it.
    pub signalled: Option<Time>,
    pub ended: Option<Time>,
    pub report: Report,
    is_batch: bool,
    /// When its process started, or will after a back-off.
    up_since: Time,
}

impl Run {
    pub fn all_of(launch: Launch, node: &str, now: Time) -> impl Iterator<Item = Self> {
        launch.runs.into_iter().map(move |run| {
            let id = AllocId { job: launch.job, instance: run.instance, run: run.run };
            Self {
                id,
                job: launch.key.name.clone(),
                node: node.into(),
                revision: launch.revision,
                config: launch.config.clone(),
                ports: run.ports,
                inherits: run.inherits,
                started: now,
                signalled: None,
                ended: None,
                report: Report::new(id, RunState::Starting),
                is_batch: launch.kind.runs_to_completion(),
                up_since: now,
            }
        })
    }

    pub fn program(&self) -> &str {
        &self.config.template.tasks[0].command[0]
    }

    pub fn serves(&self) -> bool {
        self.report.state == RunState::Ready && self.signalled.is_none()
    }

    /// Its process ends now.
    pub fn crash(&mut self, trouble: Trouble, now: Time) {
        self.blame(trouble);
        if self.is_batch {
            return self.end(RunState::Failed, now);
        }
        self.report.state = RunState::BackingOff;
        self.report.crashes += 1;
        self.report.crashes_in_a_row += 1;
        self.up_since = now.plus_millis(self.config.template.restart.back_off_millis(self.report.crashes_in_a_row));
    }

    /// As after a reboot, which is no crash of a Service.
    pub fn vanish(&mut self, now: Time) {
        if self.is_batch {
            return self.crash(Trouble::Vanished, now);
        }
        (self.report.state, self.up_since) = (RunState::Starting, now);
    }

    pub fn live_until(&mut self, now: Time, programs: &Programs) {
        if self.ended.is_some() {
            return;
        }
        let behaviour = programs.of(self);
        let has_passed = |seconds: u32| self.up_since.plus_seconds(seconds) <= now;
        match (self.signalled, behaviour.exit) {
            (Some(at), _) if at.plus_seconds(behaviour.stop_seconds) <= now => self.end(RunState::Stopped, now),
            (Some(_), _) => {}
            _ if now < self.up_since => {}
            (_, Some((after, 0))) if has_passed(after) && self.is_batch => self.end(RunState::Succeeded, now),
            (_, Some((after, code))) if has_passed(after) => self.crash(Trouble::Exited(code), now),
            _ if behaviour.ready_after.is_some_and(has_passed) => {
                self.report.crashes_in_a_row *= u32::from(!has_passed(60));
                self.report.state = RunState::Ready;
                self.report.cause = None;
            }
            _ => {
                if has_passed(1) && behaviour.ready_after.is_none() {
                    self.blame(Trouble::ProbeFailed("connection refused".into()));
                }
                self.report.state = RunState::Running;
            }
        }
    }

    fn blame(&mut self, trouble: Trouble) {
        self.report.cause = Some(Box::new(Cause { task: self.config.template.tasks[0].name.clone(), trouble }));
    }

    fn end(&mut self, state: RunState, now: Time) {
        self.report.state = state;
        self.ended = Some(now);
    }
}

pub struct Agent {
    pub name: String,
    /// Out of contact its tasks go on, and it neither hears nor says anything.
    pub in_contact: bool,
    /// Each allocation's position in the world's runs, and its last report.
    held: BTreeMap<AllocId, (usize, Option<Report>)>,
    obeyed_index: u64,
}

impl Agent {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), in_contact: true, held: BTreeMap::new(), obeyed_index: 0 }
    }

    /// A new session: it gets all its orders again, and reports all that it holds.
    pub fn reconnect(&mut self) {
        self.in_contact = true;
        self.obeyed_index = 0;
        self.held.values_mut().for_each(|(_, sent)| *sent = None);
    }

    pub(super) fn sync(&mut self, state: &State, programs: &Programs, runs: &mut Vec<Run>, now: Time) -> Vec<Report> {
        let mut news = if self.in_contact { self.obey(state, runs, now) } else { Vec::new() };
        self.held.retain(|_, (position, sent)| {
            let run = &mut runs[*position];
            run.live_until(now, programs);
            if self.in_contact && sent.as_ref() != Some(&run.report) {
                news.push(sent.insert(run.report.clone()).clone());
            }
            // It forgets a run only once the servers have recorded its end.
            run.ended.is_none() || !self.in_contact || state.alloc(run.id).is_some_and(|alloc| alloc.is_live())
        });
        news
    }

    /// Returns the answers to orders to stop what it does not have.
    fn obey(&mut self, state: &State, runs: &mut Vec<Run>, now: Time) -> Vec<Report> {
        let Some(node) = state.node_named(&self.name).filter(|node| node.load_modified != self.obeyed_index) else {
            return Vec::new();
        };
        self.obeyed_index = node.load_modified;
        let (messages, mut answers) = (Cursor::default().advance(state, node, |_, _, _| Seal::default()), Vec::new());
        for &id in &messages[0].stop {
            match self.held.get(&id) {
                Some((position, _)) => _ = runs[*position].signalled.get_or_insert(now),
                None => answers.push(Report::new(id, RunState::Stopped)),
            }
        }
        for run in
            messages.into_iter().flat_map(|orders| orders.start).flat_map(|launch| Run::all_of(launch, &self.name, now))
        {
            self.held.entry(run.id).or_insert_with(|| {
                runs.push(run);
                (runs.len() - 1, None)
            });
        }
        answers
    }
}
