//! The ConfigMaps and Secrets that jobs read. Only metadata is watched; content is fetched for those that are used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, Resource,
    api::PartialObjectMeta,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;

use super::{Error, cache::follow, find, kind::scopes};
use crate::{
    api::{Key, SourceKind},
    leader::Values,
    state::State,
};

#[derive(Default)]
struct Entry {
    /// How often the watch has shown a change.
    changes: u64,
    /// What was last fetched, and `changes` as it was before that.
    fetched: Option<(u64, Option<Values>)>,
}

pub struct SourceCache {
    client: Client,
    scopes: Vec<Option<String>>,
    entries: Mutex<BTreeMap<(SourceKind, Key), Entry>>,
    /// Rises whenever an object in use may have changed.
    version: AtomicU64,
}

impl SourceCache {
    pub fn new(client: &Client, namespaces: &[String]) -> Self {
        Self { client: client.clone(), scopes: scopes(namespaces), entries: Mutex::default(), version: 0.into() }
    }

    pub fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    /// `None` means that it does not exist.
    pub async fn get(&self, kind: SourceKind, key: &Key) -> Result<Option<Values>, Error> {
        let (changes, fetched) = {
            let mut entries = self.entries.lock();
            let entry = entries.entry((kind, key.clone())).or_default();
            (entry.changes, entry.fetched.clone())
        };
        if let Some((_, values)) = fetched.filter(|(as_of, _)| *as_of == changes) {
            return Ok(values);
        }
        let values = self.fetch(kind, key).await?;
        self.entries
            .lock()
            .entry((kind, key.clone()))
            .and_modify(|entry| entry.fetched = Some((changes, values.clone())));
        Ok(values)
    }

    async fn fetch(&self, kind: SourceKind, key: &Key) -> Result<Option<Values>, Error> {
        let binary = |data: Option<BTreeMap<String, ByteString>>| {
            data.into_iter().flatten().map(|(key, value)| (key, Bytes::from(value.0)))
        };
        Ok(match kind {
            SourceKind::Secret => {
                let secret =
                    find(&key.name, Api::<Secret>::namespaced(self.client.clone(), &key.namespace).get(&key.name))
                        .await?;
                secret.map(|secret| Arc::new(binary(secret.data).collect()))
            }
            SourceKind::ConfigMap => {
                let map =
                    find(&key.name, Api::<ConfigMap>::namespaced(self.client.clone(), &key.namespace).get(&key.name))
                        .await?;
                map.map(|map| {
                    let text = map.data.into_iter().flatten().map(|(key, value)| (key, Bytes::from(value)));
                    Arc::new(text.chain(binary(map.binary_data)).collect())
                })
            }
        })
    }

    /// Calls `changed` for each object in use that may have changed.
    pub async fn watch(&self, changed: impl Fn(SourceKind, &Key)) {
        let watches = self.scopes.iter().map(|scope| async {
            let maps = self.watch_kind::<ConfigMap>(SourceKind::ConfigMap, scope.as_deref(), &changed);
            tokio::join!(maps, self.watch_kind::<Secret>(SourceKind::Secret, scope.as_deref(), &changed));
        });
        futures::future::join_all(watches).await;
    }

    async fn watch_kind<K>(&self, kind: SourceKind, namespace: Option<&str>, changed: &impl Fn(SourceKind, &Key))
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + std::fmt::Debug + Send + 'static,
    {
        let client = self.client.clone();
        let api: Api<PartialObjectMeta<K>> =
            namespace.map_or_else(|| Api::all(self.client.clone()), |namespace| Api::namespaced(client, namespace));
        let observe = |event| {
            let mut entries = self.entries.lock();
            let keys: Vec<Key> = match event {
                Event::Apply(object) | Event::Delete(object) => vec![Key::of(&object)],
                // Anything may have happened while the watch was broken.
                Event::InitDone => entries.keys().map(|(_, key)| key.clone()).collect(),
                Event::Init | Event::InitApply(_) => return,
            };
            let used = keys
                .into_iter()
                .filter(|key| entries.get_mut(&(kind, key.clone())).map(|entry| entry.changes += 1).is_some());
            let used: Vec<_> = used.collect();
            drop(entries);
            self.version.fetch_add(used.len() as u64, Ordering::SeqCst);
            used.iter().for_each(|key| changed(kind, key));
        };
        follow(&K::plural(&()), api, watcher::Config::default(), observe).await;
    }

    /// Drops, from time to time, the content that no kept revision and no spec refers to.
    pub async fn forget_unused(&self, state: impl Fn() -> Arc<State>) {
        loop {
            tokio::time::sleep(Duration::from_mins(5)).await;
            let (state, mut used) = (state(), BTreeSet::new());
            for job in state.jobs.values() {
                let shapes = job.revisions.values().flat_map(|revision| revision.definition.shapes());
                let references =
                    shapes.flat_map(|shape| shape.config.template.references()).chain(job.spec.references());
                used.extend(references.map(|reference| (reference.kind, job.key.sibling(reference.name))));
            }
            self.entries.lock().retain(|source, _| used.contains(source));
        }
    }
}
