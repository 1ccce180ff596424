//! A real node: it keeps each allocation on disk, and gives it a runner that starts, watches and stops its tasks.

mod board;
mod calls;
mod container;
mod environment;
mod exec;
mod files;
mod following;
mod host;
mod inputs;
mod logs;
mod oci;
mod probe;
mod progress;
mod runner;
mod seccomp;
mod start;
mod store;
mod task;
mod token;
mod usage;
mod users;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

pub use self::environment::expand_all;
use self::{
    board::Board,
    container::Containers,
    progress::Progress,
    runner::Runner,
    store::{Assignment, Store},
    users::Users,
};
use super::{
    Error, Settings,
    cgroup::{self, Hierarchy},
    devices::Devices,
    disk,
    facts::Equipment,
    image::Images,
    memory::Memory,
    session::{Reporter, TokenCall, Workloads},
    supervisor::{Status, Supervisor},
};
use crate::{
    api::{AllocId, Holding, NodeFacts},
    protocol::{Call, Inventory, Launch, MAX_TOKEN_REQUESTS, News, Running},
};

const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

/// What all runners share.
struct Machine {
    settings: Settings,
    facts: NodeFacts,
    store: Store,
    supervisor: Arc<Supervisor>,
    reporter: Reporter,
    /// Only root has it.
    isolation: Option<Isolation>,
    containers: Option<Containers>,
    devices: Devices,
    leave_to_start: Shared<BoxFuture<'static, ()>>,
    board: Board,
    /// To the present session, or to the last one.
    token_line: watch::Sender<Option<mpsc::Sender<TokenCall>>>,
}

impl Machine {
    fn sweep(&self) {
        let now = std::time::SystemTime::now();
        self.store.sweep(now);
        if let Some(Containers { images, .. }) = &self.containers {
            images.clean(|| self.store.pins(), now, || images.is_crowded());
        }
    }
}

struct Isolation {
    cgroups: Hierarchy,
    users: Users,
}

pub struct Node {
    machine: Arc<Machine>,
    held: BTreeMap<AllocId, Arc<Runner>>,
    /// Dropping them leaves their tasks running.
    runners: JoinSet<()>,
}

impl Node {
    pub fn new(
        settings: &Settings,
        Equipment { runtime, devices }: Equipment,
        facts: NodeFacts,
        supervisor: Arc<Supervisor>,
        reporter: Reporter,
        memory: &Memory,
    ) -> Result<Self, Error> {
        let isolation = if settings.isolates() {
            settings.check_passable()?;
            let cgroups = Hierarchy::open(cgroup::MOUNT.as_ref()).map_err(Error::NoCgroups)?;
            Some(Isolation { cgroups, users: Users::open(&settings.data_dir)? })
        } else {
            tracing::warn!(
                node = settings.name,
                "tasks run as the agent's own user, and their limits are not enforced"
            );
            None
        };
        let store = Store::open(&settings.data_dir)?;
        let with_images =
            |runtime| Images::open(settings).map(|images| Containers { runtime, images: Arc::new(images) });
        let containers = runtime.map(with_images).transpose()?;
        let leave_to_start = memory.leave_to_start().boxed().shared();
        let machine = Machine {
            settings: settings.clone(),
            facts,
            store,
            supervisor,
            reporter,
            isolation,
            containers,
            devices,
            leave_to_start,
            board: Board::default(),
            token_line: watch::Sender::default(),
        };
        Ok(Self { machine: Arc::new(machine), held: BTreeMap::new(), runners: JoinSet::new() })
    }

    /// Takes over what an earlier agent left, without waiting for a server.
    pub fn recover(&mut self) -> Result<(), Error> {
        let machine = self.machine.clone();
        let (live, unrecorded) = machine.store.load()?;
        let mut unclaimed = machine.supervisor.processes();
        unrecorded.into_iter().for_each(|report| machine.reporter.ledger().restore(report));
        for (assignment, progress) in live {
            for task in assignment.config.template.all_tasks() {
                unclaimed.remove(&assignment.process_name(task));
            }
            machine.devices.restore(assignment.id, &progress.devices);
            let runner = Runner::new(machine.clone(), assignment, progress);
            machine.reporter.ledger().restore(runner.report());
            self.spawn(runner);
        }
        // One that still runs has lost its record. It is taken over when the servers name it again.
        let ended = unclaimed.iter().filter(|(_, status)| matches!(status, Status::Ended { .. }));
        ended.for_each(|(name, _)| machine.supervisor.forget(name));
        Ok(())
    }

    fn spawn(&mut self, runner: Runner) {
        while self.runners.try_join_next().is_some() {}
        let runner = Arc::new(runner);
        self.held.insert(runner.assignment.id, runner.clone());
        self.runners.spawn(runner.run());
    }

    /// Removes the directories of old runs, and unused images.
    pub fn sweeper(&self) -> impl Future<Output = !> + use<> {
        let machine = self.machine.clone();
        async move {
            loop {
                let machine = machine.clone();
                disk::blocking(move || machine.sweep()).await;
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        }
    }
}

impl Workloads for Node {
    fn start(&mut self, launch: Launch) {
        for assignment in Assignment::of(launch) {
            match self.machine.store.end_of(assignment.id) {
                // A restored server may order again what has already run.
                Some(report) => self.machine.reporter.report([report]),
                None => self.spawn(Runner::new(self.machine.clone(), assignment, Progress::default())),
            }
        }
    }

    fn refresh(&mut self, launch: &Launch) {
        let secrets = Arc::new(launch.secrets.clone());
        launch
            .ids()
            .filter_map(|id| self.held.get(&id))
            .for_each(|runner| *runner.latest_secrets.lock() = secrets.clone());
    }

    fn answer(&mut self, call: Call, stream: tokio::io::DuplexStream) {
        match call {
            Call::Task(call) => {
                let runner = self.held.get(&call.alloc).cloned();
                tokio::spawn(calls::answer(self.machine.clone(), runner, call, stream))
            }
            Call::Usage => tokio::spawn(usage::answer(self.held.values().cloned().collect(), stream)),
        };
    }

    fn hear(&mut self, news: News) {
        self.machine.board.post(news);
    }

    fn token_calls(&mut self) -> Option<mpsc::Receiver<TokenCall>> {
        let (line, calls) = mpsc::channel(MAX_TOKEN_REQUESTS);
        self.machine.token_line.send_replace(Some(line));
        Some(calls)
    }

    fn stop(&mut self, id: AllocId) {
        self.held.get(&id).inspect(|runner| runner.stop.cancel());
    }

    fn inventory(&self) -> Inventory {
        let mut inventory = Inventory { running: Vec::new(), reports: self.machine.store.recorded_ends() };
        for runner in self.held.values() {
            let Assignment { id, revision, config, seal, ports, .. } = runner.assignment.clone();
            let holding = Holding { id, revision, ports };
            match inventory.running.last_mut().filter(|last| last.seal == seal) {
                Some(last) => last.holdings.push(holding),
                None => inventory.running.push(Running { seal, config, holdings: vec![holding] }),
            }
        }
        inventory
    }

    fn forget(&mut self, id: AllocId) {
        if self.held.remove(&id).is_none() {
            // If its record was lost, its tasks may still run.
            self.machine.supervisor.forget_all(&store::process_prefix(id));
        }
        self.machine.store.retire(id);
        self.machine.board.tidy();
    }
}

/// Records as stopped all that a data directory with no tasks would start again. Logs and data stay.
pub fn end_records(data_dir: &std::path::Path) -> Result<(), Error> {
    let store = Store::open(data_dir)?;
    for (assignment, _) in store.load()?.0 {
        store.end(&assignment, crate::api::Report::new(assignment.id, crate::api::RunState::Stopped))?;
    }
    Ok(())
}
