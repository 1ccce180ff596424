//! Keeps a valid join token in a Secret, so that the chart's agents can join without being able to read the CA's key.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Error, Kubernetes};
use crate::{
    controller::kube::call,
    tls::{Secrets, Token},
};

const TTL: Duration = Duration::from_hours(3);
const RENEWAL: Duration = Duration::from_hours(1);
const RETRY: Duration = Duration::from_secs(10);

/// Every server does it. Any of their tokens will do, so they need no agreement.
pub async fn publish(kubernetes: Kubernetes, name: String, secrets: Secrets) -> Error {
    let api = Api::<Secret>::namespaced(kubernetes.client, &kubernetes.namespace);
    loop {
        let write = async {
            let token = Token::mint(&secrets, TTL, None, Default::default()).map_err(|cause| cause.to_string())?;
            let patch = Patch::Merge(json!({"stringData": {"token": token.expose()}}));
            call(api.patch_metadata(&name, &PatchParams::default(), &patch)).await.map_err(|cause| cause.to_string())
        };
        let written =
            write.await.inspect_err(|cause| tracing::warn!(secret = name, cause, "cannot store a join token"));
        tokio::time::sleep(if written.is_ok() { RENEWAL } else { RETRY }).await;
    }
}
