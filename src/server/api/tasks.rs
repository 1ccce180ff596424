//! The subresources `log` and `exec`. They travel in the session that the node's agent has dialled.

use std::{io, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use tokio::io::DuplexStream;

use super::{
    Call, ReadApi,
    access::Caller,
    relay::{bridge, hand_back},
    reply::{self, Answer, Failure, PATIENCE},
    route::{Query, Target},
};
use crate::{
    api::{AllocId, Key, parse_allocation_name},
    protocol::{EXEC_PROTOCOL, MAX_TUNNELS, TaskAction, TaskCall, TaskOutput, TerminalSize, halves},
    state::{NodeId, Phase, State},
    tls::within,
};

/// A log's reader may be a person with a pager.
const READERS_PATIENCE: Duration = Duration::from_mins(30);
/// Leaves some of a node's streams to the other namespaces.
const MAX_STREAMS_PER_NAMESPACE: usize = MAX_TUNNELS - 16;
/// One server's answer to another when it does not hold the node's session.
const NOT_HERE: StatusCode = StatusCode::MISDIRECTED_REQUEST;

impl ReadApi {
    pub(super) async fn reach_task(&self, mut call: Call, caller: &Caller, target: Target) -> Answer {
        let (verb, action) = match (&*target.kind.names.plural, target.subresource.as_deref(), call.request.method()) {
            ("allocations", Some("log"), &Method::GET) => ("get", log_action(&call.query)?),
            ("allocations", Some("exec"), &Method::POST) => ("create", exec_action(&call)?),
            _ => return Err(Failure::not_found("the only subresources are an allocation's log (GET) and exec (POST)")),
        };
        self.access.authorize(caller, target.attributes(verb, &call.query)).await?;
        let is_exec = matches!(action, TaskAction::Exec { .. });
        let (node, node_name, asked) = resolve(&self.raft.state(), &target, &call.query, action)?;
        if is_exec && !call.is_relayed() {
            let (namespace, allocation) = (target.namespace.as_deref(), target.name.as_deref());
            tracing::info!(user = caller.name(), namespace, allocation, task = asked.task, "exec");
        }
        let Some(tunnels) = self.switchboard.find(node) else { return self.ask_others(&mut call, &node_name).await };
        let crowded = |limit: usize| {
            let message = format!("node {node_name} has {limit} logs and commands open; close some");
            Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
        };
        let share = self.streams.take((node, target.namespace.clone()), MAX_STREAMS_PER_NAMESPACE);
        let share = share.ok_or_else(|| crowded(MAX_STREAMS_PER_NAMESPACE))?;
        let stream = tunnels.open(asked).ok_or_else(|| crowded(MAX_TUNNELS))?;
        drop(tunnels);
        if !is_exec {
            return pass_log(&call, stream, share, &node_name).await;
        }
        let command = bridge(hyper::upgrade::on(&mut call.request), stream);
        tokio::spawn(async move { drop((command.await, share)) });
        let mut reply = reply::whole(StatusCode::SWITCHING_PROTOCOLS, "");
        let headers = [(CONNECTION, "Upgrade"), (UPGRADE, EXEC_PROTOCOL)];
        reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(reply)
    }

    pub(super) async fn ask_others(&self, call: &mut Call, node: &str) -> Answer {
        let absent = format!("node {node} is connected to no server in reach; see `windlass status node/{node}`");
        if call.is_relayed() {
            return Err(Failure::new(NOT_HERE, absent));
        }
        let others: Vec<_> = self.raft.members().into_iter().filter(|member| member.id != self.raft.id()).collect();
        let mut answers: FuturesUnordered<_> =
            others.iter().map(|member| self.pass_on(&member.address, call.forwarded())).collect();
        // A server that lags may not know the allocation, so a refusal counts only if no other accepts.
        let mut refusal = None;
        while let Some(answer) = answers.next().await {
            match answer.ok().filter(|response| response.status() != NOT_HERE) {
                Some(response) if response.status().as_u16() < 300 => {
                    return Ok(hand_back(call, response, READERS_PATIENCE));
                }
                other => refusal = other.or(refusal),
            }
        }
        refusal.map(|response| hand_back(call, response, PATIENCE)).ok_or(Failure::unavailable(absent))
    }
}

fn log_action(query: &Query) -> Result<TaskAction, Failure> {
    let (follow, tail, timestamps) = (query.flag("follow")?, query.number("tailLines")?, query.flag("timestamps")?);
    Ok(TaskAction::Logs { follow, tail, timestamps })
}

fn exec_action(Call { request, query, .. }: &Call) -> Result<TaskAction, Failure> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != EXEC_PROTOCOL) {
        return Err(Failure::bad(format!("exec needs an upgrade to {EXEC_PROTOCOL}; use `windlass exec`")));
    }
    let command = Some(query.all("command").to_vec()).filter(|command| !command.is_empty());
    let size =
        TerminalSize { rows: query.number("rows")?.unwrap_or(24), columns: query.number("columns")?.unwrap_or(80) };
    let terminal = query.flag("tty")?.then_some(size);
    Ok(TaskAction::Exec { command: command.ok_or_else(|| Failure::bad("name a command"))?, terminal })
}

fn resolve(
    state: &State,
    target: &Target,
    query: &Query,
    action: TaskAction,
) -> Result<(NodeId, String, TaskCall), Failure> {
    let name = target.name.as_deref().unwrap_or_default();
    let find = || {
        let (job, instance, run) = parse_allocation_name(name)?;
        let job = state.job_named(&Key::new(target.namespace.as_ref()?, job))?;
        let id = AllocId { job: job.id, instance, run };
        let alloc = state.alloc(id)?;
        Some((id, alloc, job.shape(alloc.revision, instance), state.nodes.get(&alloc.node)?))
    };
    let (id, alloc, shape, node) =
        find().ok_or_else(|| Failure::not_found(format!("there is no allocation {name}")))?;
    if alloc.phase == Phase::Reserved {
        return Err(Failure::bad(format!("{name} has not started: it waits for the run before it to end")));
    }
    let template = shape.map(|shape| &shape.config.template);
    let tasks: Vec<_> = template.iter().flat_map(|template| template.all_tasks()).map(|task| &*task.name).collect();
    let task = match query.text("task") {
        Some(task) if template.is_none() || tasks.contains(&task) => task,
        Some(task) => return Err(Failure::bad(format!("it has no task {task}, only {}", tasks.join(", ")))),
        None => (template.and_then(|template| Some(&*template.tasks.first()?.name)))
            .ok_or_else(|| Failure::bad(format!("the revision of {name} is no longer kept; name the task")))?,
    };
    Ok((node.id, node.name().into(), TaskCall { alloc: id, task: task.into(), action }))
}

async fn pass_log(call: &Call, stream: DuplexStream, share: impl Send + 'static, node: &str) -> Answer {
    let (mut incoming, _) = halves(stream);
    // The agent answers at once, if only with an empty chunk.
    let mut next = match within(PATIENCE, incoming.receive()).await {
        Ok(TaskOutput::Failed(cause)) => return Err(Failure::bad(format!("node {node}: {cause}"))),
        Err(cause) => return Err(Failure::unavailable(format!("node {node} did not answer: {cause}"))),
        first => first,
    };
    let (mut sink, reply) = reply::streamed("text/plain", &call.hang_up);
    sink.patience = READERS_PATIENCE;
    tokio::spawn(async move {
        let _share = share;
        loop {
            match next {
                Ok(TaskOutput::Stdout(text) | TaskOutput::Stderr(text)) => sink.send(Ok(text)).await?,
                Ok(TaskOutput::Ended(_)) => return Ok(()),
                Ok(TaskOutput::Failed(cause)) => return sink.send(Err(io::Error::other(cause))).await,
                Err(cause) => return sink.send(Err(cause)).await,
            }
            tokio::select! {
                message = incoming.receive() => next = message,
                () = sink.closed() => return Ok(()),
            }
        }
    });
    Ok(reply)
}
