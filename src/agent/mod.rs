//! What runs on each machine. A `session` carries orders and reports between the servers and the `ledger`. The `node`
//! turns orders into processes, whose parent is the `supervisor`; a `simulated` node only pretends to.

mod cgroup;
mod devices;
mod disk;
mod facts;
mod fetch;
mod image;
mod ledger;
mod link;
mod memory;
mod node;
mod render;
mod revocation;
mod session;
mod settings;
mod simulated;
mod supervisor;

use std::{io, path::PathBuf, time::Duration};

pub use ledger::{Distrust, Ledger, Position};
pub use link::make_links;
pub use node::expand_all;
pub use render::render_standard_input;
pub use settings::{Settings, TokenSource};
pub use simulated::{Simulation, simulate};
pub use supervisor::supervise;

use self::{
    disk::DiskError,
    memory::Memory,
    node::Node,
    session::{Reporter, Session},
    supervisor::{Supervisor, SupervisorError},
};
use crate::{protocol::Refusal, tls};

/// What tasks get between SIGTERM and SIGKILL when all are stopped with their agent.
const STOP_ALL_GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("as root the agent needs --allow-namespaces: the namespaces whose jobs may run here, or '*' for all")]
    NoPolicy,
    #[error("another agent is using {}; stop it, or pass another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error("{} belongs to the node {joined}; pass --name {joined}, or another --data-dir", dir.display())]
    OtherName { dir: PathBuf, joined: String },
    #[error("tasks run as other users, who cannot pass through {}; run chmod o+x on it, or pass another --data-dir", .0.display())]
    Impassable(PathBuf),
    #[error("the cpu, memory and pids cgroup controllers, and on v1 cpuacct, are needed to enforce limits: {0}")]
    NoCgroups(DiskError),
    #[error("the agent needs Linux 5.6 or later, and this kernel fails openat2 or pidfd_open: {0}")]
    OldKernel(io::Error),
    #[error("{0}")]
    Setting(String),
    #[error("cannot use the token in {}: {cause}", path.display())]
    TokenFile { path: PathBuf, cause: String },
    #[error("cannot stop the tasks: {0}")]
    Stop(io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Supervisor(#[from] SupervisorError),
}

/// What becomes of the tasks when the agent is asked to end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// They go on under the supervisor, for the next agent to take over.
    LeaveTasks,
    /// They and the supervisor end. An agent on the same directory would start the Services again.
    StopTasks,
}

/// Runs an agent until `ending` resolves. After an error its tasks are left running, unless the node is its own no more.
pub async fn run(mut settings: Settings, ending: impl Future<Output = Ending>) -> Result<(), Error> {
    settings.check()?;
    if settings.isolates() && settings.allowed_namespaces.is_none() {
        return Err(Error::NoPolicy);
    }
    let _lock = settings.claim_data_dir()?;
    revocation::check(&settings)?;
    let ending = tokio::select! {
        fault = Box::pin(serve(&settings)) => fault.map(|never| match never {}),
        ending = ending => Ok(ending),
    };
    match ending {
        Ok(Ending::LeaveTasks) => Ok(()),
        Ok(Ending::StopTasks) => stop_tasks(&settings.data_dir).await,
        Err(revoked @ Error::Refused(Refusal::Revoked(_))) => revocation::obey(&settings).await.and(Err(revoked)),
        Err(cloned @ Error::Refused(Refusal::Cloned(_))) => give_way(&settings.data_dir).await.and(Err(cloned)),
        Err(fault) => Err(fault),
    }
}

/// If the servers have given the node to a copy of this disk, that runs its instances now, and they must not run twice.
async fn give_way(data_dir: &std::path::Path) -> Result<(), Error> {
    let memory = Memory::open(data_dir)?;
    if memory.give_way() {
        stop_tasks(data_dir).await?;
    }
    Ok(memory.save()?)
}

/// Ends every task and the supervisor of a data directory that no agent is using.
pub async fn stop_tasks(data_dir: &std::path::Path) -> Result<(), Error> {
    Supervisor::shut_down(data_dir, STOP_ALL_GRACE).await.map_err(Error::Stop)
}

async fn serve(settings: &Settings) -> Result<!, Error> {
    let identity = tls::NodeIdentity::open(&settings.data_dir)?;
    if let Some(joined) = identity.certificate().map(|own| own.name).filter(|joined| *joined != settings.name) {
        return Err(Error::OtherName { dir: settings.data_dir.clone(), joined });
    }
    let memory = Memory::open(&settings.data_dir)?;
    let address = facts::address(settings, memory.address()).await;
    memory.set_address(address);
    let equipment = facts::Equipment::find(settings)?;
    let facts = facts::gather(settings, &equipment, address)?;

    let reporter = Reporter::new(memory.position());
    let supervisor = std::sync::Arc::new(Supervisor::default());
    let mut node = Node::new(settings, equipment, facts.clone(), supervisor.clone(), reporter.clone(), &memory)?;
    let socket = supervisor.connect(&settings.program, &settings.data_dir).await?;
    node.recover()?;

    let sweeper = node.sweeper();
    let session = Session { settings, name: settings.name.clone(), identity, facts, memory: &memory, reporter };
    tokio::select! {
        fault = session.run(&mut node) => Err(fault),
        fault = supervisor.attend(socket, &settings.program, &settings.data_dir) => Err(fault.into()),
        never = memory.keep_saved() => Ok(never),
        never = sweeper => Ok(never),
    }
}
