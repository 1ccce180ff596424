use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use kube::config::Kubeconfig;

use super::{flags, operator::Operator, print};
use crate::tls;

const LONGEST: Duration = Duration::from_hours(2160);

#[derive(clap::Args)]
pub struct Args {
    /// For how long it works
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = flags::duration)]
    ttl: Duration,
    /// Have the servers refuse the kubeconfig in this file, or the one with this ID
    #[arg(long, value_name = "FILE", conflicts_with = "ttl")]
    revoke: Option<String>,
    #[command(flatten)]
    operator: Operator,
}

pub async fn run(Args { ttl, revoke: unwanted, operator }: Args) -> anyhow::Result<ExitCode> {
    if let Some(unwanted) = unwanted {
        return revoke(&operator, &unwanted).await;
    }
    ensure!(ttl <= LONGEST, "--ttl may be 90d at most");
    let has_port = |server: &&String| server.parse::<http::uri::Authority>().is_ok_and(|it| it.port().is_some());
    let server = operator.server.first().filter(has_port).context("write --server as HOST:PORT")?;
    let hint = "cannot read the cluster's keys; while Kubernetes is down, pass a server's --data-dir";
    let config = tls::kubeconfig(&operator.secrets().await.context(hint)?, server, "default", ttl)?;
    let holder = tls::kubeconfig_holder(&serde_json::from_value(config.clone())?).context("it names no operator")?;
    eprintln!("Kubeconfig {} works until {}.", holder.name, holder.expires);
    print(format!("{config:#}\n"))?;
    Ok(ExitCode::SUCCESS)
}

async fn revoke(operator: &Operator, text: &str) -> anyhow::Result<ExitCode> {
    let (id, expires) = match tls::parse_id(text) {
        Some(id) => (id, None),
        None => {
            let holder = tls::kubeconfig_holder(&Kubeconfig::read_from(text)?);
            let holder = holder.with_context(|| format!("{text} was not made by `windlass kubeconfig`"))?;
            (holder.name, Some(holder.expires.into()))
        }
    };
    operator.revoke(&id, expires).await?;
    print(format!("Kubeconfig {id} is revoked.\n"))?;
    Ok(ExitCode::SUCCESS)
}
