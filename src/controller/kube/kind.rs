//! What the three controllers have in common: a cache, a queue, the calls, and the rule for when a deletion counts.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Debug,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use super::{
    Error,
    cache::{Cache, follow, follow_one},
    call, find,
    queue::{Queue, Turn},
    writer::Writer,
};
use crate::{api::Key, raft::Term, state::Origin};

/// Everything is looked at this often, in case a write was lost. What is unchanged costs no call.
const RESYNC: Duration = Duration::from_mins(10);
/// While an object's counts keep changing, its status is written less and less often, down to this.
const SLOWEST_PACE: Duration = Duration::from_millis(500);

/// A part of an object, or why it cannot be read. One bad object must not stop the watch.
#[derive(Clone, Debug)]
pub struct Lenient<T>(pub Result<T, String>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        Ok(Self(serde_path_to_error::deserialize(value).map_err(|cause| format!("spec.{cause}"))))
    }
}

/// kube asks for this of a status, though it never uses it.
impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(Err("it is missing".into()))
    }
}

pub type Object<Spec, Status> = kube::core::Object<Lenient<Spec>, Lenient<Status>>;

pub fn status_of<Spec: Clone, Status: Clone>(object: &Object<Spec, Status>) -> Option<&Status> {
    object.status.as_ref()?.0.as_ref().ok()
}

pub struct Kind<Spec: Clone, Status: Clone> {
    client: Client,
    writer: Writer,
    pub resource: ApiResource,
    /// The watched namespaces, or `None` for all.
    scopes: Vec<Option<String>>,
    pub cache: Cache<Object<Spec, Status>>,
    pub queue: Queue,
    /// The UID of the CRD, while there is one that is not being deleted.
    definition: Mutex<Option<String>>,
    /// How many watches have still to finish their first list.
    unlisted: watch::Sender<usize>,
    /// When each object's status was last written, and the wait before the next write.
    paces: Mutex<HashMap<Key, (Instant, Duration)>>,
}

pub fn scopes(namespaces: &[String]) -> Vec<Option<String>> {
    if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() }
}

fn live_uid(definition: &ObjectMeta) -> Option<String> {
    definition.uid.clone().filter(|_| definition.deletion_timestamp.is_none())
}

impl<Spec, Status> Kind<Spec, Status>
where
    Spec: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    Status: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, term: &Term, namespaces: &[String]) -> Self {
        let (scopes, (cache, queue, definition, paces)) = (scopes(namespaces), Default::default());
        let unlisted = watch::Sender::new(scopes.len() + 1);
        Self {
            client: client.clone(),
            writer: Writer::new(term, &K::kind(&())),
            resource: ApiResource::erase::<K>(&()),
            scopes,
            cache,
            queue,
            definition,
            unlisted,
            paces,
        }
    }

    fn api(&self, namespace: Option<&str>) -> Api<Object<Spec, Status>> {
        match namespace.filter(|namespace| !namespace.is_empty()) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }

    fn definition_name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group)
    }

    /// Calls `arrived` for each object that is created meanwhile.
    pub async fn watch(&self, arrived: impl Fn()) {
        let arrived = &arrived;
        let note_listed =
            |first: &mut bool| self.unlisted.send_modify(|count| *count -= usize::from(std::mem::take(first)));
        let objects = self.scopes.iter().map(|scope| {
            let (mut listed, mut first) = (BTreeSet::new(), true);
            follow(&self.resource.plural, self.api(scope.as_deref()), watcher::Config::default(), move |event| {
                let is_done = matches!(event, Event::InitDone);
                let is_a_users_doing = match &event {
                    Event::Apply(new) if let Some(old) = self.get(&Key::of(new)) => {
                        old.metadata.generation < new.metadata.generation || old.labels() != new.labels()
                    }
                    Event::Apply(_) => {
                        arrived();
                        true
                    }
                    Event::Delete(_) => true,
                    Event::Init | Event::InitApply(_) | Event::InitDone => false,
                };
                let mark = if is_a_users_doing { Queue::mark_first } else { Queue::mark };
                self.cache.observe(scope.as_deref(), &mut listed, event).iter().for_each(|key| mark(&self.queue, key));
                is_done.then(|| note_listed(&mut first));
            })
        });
        let name = self.definition_name();
        let definitions = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.client.clone());
        let mut first = true;
        let definition = follow_one(definitions, &name, |crd| {
            self.note_definition(crd.and_then(|crd| live_uid(&crd.metadata)));
            if first {
                note_listed(&mut first);
            }
        });
        tokio::join!(futures::future::join_all(objects), definition);
    }

    fn note_definition(&self, uid: Option<String>) {
        if std::mem::replace(&mut *self.definition.lock(), uid.clone()) != uid {
            // Wakes `work`, which marks everything.
            self.unlisted.send_modify(|_| {});
        }
    }

    /// Begins once every watch has listed: before that, absence from the cache would mean nothing.
    pub async fn work<F>(&self, workers: usize, in_state: impl Fn() -> Vec<Key>, reconcile: impl Fn(Turn) -> F)
    where
        F: Future<Output = Result<(), Error>>,
    {
        let mut unlisted = self.unlisted.subscribe();
        _ = unlisted.wait_for(|count| *count == 0).await;
        let resync = async {
            loop {
                in_state().into_iter().chain(self.cache.keys_where(|_, _| true)).for_each(|key| self.queue.mark(&key));
                self.paces.lock().retain(|_, (written, _)| written.elapsed() < RESYNC);
                _ = tokio::time::timeout(RESYNC, unlisted.changed()).await;
            }
        };
        let reconcile = |turn: Turn| {
            let work = self.watches(&turn.key).then(|| reconcile(turn));
            async { futures::future::OptionFuture::from(work).await.unwrap_or(Ok(())) }
        };
        tokio::join!(resync, self.queue.work(&self.resource.kind, workers, reconcile));
    }

    pub fn watches(&self, key: &Key) -> bool {
        self.scopes.iter().any(|scope| scope.as_ref().is_none_or(|scope| *scope == key.namespace))
    }

    /// Whether the cache shows every object, under a CRD that is there to stay.
    pub fn is_readable(&self) -> bool {
        self.has_listed() && self.definition.lock().is_some()
    }

    pub fn has_listed(&self) -> bool {
        *self.unlisted.borrow() == 0
    }

    /// `None` while the CRD is missing or being deleted. Nothing is taken in or projected then.
    pub fn origin_of(&self, object: &Object<Spec, Status>) -> Option<Origin> {
        Some(Origin {
            uid: object.uid()?,
            generation: object.metadata.generation?,
            definition: self.definition.lock().clone()?,
        })
    }

    /// Whether the deletion of an object with this origin is a user's, and not the end of its CRD. Reads no cache.
    pub async fn deletion_counts(&self, origin: &Origin) -> Result<bool, Error> {
        let definitions = Api::<CustomResourceDefinition>::all(self.client.clone());
        let name = self.definition_name();
        let uid = find(&name, definitions.get_metadata(&name)).await?.and_then(|crd| live_uid(&crd.metadata));
        let counts = uid.as_ref() == Some(&origin.definition);
        self.note_definition(uid);
        Ok(counts)
    }

    /// Whether the object with this origin, which the cache does not show, was really deleted.
    pub async fn was_deleted(&self, key: &Key, origin: &Origin) -> Result<bool, Error> {
        match call(self.api(Some(&key.namespace)).get(&key.name)).await {
            Ok(found) if found.uid().as_ref() == Some(&origin.uid) => Ok(false),
            Err(cause) if !cause.is_absence_of(&key.name) => {
                let went_with_its_crd = cause.code() == Some(404) && !self.deletion_counts(origin).await?;
                if went_with_its_crd { Ok(false) } else { Err(cause) }
            }
            _ => self.deletion_counts(origin).await,
        }
    }

    /// Whether a record with this origin has no object under the present CRD: it never had one, or is an orphan.
    pub fn needs_object(&self, origin: Option<&Origin>) -> bool {
        self.definition.lock().as_ref().is_some_and(|uid| origin.is_none_or(|origin| origin.definition != *uid))
    }

    pub async fn create(&self, key: &Key, mut metadata: ObjectMeta, spec: &impl Serialize) -> Result<(), Error> {
        metadata.name = Some(key.name.clone());
        let body = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": metadata, "spec": spec});
        let request = self.request(key).create(&PostParams::default(), body.to_string().into());
        self.send(key, request, true).await?;
        self.queue.mark(key);
        Ok(())
    }

    pub async fn delete(&self, object: &Object<Spec, Status>) -> Result<(), Error> {
        let key = Key::of(object);
        let only_this =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        self.writer.delete(&key.name, self.api(Some(&key.namespace)).delete(&key.name, &only_this)).await
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn patch_metadata(&self, object: &Object<Spec, Status>, mut metadata: Value) -> Result<(), Error> {
        let key = Key::of(object);
        metadata["resourceVersion"] = json!(object.metadata.resource_version);
        let request =
            self.request(&key).patch(&key.name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})));
        self.send(&key, request, false).await
    }

    /// Writes a status that differs, at once if it `is_news` and else at the object's pace. Returns whether it did.
    pub async fn write_status(
        &self,
        object: &Object<Spec, Status>,
        status: &Status,
        is_news: bool,
    ) -> Result<bool, Error> {
        if status_of(object) == Some(status) {
            return Ok(false);
        }
        let key = Key::of(object);
        let last = self.paces.lock().get(&key).copied().filter(|(written, _)| written.elapsed() < 4 * SLOWEST_PACE);
        if let Some(wait) = last.and_then(|(written, gap)| gap.checked_sub(written.elapsed())).filter(|_| !is_news) {
            self.queue.mark_after(&key, wait);
            return Ok(false);
        }
        let metadata = json!({"name": key.name, "resourceVersion": object.metadata.resource_version});
        let body = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": metadata, "status": status});
        let request = self.request(&key).replace_subresource(
            "status",
            &key.name,
            &PostParams::default(),
            body.to_string().into(),
        );
        self.send(&key, request, false).await?;
        let gap = last.map_or(SLOWEST_PACE / 8, |(_, gap)| SLOWEST_PACE.min(gap * 2));
        self.paces.lock().insert(key, (Instant::now(), gap));
        Ok(true)
    }

    fn request(&self, key: &Key) -> kube::core::Request {
        kube::core::Request::new(self.api(Some(&key.namespace)).resource_url())
    }

    async fn send(
        &self,
        key: &Key,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        creates: bool,
    ) -> Result<(), Error> {
        let answer = self.writer.write(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await;
        if answer.as_ref().is_err_and(|cause| cause.is_absence_of(&key.name)) {
            self.cache.forget(key);
        }
        self.cache.put(answer?, creates);
        Ok(())
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Object<Spec, Status>>> {
        self.cache.get(key)
    }
}
