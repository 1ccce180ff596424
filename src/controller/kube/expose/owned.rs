//! The Services or EndpointSlices that were made for jobs. A write to one names the version that was read, so nothing
//! else is ever changed.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::watcher::{self, Event},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{
    api::{JOB_LABEL, Key, Labels, MANAGED_BY_LABEL},
    controller::kube::{
        Error,
        cache::{Cache, follow},
        find,
        kind::scopes,
        writer::Writer,
    },
    raft::Term,
};

const MANAGER: &str = "windlass";

/// The labels that make an object the job's.
pub fn labels_of(job: &Key) -> Labels {
    [(JOB_LABEL.into(), job.name.clone()), (MANAGED_BY_LABEL.into(), MANAGER.into())].into()
}

pub fn job_of(object: &impl Resource) -> Option<Key> {
    let name = object.labels().get(JOB_LABEL)?;
    (object.labels().get(MANAGED_BY_LABEL)? == MANAGER).then(|| Key::of(object).sibling(name))
}

pub struct Owned<K> {
    client: Client,
    writer: Writer,
    scopes: Vec<Option<String>>,
    cache: Cache<K>,
    unlisted: watch::Sender<usize>,
}

impl<K> Owned<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
{
    pub fn new(client: &Client, term: &Term, namespaces: &[String]) -> Self {
        let scopes = scopes(namespaces);
        Self {
            client: client.clone(),
            writer: Writer::new(term, &K::kind(&())),
            unlisted: watch::Sender::new(scopes.len()),
            scopes,
            cache: Cache::default(),
        }
    }

    fn api(&self, namespace: Option<&str>) -> Api<K> {
        let client = self.client.clone();
        namespace.map_or_else(|| Api::all(self.client.clone()), |namespace| Api::namespaced(client, namespace))
    }

    /// Calls `changed` with the job whose object changed, or with none if any may have.
    pub async fn watch(&self, changed: impl Fn(Option<Key>)) {
        let (kind, changed) = (K::plural(&()), &changed);
        let ours = watcher::Config::default().labels(&format!("{JOB_LABEL},{MANAGED_BY_LABEL}={MANAGER}"));
        let watches = self.scopes.iter().map(|scope| {
            let (mut listed, mut first) = (BTreeSet::new(), true);
            follow(&kind, self.api(scope.as_deref()), ours.clone(), move |event| {
                let job = match &event {
                    Event::Apply(object) | Event::Delete(object) => job_of(object),
                    Event::Init | Event::InitApply(_) | Event::InitDone => None,
                };
                let is_done = matches!(event, Event::InitDone);
                self.cache.observe(scope.as_deref(), &mut listed, event);
                if is_done && std::mem::take(&mut first) {
                    self.unlisted.send_modify(|count| *count -= 1);
                }
                if is_done || job.is_some() {
                    changed(job);
                }
            })
        });
        futures::future::join_all(watches).await;
    }

    pub async fn listed(&self) {
        _ = self.unlisted.subscribe().wait_for(|count| *count == 0).await;
    }

    pub fn jobs(&self) -> Vec<Key> {
        self.cache.keys_where(|_, _| true).iter().filter_map(|key| job_of(&*self.cache.get(key)?)).collect()
    }

    pub fn of(&self, job: &Key) -> Vec<Arc<K>> {
        let is_own =
            |key: &Key, object: &K| key.namespace == job.namespace && object.labels().get(JOB_LABEL) == Some(&job.name);
        self.cache.keys_where(is_own).iter().filter_map(|key| self.cache.get(key)).collect()
    }

    /// Asks the API server, so it also finds what is not ours.
    pub async fn read(&self, key: &Key) -> Result<Option<K>, Error> {
        find(&key.name, self.api(Some(&key.namespace)).get(&key.name)).await
    }

    /// Creates the object or, if it has a version, replaces that version.
    pub async fn write(&self, object: K) -> Result<(), Error> {
        let (key, params, is_new) = (Key::of(&object), PostParams::default(), object.resource_version().is_none());
        let api = self.api(Some(&key.namespace));
        let written = match is_new {
            true => self.writer.write(api.create(&params, &object)).await?,
            false => self.writer.write(api.replace(&key.name, &params, &object)).await?,
        };
        self.cache.put(written, is_new);
        Ok(())
    }

    pub async fn delete(&self, object: &K) -> Result<(), Error> {
        let key = Key::of(object);
        let as_read = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let params = DeleteParams::default().preconditions(as_read);
        self.writer.delete(&key.name, self.api(Some(&key.namespace)).delete(&key.name, &params)).await?;
        self.cache.forget(&key);
        Ok(())
    }
}
