//! `dev --kube`: what has to be in Kubernetes before, and what must not stay there after.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_crd_established},
};
use serde::Serialize;

use crate::{
    api::{Node, crds},
    controller::{
        files::Files,
        kube::{
            call,
            cluster::{ClusterSecret, FOUNDERS_KEY, SECRET_LABEL, SECRET_NAME},
            release_finalizers,
        },
    },
    manifest::{Located, Manifests},
    server::{Intent, Kubernetes},
};

const NAMESPACE: &str = "windlass";

pub struct Trial {
    client: Client,
}

impl Trial {
    pub async fn prepare(client: Client) -> anyhow::Result<Self> {
        let clusters =
            call(Api::<Secret>::all(client.clone()).list(&ListParams::default().labels(SECRET_LABEL))).await?;
        if let Some(real) =
            clusters.iter().find(|secret| secret.data.as_ref().is_some_and(|data| data.contains_key(FOUNDERS_KEY)))
        {
            bail!(
                "this cluster has Windlass servers in namespace {}, whose jobs a second one would also run; use another --context",
                real.namespace().unwrap_or_default()
            );
        }
        let trial = Self { client };
        // An earlier trial that was killed has left its keys.
        trial.delete_secret().await?;
        for crd in crds() {
            trial.apply(&crd).await?;
            let name = crd.name_any();
            let established = await_condition(
                Api::<CustomResourceDefinition>::all(trial.client.clone()),
                &name,
                is_crd_established(),
            );
            tokio::time::timeout(Duration::from_mins(1), established)
                .await
                .with_context(|| format!("{name} was not established"))??;
        }
        Ok(trial)
    }

    pub fn intent(&self) -> Intent {
        Intent::Kubernetes(Kubernetes {
            client: self.client.clone(),
            namespace: NAMESPACE.into(),
            watched: Vec::new(),
            // Every node of a trial is this machine.
            expose_ranges: vec![ipnet::Ipv4Net::default().into(), ipnet::Ipv6Net::default().into()],
            is_trial: true,
        })
    }

    /// Returns only if the files cannot be applied the first time.
    pub async fn keep_applied(&self, mut files: Files) -> anyhow::Error {
        let manifests = files.borrow_and_update().clone();
        if let Err(cause) = self.apply_all(&manifests).await {
            return cause;
        }
        while files.changed().await.is_ok() {
            let manifests = files.borrow_and_update().clone();
            if let Err(cause) = self.apply_all(&manifests).await {
                tracing::error!("{cause:#}");
            }
        }
        std::future::pending().await
    }

    async fn apply_all(&self, manifests: &Manifests) -> anyhow::Result<()> {
        self.apply_each(&manifests.config_maps).await?;
        self.apply_each(&manifests.secrets).await?;
        self.apply_each(&manifests.nodes).await?;
        self.apply_each(&manifests.jobs).await?;
        self.apply_each(&manifests.updates).await
    }

    async fn apply_each<K: Resource<DynamicType = ()> + Serialize + Debug>(
        &self,
        objects: &[Located<K>],
    ) -> anyhow::Result<()> {
        for located in objects {
            self.apply(&located.object).await?;
        }
        Ok(())
    }

    async fn apply<K: Resource<DynamicType = ()> + Serialize + Debug>(&self, object: &K) -> anyhow::Result<()> {
        let (client, resource, name) = (self.client.clone(), ApiResource::erase::<K>(&()), object.name_any());
        let api: Api<DynamicObject> = match object.namespace() {
            Some(namespace) => Api::namespaced_with(client, &namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let applied = call(api.patch(&name, &PatchParams::apply("windlass-dev").force(), &Patch::Apply(object))).await;
        applied.map(drop).with_context(|| format!("cannot apply {} {name}", resource.kind))
    }

    /// With no controller left, a finalizer would hold a deleted Job for ever.
    pub async fn clean_up(self, forget_nodes: bool) -> anyhow::Result<()> {
        release_finalizers(&self.client, &[]).await?;
        let nodes = Api::<Node>::all(self.client.clone());
        for node in call(nodes.list_metadata(&ListParams::default()))
            .await?
            .iter()
            .filter(|node| forget_nodes && node.name_any().starts_with("dev-"))
        {
            call(nodes.delete(&node.name_any(), &DeleteParams::default())).await?;
        }
        self.delete_secret().await
    }

    async fn delete_secret(&self) -> anyhow::Result<()> {
        match call(ClusterSecret::new(&self.client, NAMESPACE).api().delete(SECRET_NAME, &DeleteParams::default()))
            .await
        {
            Err(cause) if cause.code() != Some(404) => Err(cause.into()),
            _ => Ok(()),
        }
    }
}
