//! The supervisor's event loop: one thread and no async runtime, since it stays in memory on every node.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    sync::atomic::{AtomicI32, Ordering},
    time::{Duration, Instant},
};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    process::{Pid, Signal, WaitOptions, WaitStatus},
};
use serde::Serialize;

use super::{
    DIRECTORY, SOCKET,
    identity::own_children,
    messages::{Change, Processes, Request, Status, VERSION},
    process::{Process, RECORDS},
};
use crate::{agent::disk, api::Trouble};

const WAIT_FOR_FIRST_AGENT: Duration = Duration::from_secs(30);
/// What tasks get when the supervisor itself receives SIGTERM, as at a shutdown of the machine.
const TERM_GRACE: Duration = Duration::from_secs(30);
/// Killed processes that are not our children send no signal, so their end is checked for.
const RECHECK: Duration = Duration::from_millis(5);

/// Runs the supervisor of a data directory. Call it on the main thread of a process that has no other.
pub fn supervise(data_dir: &Path) -> io::Result<()> {
    close_inherited()?;
    // A relative path keeps the socket's address short, however deep the directory is.
    std::env::set_current_dir(data_dir.join(DIRECTORY))?;
    let Some(_lock) = disk::lock(Path::new("lock")).map_err(io::Error::other)? else { return Ok(()) };
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    crate::tuning::raise_file_limit();
    Server::new()?.run()
}

/// What the agent's own parent left open would otherwise reach every task, whatever its user.
fn close_inherited() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in open.collect::<Vec<i32>>().into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: this process has opened nothing yet but the listing, which is closed already.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Turns SIGCHLD and SIGTERM into bytes on a pipe. SIGCHLD tells of orphans too, for which there is no pidfd.
fn signal_pipe() -> io::Result<io::PipeReader> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn note(signal: i32) {
        // SAFETY: `write` may be called in a handler, and errno is put back for the interrupted code.
        unsafe {
            let errno = *libc::__errno_location();
            libc::write(WRITER.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
            *libc::__errno_location() = errno;
        }
    }
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    WRITER.store(std::os::fd::IntoRawFd::into_raw_fd(writer), Ordering::Relaxed);
    // SAFETY: the handler is safe to run at any point, and the defaults need no handler.
    unsafe {
        // Signals that whoever started the agent ignores would stay ignored in every task.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            libc::signal(signal, libc::SIG_DFL);
        }
        for signal in [libc::SIGCHLD, libc::SIGTERM] {
            libc::signal(signal, note as *const () as libc::sighandler_t);
        }
    }
    Ok(reader)
}

struct Link {
    stream: UnixStream,
    received: Vec<u8>,
    /// At most a few changes for each process.
    unsent: Vec<u8>,
}

impl Link {
    fn send(&mut self, message: &impl Serialize) {
        let body = rmp_serde::to_vec_named(message).expect("messages are plain data");
        self.unsent.extend((body.len() as u32).to_be_bytes());
        self.unsent.extend(body);
    }

    /// Writes and reads what the socket allows without waiting.
    fn exchange(&mut self) -> io::Result<Vec<Request>> {
        let unless_blocked = |outcome: io::Result<usize>| match outcome {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(Some),
        };
        while !self.unsent.is_empty()
            && let Some(length) = unless_blocked(self.stream.write(&self.unsent))?
        {
            self.unsent.drain(..length);
        }
        let closed = unless_blocked(self.stream.read_to_end(&mut self.received))?.is_some();
        let (mut rest, mut requests) = (&self.received[..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((body, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            requests.push(crate::api::decode(body).map_err(io::Error::other)?);
            rest = after;
        }
        self.received = rest.to_vec();
        if closed && requests.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(requests) }
    }
}

struct Server {
    epoll: OwnedFd,
    listener: UnixListener,
    signals: io::PipeReader,
    agent: Option<Link>,
    processes: BTreeMap<String, Process>,
    /// The process and stream of each pipe, by descriptor.
    pipes: BTreeMap<u64, (String, usize)>,
    /// Reaped, but perhaps survived by something that they started.
    ending: BTreeSet<String>,
    /// Exits by PID, kept while a runtime runs: a short-lived container can be reaped before its runtime has named it.
    unclaimed: BTreeMap<i32, WaitStatus>,
    /// During a shutdown: when patience ends.
    kill_at: Option<Instant>,
    buffer: Vec<u8>,
}

impl Server {
    fn new() -> io::Result<Self> {
        fs::create_dir_all(RECORDS)?;
        let mut processes = BTreeMap::new();
        for entry in fs::read_dir(RECORDS)?.flatten() {
            processes.insert(entry.file_name().to_string_lossy().into_owned(), Process::inherit(&entry.path()));
        }
        let _ = fs::remove_file(SOCKET);
        let server = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            listener: UnixListener::bind(SOCKET)?,
            signals: signal_pipe()?,
            agent: None,
            ending: processes
                .iter()
                .filter(|(_, process)| process.exit.is_some())
                .map(|(name, _)| name.clone())
                .collect(),
            processes,
            pipes: BTreeMap::new(),
            unclaimed: BTreeMap::new(),
            kill_at: None,
            buffer: vec![0; 64 << 10],
        };
        server.listener.set_nonblocking(true)?;
        server.watch(&server.listener, EventFlags::IN)?;
        server.watch(&server.signals, EventFlags::IN)?;
        Ok(server)
    }

    fn watch(&self, source: impl AsFd, flags: EventFlags) -> io::Result<u64> {
        let key = source.as_fd().as_raw_fd() as u64;
        epoll::add(&self.epoll, source, EventData::new_u64(key), flags)?;
        Ok(key)
    }

    fn run(mut self) -> io::Result<()> {
        let mut first_agent_by = Some(Instant::now() + WAIT_FOR_FIRST_AGENT);
        let mut events = Vec::with_capacity(64);
        loop {
            self.settle();
            self.serve_agent();
            first_agent_by = first_agent_by.filter(|&end| self.agent.is_none() && Instant::now() < end);
            let wanted = self.kill_at.is_none() && (self.agent.is_some() || first_agent_by.is_some());
            if !wanted && self.processes.values().all(|process| matches!(process.status, Status::Ended { .. })) {
                return Ok(());
            }
            if self.kill_at.is_some_and(|time| time <= Instant::now()) {
                self.processes.values().for_each(|process| process.signal(libc::SIGKILL));
            }
            let recheck = (!self.ending.is_empty()).then(|| Instant::now() + RECHECK);
            let timeout = recheck.or(self.kill_at).or(first_agent_by);
            let timeout = timeout.map(|time| time.saturating_duration_since(Instant::now()).max(RECHECK));
            let timeout = timeout.and_then(|time| time.try_into().ok());
            match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
            events.drain(..).for_each(|event: epoll::Event| self.handle({ event.data }.u64()));
        }
    }

    fn handle(&mut self, key: u64) {
        if key == self.listener.as_raw_fd() as u64 {
            let _ = self.accept();
        } else if key == self.signals.as_raw_fd() as u64 {
            let length = self.signals.read(&mut self.buffer).unwrap_or(0);
            if self.buffer[..length].contains(&(libc::SIGTERM as u8)) {
                self.shut_down(TERM_GRACE);
            }
            self.reap();
        } else if let Some((name, stream)) = self.pipes.get(&key)
            && let Some(process) = self.processes.get_mut(name)
        {
            process.read(*stream, &mut self.buffer);
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let (stream, _) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        self.watch(&stream, EventFlags::IN | EventFlags::OUT | EventFlags::ET)?;
        self.serve_agent();
        self.drop_agent();
        let mut link = Link { stream, received: Vec::new(), unsent: Vec::new() };
        let known = self.processes.iter().filter(|(_, process)| !process.forgotten);
        link.send(&VERSION);
        link.send(&known.map(|(name, process)| (name.clone(), process.status.clone())).collect::<Processes>());
        self.agent = Some(link);
        Ok(())
    }

    fn serve_agent(&mut self) {
        while let Some(agent) = &mut self.agent {
            match agent.exchange() {
                Ok(requests) if requests.is_empty() => return,
                Ok(requests) => requests.into_iter().for_each(|request| self.obey(request)),
                Err(_) => self.drop_agent(),
            }
        }
    }

    fn drop_agent(&mut self) {
        self.agent = None;
        let guests = self.processes.iter().filter(|(_, process)| process.is_guest());
        guests.map(|(name, _)| name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.forget(name));
    }

    fn obey(&mut self, request: Request) {
        match request {
            Request::Spawn { name, .. } if self.processes.contains_key(&name) || self.kill_at.is_some() => {}
            Request::Spawn { name, spec } => {
                let process = Process::spawn(&name, *spec);
                for (stream, pipe) in process.pipes.iter().enumerate() {
                    match pipe.as_ref().map(|pipe| self.watch(pipe, EventFlags::IN)) {
                        Some(Ok(key)) => drop(self.pipes.insert(key, (name.clone(), stream))),
                        _ => process.signal(libc::SIGKILL),
                    }
                }
                self.processes.insert(name.clone(), process);
                self.changed(name);
            }
            Request::Signal { name, signal } => {
                self.processes.get(&name).inspect(|process| process.signal(signal));
            }
            Request::Mark { name, stage } => {
                if let Some(Status::Running(known)) = self.processes.get_mut(&name).map(|process| &mut process.status) {
                    *known = stage;
                }
            }
            Request::Forget { name } => self.forget(&name),
            Request::Shutdown { grace_millis } => self.shut_down(Duration::from_millis(grace_millis)),
        }
    }

    fn forget(&mut self, name: &str) {
        let Some(process) = self.processes.get_mut(name) else { return };
        process.forgotten = true;
        process.signal(libc::SIGKILL);
        if matches!(process.status, Status::Ended { .. }) {
            self.processes.remove(name);
            let _ = fs::remove_file(Path::new(RECORDS).join(name));
        }
    }

    fn shut_down(&mut self, grace: Duration) {
        self.kill_at = Some(Instant::now() + grace);
        self.processes.values().for_each(|process| process.signal(libc::SIGTERM));
    }

    fn changed(&mut self, name: String) {
        let Some(process) = self.processes.get(&name) else { return };
        if process.exit.is_some() {
            self.ending.insert(name);
        } else if process.forgotten {
            self.forget(&name);
        } else if let Some(agent) = &mut self.agent {
            agent.send(&Change { name, status: process.status.clone() });
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            match self.processes.iter_mut().find(|(_, process)| process.pid == Some(pid)) {
                Some((name, process)) => {
                    process.reaped(name, status, &self.unclaimed);
                    let name = name.clone();
                    self.changed(name);
                }
                None => drop(self.unclaimed.insert(pid.as_raw_pid(), status)),
            }
        }
        let adopted = (self.processes.iter_mut())
            .filter_map(|(name, process)| process.adopt(name, &self.unclaimed).then(|| name.clone()));
        adopted.collect::<Vec<_>>().into_iter().for_each(|name| self.changed(name));
        if !self.unclaimed.is_empty() && self.processes.values().all(|process| process.status != Status::Spawning) {
            self.unclaimed.clear();
        }
    }

    /// Without cgroups, a living task adopts its own orphans. So a child that we did not start was left by one that ended.
    /// Returns whether there are none.
    fn kill_strays(&self) -> bool {
        if self.processes.values().any(|process| process.cgroup.is_some()) {
            return true;
        }
        let started: BTreeSet<_> =
            self.processes.values().filter_map(|process| process.pid).map(Pid::as_raw_pid).collect();
        let strays = own_children().into_iter().filter(|pid| !started.contains(&pid.as_raw_pid()));
        strays.filter(|&pid| rustix::process::kill_process(pid, Signal::KILL).is_ok()).count() == 0
    }

    fn settle(&mut self) {
        if self.ending.is_empty() || !self.kill_strays() {
            return;
        }
        for name in std::mem::take(&mut self.ending) {
            if let Some(process) = self.processes.get_mut(&name).filter(|process| process.clear_cgroup())
                && let Some(exit) = process.exit.take()
            {
                // After a shutdown's SIGTERM, an exit code says nothing about the task's work.
                process.finish(&name, if self.kill_at.is_some() { Trouble::Vanished } else { exit }, &mut self.buffer);
            }
            self.changed(name);
        }
    }
}
