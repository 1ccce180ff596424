//! The node's images. `layers/` has each layer unpacked once, and `names/` what each namespace has pulled.

mod auth;
mod credentials;
mod exchange;
mod manifest;
mod overlay;
mod registry;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use self::{manifest::Descriptor, registry::Registry};
use super::{
    Settings,
    disk::{self, DiskError, Survives},
    facts::architecture,
    fetch::{self, Tree, Trust},
};
use crate::api::{ImageName, PullPolicy};

const UNUSED_FOR: Duration = Duration::from_hours(168);
/// On a disk that is fuller than this, images go as soon as they have been unused for `SPARED_FOR`.
const CROWDED_PERCENT: u64 = 85;
/// Covers the time between a pull and the start that pins the image.
const SPARED_FOR: Duration = Duration::from_mins(2);
/// An empty directory `<layer>@<namespace's hash>` in `layers/` says that the namespace has downloaded that layer.
const DOWNLOADED_BY: char = '@';
const MAX_READ_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error("the registry does not have it; check the name and the tag")]
    NotFound,
    #[error("the registry denies access; check the name, and imagePullSecrets")]
    Denied,
    #[error("the registry answers {0}")]
    Status(String),
    #[error("the registry lacks its part {0:.19}; push it again")]
    Incomplete(String),
    #[error("it holds a {0:.100}, which is nothing that can be run")]
    MediaType(String),
    #[error("it is not built for linux/{}", architecture())]
    Platform,
    #[error("the registry's answer is unusable: {0}")]
    Malformed(String),
    #[error("it is not on this node, and imagePullPolicy is Never")]
    Absent,
    #[error("{0}")]
    Credentials(String),
    #[error("layer {0:.12}: {1}")]
    Layer(String, io::Error),
    #[error("cannot reach the registry: {0}")]
    Network(#[from] ureq::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// The part of an image's configuration that says how to run it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RunConfig {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    /// Their digests in hex, from the top down.
    pub layers: Vec<String>,
    pub config: RunConfig,
}

/// Lets work on one name or layer wait for the same work that is under way.
#[derive(Default)]
struct Turns(Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<Option<std::time::Instant>>>>>);

impl Turns {
    /// The lock holds the time at which the work last succeeded.
    fn of(&self, key: &str) -> Arc<tokio::sync::Mutex<Option<std::time::Instant>>> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key.into(), Arc::downgrade(&turn));
        turn
    }
}

pub struct Images {
    names: PathBuf,
    layers: PathBuf,
    registry_config: Option<PathBuf>,
    insecure_registries: Vec<String>,
    turns: Turns,
    /// Pulls share it. Cleaning takes it whole, since a layer that was just pulled has no name yet.
    cleaning: RwLock<()>,
}

impl Images {
    pub fn open(settings: &Settings) -> Result<Self, DiskError> {
        let dir = settings.data_dir.join("images");
        let (names, layers) = (dir.join("names"), dir.join("layers"));
        // Layers hold setuid programs, which no user of the host may reach.
        [&dir, &names, &layers].into_iter().try_for_each(|dir| disk::make_dir(dir, 0o700))?;
        let (registry_config, insecure_registries) =
            (settings.registry_config.clone(), settings.insecure_registries.clone());
        Ok(Self {
            names,
            layers,
            registry_config,
            insecure_registries,
            turns: Turns::default(),
            cleaning: RwLock::new(()),
        })
    }

    pub fn layer_dir(&self, digest: &str) -> PathBuf {
        self.layers.join(digest)
    }

    /// The image that is recorded at `path`, if all of it is here.
    pub fn load(&self, path: &Path) -> Option<Image> {
        disk::load::<Image>(path).ok()?.filter(|image| image.layers.iter().all(|layer| self.layer_dir(layer).is_dir()))
    }

    /// A namespace gets only what it has pulled itself, so one cannot run another's private image by naming it.
    pub async fn get(
        self: &Arc<Self>,
        namespace: &str,
        name: ImageName,
        policy: PullPolicy,
        secrets: &[(&str, Bytes)],
    ) -> Result<Image, PullError> {
        let key = fetch::sha256(format!("{namespace} {name}").as_bytes());
        let (path, asked_at) = (self.names.join(&key), std::time::Instant::now());
        let mut pulled_at = self.turns.of(&key).lock_owned().await;
        let is_fresh = policy != PullPolicy::Always || pulled_at.is_some_and(|time| time >= asked_at);
        if let Some(image) = self.load(&path).filter(|_| is_fresh) {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(image);
        }
        if policy == PullPolicy::Never {
            return Err(PullError::Absent);
        }
        let logins = credentials::logins(&name, secrets, self.registry_config.as_deref()).await?;
        let (images, download) = (self.clone(), fetch::turn(namespace).await);
        let puller = fetch::sha256(namespace.as_bytes());
        disk::blocking(move || {
            let (_download, _no_cleaning) = (download, images.cleaning.read());
            let mut registry = Registry::connect(&name, logins, images.insecure_registries.contains(&name.registry));
            let (config, described) = manifest::describe(&mut registry, &name.reference)?;
            let mut layers = Vec::new();
            for layer in described.iter().rev() {
                // Overlayfs refuses a layer twice, and the upper copy hides the lower anyway.
                if !layers.iter().any(|known| layer.sha256().is_ok_and(|digest| digest == known)) {
                    layers.push(images.pull_layer(&mut registry, layer, &puller)?);
                }
                // Overlayfs takes no notice of an opaque root.
                if layers.last().is_some_and(|layer| overlay::is_opaque(&images.layer_dir(layer))) {
                    break;
                }
            }
            let image = Image { layers, config };
            disk::save(&path, &image, Survives::PowerLoss)?;
            *pulled_at = Some(std::time::Instant::now());
            Ok(image)
        })
        .await
    }

    /// Each namespace downloads a layer once. Otherwise a manifest that names its digest would be enough to read it.
    fn pull_layer(&self, registry: &mut Registry, layer: &Descriptor, puller: &str) -> Result<String, PullError> {
        let digest = layer.sha256()?.to_owned();
        let (dir, turn) = (self.layer_dir(&digest), self.turns.of(&digest));
        let receipt = self.layer_dir(&format!("{digest}{DOWNLOADED_BY}{puller}"));
        let _turn = turn.blocking_lock();
        if !dir.is_dir() || !receipt.exists() {
            let body = registry.layer(layer)?;
            let store = || {
                let file = fetch::download(body, &self.layers, Some(&digest), || false)?;
                if !dir.is_dir() {
                    let draft = tempfile::tempdir_in(&self.layers)?;
                    fetch::unpack_tar(file, &Tree::open_as_root(draft.path())?, Trust::Layer)?;
                    rustix::fs::syncfs(File::open(draft.path())?)?;
                    fs::rename(draft.path(), &dir)?;
                    disk::sync_parent(&dir)?;
                }
                fs::create_dir_all(receipt)
            };
            store().map_err(|cause| PullError::Layer(digest.clone(), cause))?;
        }
        Ok(digest)
    }

    /// A file of the image, or no text if it has none.
    pub fn read(&self, image: &Image, path: &str) -> String {
        let (layers, mut bytes) = (image.layers.iter().map(|layer| self.layer_dir(layer)).collect(), Vec::new());
        if let Some(found) = overlay::find(layers, path.as_ref()) {
            let _ = File::open(found).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes));
        }
        String::from_utf8_lossy_owned(bytes)
    }

    pub fn is_crowded(&self) -> bool {
        rustix::fs::statvfs(&self.layers)
            .is_ok_and(|disk| disk.f_bavail * 100 < disk.f_blocks * (100 - CROWDED_PERCENT))
    }

    /// Removes the images that have long been unused, and while the disk is crowded also others, the oldest first.
    /// `pins` lists the records of the images that allocations run.
    pub fn clean(&self, pins: impl FnOnce() -> Vec<PathBuf>, now: SystemTime, is_crowded: impl Fn() -> bool) {
        let Some(_whole) = self.cleaning.try_write() else { return };
        let layers_of = |path: &Path| disk::load::<Image>(path).ok().flatten().map_or_default(|image| image.layers);
        let pinned: BTreeSet<_> = pins().iter().flat_map(|pin| layers_of(pin)).collect();
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.names).into_iter().flatten().flatten() {
            let (path, layers) = (entry.path(), layers_of(&entry.path()));
            if !layers.is_empty() && layers.iter().all(|layer| pinned.contains(layer)) {
                let _ = File::open(&path).and_then(|file| file.set_modified(now));
            }
            let used_at = entry.metadata().and_then(|found| found.modified()).unwrap_or(now);
            names.push((now.duration_since(used_at).unwrap_or_default(), path, layers));
        }
        names.sort();
        loop {
            let needed: BTreeSet<_> =
                pinned.iter().chain(names.iter().flat_map(|(.., layers)| layers)).map(String::as_str).collect();
            for entry in fs::read_dir(&self.layers).into_iter().flatten().flatten().collect::<Vec<_>>() {
                if !needed.contains(entry.file_name().to_string_lossy().split(DOWNLOADED_BY).next().unwrap_or("")) {
                    // Renamed first, so that half of a layer is never taken for the whole.
                    let doomed = entry.path().with_added_extension("old");
                    let _ = fs::rename(entry.path(), &doomed).and_then(|()| disk::remove_tree(&doomed));
                }
            }
            match names.pop_if(|(unused, ..)| *unused > UNUSED_FOR || (*unused > SPARED_FOR && is_crowded())) {
                Some((_, path, _)) => drop(fs::remove_file(path)),
                None => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_spares_what_runs_and_takes_the_rest_by_age_or_for_room() {
        let dir = tempfile::tempdir().unwrap();
        let images = Images::open(&Settings::new(dir.path(), "node", vec![])).unwrap();
        for name in ["running", "idle"] {
            let image = Image { layers: vec![name.into(), "base".into()], config: RunConfig::default() };
            image.layers.iter().for_each(|layer| fs::create_dir_all(images.layer_dir(layer)).unwrap());
            fs::create_dir(images.layer_dir(&format!("{name}{DOWNLOADED_BY}team"))).unwrap();
            disk::save(&images.names.join(name), &image, Survives::Crash).unwrap();
        }
        let left_after = |wait: Duration, pinned: &[&str], crowded: bool| {
            let pins = || pinned.iter().map(|name| images.names.join(name)).collect();
            images.clean(pins, SystemTime::now() + wait, || crowded);
            ["base", "running", "idle"].into_iter().filter(|layer| images.layer_dir(layer).exists()).collect::<Vec<_>>()
        };
        assert_eq!(left_after(Duration::ZERO, &[], true), ["base", "running", "idle"]);
        assert_eq!(left_after(SPARED_FOR * 2, &[], false), ["base", "running", "idle"]);
        assert_eq!(left_after(SPARED_FOR * 2, &["running"], true), ["base", "running"]);
        assert_eq!(["running@team", "idle@team"].map(|receipt| images.layer_dir(receipt).exists()), [true, false]);
        assert_eq!(left_after(UNUSED_FOR * 2, &[], false), [""; 0]);
    }
}
