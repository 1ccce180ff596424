//! The agent's side of the supervisor's socket.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::UnixStream,
    process::Command,
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    DIRECTORY, SOCKET,
    messages::{Change, Processes, Request, Spec, Stage, Status, VERSION},
};
use crate::{
    agent::disk::{self, DiskError},
    api::Trouble,
    protocol::{MAX_MESSAGE_BYTES, Wire},
};

const START_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum SupervisorError {
    #[error("cannot start the supervisor {}: {cause}", program.display())]
    Start { program: PathBuf, cause: io::Error },
    #[error("the supervisor does not answer; see {}", .0.display())]
    Silent(PathBuf),
    #[error("the running supervisor speaks version {0} and this agent only up to {VERSION}; upgrade the agent")]
    Newer(u32),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

#[derive(Default)]
struct Mirror {
    processes: BTreeMap<String, watch::Sender<Status>>,
    /// At most a few for each process.
    unsent: Vec<Request>,
}

#[derive(Default)]
pub struct Supervisor {
    mirror: Mutex<Mirror>,
    wake: Notify,
}

async fn dial(data_dir: &Path) -> io::Result<Wire<UnixStream>> {
    // A socket's address holds about 100 bytes, so it goes through a descriptor of the directory.
    let dir = File::open(data_dir.join(DIRECTORY))?;
    let stream = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())).await?;
    Ok(Wire::new(stream, MAX_MESSAGE_BYTES))
}

fn start(program: &Path, data_dir: &Path, errors: &Path) -> io::Result<tokio::process::Child> {
    let mut command = Command::new(program);
    command.arg("supervisor").arg("--data-dir").arg(data_dir).env_clear();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::options().append(true).create(true).open(errors)?);
    let detach = || {
        crate::tuning::use_huge_pages(false);
        // It keeps the terminal's Ctrl-C from the supervisor.
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: `detach` makes bare system calls and allocates nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

impl Supervisor {
    /// Connects to the supervisor of `data_dir`, and starts one if there is none.
    pub async fn connect(&self, program: &Path, data_dir: &Path) -> Result<Wire<UnixStream>, SupervisorError> {
        disk::make_dir(&data_dir.join(DIRECTORY), 0o700)?;
        let errors = data_dir.join(DIRECTORY).join("errors.log");
        let connect = async {
            let (mut started, mut pause) = (None::<tokio::process::Child>, Duration::from_millis(1));
            loop {
                if let Ok(mut wire) = dial(data_dir).await
                    && let Ok(version) = wire.receive().await
                {
                    if version > VERSION {
                        return Err(SupervisorError::Newer(version));
                    }
                    if let Ok(processes) = wire.receive().await {
                        self.replace(processes);
                        return Ok(wire);
                    }
                }
                match started.as_mut().map(tokio::process::Child::try_wait) {
                    Some(Ok(None)) => {}
                    Some(Ok(Some(status))) if !status.success() => return Err(SupervisorError::Silent(errors.clone())),
                    // One that finds its predecessor still leaving exits at once, with success.
                    _ => {
                        let failed = |cause| SupervisorError::Start { program: program.into(), cause };
                        started = Some(start(program, data_dir, &errors).map_err(failed)?);
                    }
                }
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(100));
            }
        };
        timeout(START_TIMEOUT, connect).await.unwrap_or_else(|_| Err(SupervisorError::Silent(errors.clone())))
    }

    fn replace(&self, mut processes: Processes) {
        let mut mirror = self.mirror.lock();
        // They were meant for processes that ended with the last supervisor.
        mirror.unsent.retain(|request| matches!(request, Request::Forget { .. }));
        for (name, status) in &mirror.processes {
            status.send_replace(processes.remove(name).unwrap_or(Status::ended(Trouble::Vanished)));
        }
        for request in &mirror.unsent {
            if let Request::Forget { name } = request {
                processes.remove(name);
            }
        }
        mirror.processes.extend(processes.into_iter().map(|(name, status)| (name, watch::Sender::new(status))));
    }

    /// Carries messages, and replaces a supervisor that dies.
    pub async fn attend(&self, mut wire: Wire<UnixStream>, program: &Path, data_dir: &Path) -> SupervisorError {
        loop {
            let Err(cause) = self.exchange(&mut wire).await;
            tracing::warn!("lost the supervisor ({cause}); its tasks start again under a new one");
            drop(wire);
            sleep(Duration::from_millis(100)).await;
            match self.connect(program, data_dir).await {
                Ok(next) => wire = next,
                Err(fault) => return fault,
            }
        }
    }

    async fn exchange(&self, wire: &mut Wire<UnixStream>) -> io::Result<!> {
        loop {
            let requests = std::mem::take(&mut self.mirror.lock().unsent);
            for request in requests {
                timeout(START_TIMEOUT, wire.send(&request)).await??;
            }
            tokio::select! {
                () = self.wake.notified() => {}
                change = wire.receive() => {
                    let Change { name, status } = change?;
                    if let Some(known) = self.mirror.lock().processes.get(&name) {
                        known.send_replace(status);
                    }
                }
            }
        }
    }

    fn send(&self, request: Request) {
        self.mirror.lock().unsent.push(request);
        self.wake.notify_one();
    }

    pub fn spawn(self: &Arc<Self>, name: String, spec: Spec) -> Child {
        let (sender, status) = watch::channel(Status::Spawning);
        let mut mirror = self.mirror.lock();
        mirror.processes.insert(name.clone(), sender);
        mirror.unsent.push(Request::Spawn { name: name.clone(), spec: Box::new(spec) });
        self.wake.notify_one();
        Child { supervisor: self.clone(), name, status }
    }

    /// A process that was started earlier, perhaps by another agent, and is not yet forgotten.
    pub fn find(self: &Arc<Self>, name: &str) -> Option<Child> {
        let status = self.mirror.lock().processes.get(name)?.subscribe();
        Some(Child { supervisor: self.clone(), name: name.into(), status })
    }

    pub fn forget(&self, name: &str) {
        if self.mirror.lock().processes.remove(name).is_some() {
            self.send(Request::Forget { name: name.into() });
        }
    }

    pub fn forget_all(&self, prefix: &str) {
        let names: Vec<_> =
            self.mirror.lock().processes.keys().filter(|name| name.starts_with(prefix)).cloned().collect();
        names.iter().for_each(|name| self.forget(name));
    }

    pub fn processes(&self) -> Processes {
        self.mirror.lock().processes.iter().map(|(name, status)| (name.clone(), status.borrow().clone())).collect()
    }

    /// Ends every task of a data directory and then its supervisor, if there is one.
    pub async fn shut_down(data_dir: &Path, grace: Duration) -> io::Result<()> {
        let Ok(mut wire) = dial(data_dir).await else { return Ok(()) };
        let until_closed = async {
            if wire.send(&Request::Shutdown { grace_millis: grace.as_millis() as u64 }).await.is_ok() {
                while wire.receive::<serde::de::IgnoredAny>().await.is_ok() {}
            }
        };
        Ok(timeout(grace + Duration::from_secs(10), until_closed).await?)
    }
}

/// A handle on a process. Dropping it leaves the process running.
pub struct Child {
    supervisor: Arc<Supervisor>,
    name: String,
    status: watch::Receiver<Status>,
}

impl Child {
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Waits until it runs. If it has ended instead, this never returns.
    pub async fn running(&self) -> Stage {
        let _ = self.status.clone().wait_for(|status| *status != Status::Spawning).await;
        match self.status() {
            Status::Running(stage) => stage,
            Status::Spawning | Status::Ended { .. } => std::future::pending().await,
        }
    }

    /// Waits for its end. Gives its exit and, unless it is a task, the start of its output.
    pub async fn ended(&self) -> (Trouble, String) {
        let _ = self.status.clone().wait_for(|status| matches!(status, Status::Ended { .. })).await;
        match self.status() {
            Status::Ended { exit, output } => (exit, output),
            Status::Spawning | Status::Running(_) => (Trouble::Vanished, String::new()),
        }
    }

    pub fn signal(&self, signal: i32) {
        self.supervisor.send(Request::Signal { name: self.name.clone(), signal });
    }

    pub fn mark(&self, stage: Stage) {
        self.supervisor.send(Request::Mark { name: self.name.clone(), stage });
    }

    /// Kills it if it still runs.
    pub fn forget(&self) {
        self.supervisor.forget(&self.name);
    }
}
