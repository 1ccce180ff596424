//! What an agent remembers of its servers from one start to the next.

use std::{
    fs,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    disk::{self, DiskError, Survives},
    ledger::Position,
    settings::LOCK,
};

/// What differs between two virtual machines or boards, whatever their disks hold.
const SERIAL_NUMBERS: [&str; 2] = ["/sys/class/dmi/id/product_uuid", "/sys/firmware/devicetree/base/serial-number"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Remembered {
    position: Position,
    address: Option<IpAddr>,
    /// Offered until it is welcomed, also after a restart: the servers may have recorded it without our knowing.
    incarnation: u64,
    welcomed: Option<u64>,
    /// The `origin` under which this was written.
    origin: Option<u64>,
    /// Another agent may be running this node's tasks, so none is started before the next welcome.
    is_in_doubt: bool,
}

impl Remembered {
    /// The servers then take it for a clone for as long as the node is Ready under another agent.
    fn give_up_claim(&mut self) {
        (self.incarnation, self.welcomed, self.is_in_doubt) = (new_incarnation(), None, true);
    }
}

fn new_incarnation() -> u64 {
    u64::from_ne_bytes(crate::tls::random_bytes())
}

/// Changes when the directory's files are copied, or its disk is put into another machine.
fn origin(data_dir: &Path) -> u64 {
    let inode = fs::metadata(data_dir.join(LOCK)).map_or(0, |lock| lock.ino());
    let numbers = SERIAL_NUMBERS.map(|path| fs::read(path).unwrap_or_default());
    crate::api::stable_hash(&[inode.to_be_bytes().to_vec(), numbers.concat()].concat())
}

pub struct Memory {
    path: Option<PathBuf>,
    state: watch::Sender<Remembered>,
}

impl Memory {
    pub fn open(data_dir: &Path) -> Result<Self, DiskError> {
        let path = data_dir.join("session");
        let stored: Option<Remembered> = match disk::load(&path) {
            Err(cause @ DiskError::Damaged(_)) => {
                tracing::error!("{cause}; the servers accept this agent again once its node has been marked Down");
                None
            }
            stored => stored?,
        };
        let (origin, mut stored) = (Some(origin(data_dir)), stored);
        if let Some(copy) = stored.as_mut().filter(|stored| stored.origin.is_some() && stored.origin != origin) {
            tracing::warn!("this data directory was copied or moved here; no task starts until a server accepts it");
            copy.give_up_claim();
        }
        let mut state = Remembered { origin, ..stored.clone().unwrap_or_default() };
        if stored.is_none() || state.welcomed == Some(state.incarnation) {
            state.incarnation = new_incarnation();
        }
        if let Err(cause) = disk::save(&path, &state, Survives::PowerLoss) {
            // A full disk must not keep the agent from its tasks. It goes on as the incarnation that it was.
            tracing::error!("{cause}");
            state = stored.ok_or(cause)?;
        }
        Ok(Self { path: Some(path), state: watch::Sender::new(state) })
    }

    /// For a simulated node, which has the same incarnation at every start.
    pub fn unsaved() -> Self {
        Self { path: None, state: watch::Sender::new(Remembered { incarnation: 1, ..Remembered::default() }) }
    }

    pub fn position(&self) -> Position {
        self.state.borrow().position.clone()
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.state.borrow().address
    }

    pub fn set_address(&self, address: IpAddr) {
        self.state.send_modify(|state| state.address = Some(address));
    }

    /// The present incarnation, and the one last welcomed.
    pub fn incarnations(&self) -> (u64, Option<u64>) {
        let state = self.state.borrow();
        (state.incarnation, state.welcomed)
    }

    /// Notes how far a session that was welcomed has come.
    pub fn advance(&self, position: &Position) {
        self.state.send_if_modified(|state| {
            let changed = state.position != *position || state.welcomed != Some(state.incarnation);
            state.position.clone_from(position);
            (state.welcomed, state.is_in_doubt) = (Some(state.incarnation), false);
            changed
        });
    }

    /// Resolves at once, unless this may be a clone that no server has accepted yet.
    pub fn leave_to_start(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.subscribe();
        async move { _ = state.wait_for(|state| !state.is_in_doubt).await }
    }

    /// For an agent that was refused as a clone. Returns whether the node had been its own until then.
    pub fn give_way(&self) -> bool {
        let was_holder = self.state.borrow().welcomed.is_some();
        if was_holder {
            self.state.send_modify(Remembered::give_up_claim);
        }
        was_holder
    }

    pub fn save(&self) -> Result<(), DiskError> {
        self.path.iter().try_for_each(|path| disk::save(path, &*self.state.borrow(), Survives::PowerLoss))
    }

    /// What changes during one write goes into the next.
    pub async fn keep_saved(&self) -> ! {
        let mut changes = self.state.subscribe();
        while let Some(path) = self.path.clone() {
            let state = changes.borrow_and_update().clone();
            match disk::blocking(move || disk::save(&path, &state, Survives::PowerLoss)).await {
                Ok(()) => drop(changes.changed().await),
                Err(cause) => {
                    tracing::error!("{cause}");
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
            }
        }
        std::future::pending().await
    }
}
