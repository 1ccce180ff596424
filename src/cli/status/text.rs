use kube::ResourceExt;

use crate::{
    api::{Allocation, AllocationStatus, Job, Node, NodePhase, Problem, Resources, age},
    cli::{
        table::{printable, table},
        why::problem_table,
    },
};

/// A larger fleet's table has only the nodes that need attention, unless it is wide.
const MAX_NODE_ROWS: usize = 20;

/// A column whose heading starts with `+` is shown only when `wide`, and one with no heading never.
fn columns<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>, wide: bool) -> String {
    let mut order: Vec<_> = (0..N).filter(|&at| !headings[at].is_empty()).collect();
    order.retain(|&at| wide || !headings[at].starts_with('+'));
    let pick = |mut row: [String; N]| -> [String; N] {
        std::array::from_fn(|at| order.get(at).map_or_default(|&from| std::mem::take(&mut row[from])))
    };
    let header = headings.map(|heading| heading.trim_start_matches('+').to_owned());
    table(&[header].into_iter().chain(rows).map(pick).collect::<Vec<_>>())
}

fn fields<const N: usize>(pairs: [(&str, String); N]) -> String {
    let filled = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    table(&filled.map(|(name, value)| [format!("{name}:"), value]).collect::<Vec<_>>())
}

fn joined<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

pub fn nodes(nodes: Option<&[Node]>, wide: bool) -> String {
    let Some(nodes) = nodes else { return "Nodes are not shown: you may not list them.\n".into() };
    if nodes.is_empty() {
        return "No node has joined; `windlass token` prints what an agent needs.\n".into();
    }
    let nodes: Vec<_> = nodes.iter().map(|node| (node.name_any(), node.status.clone().unwrap_or_default())).collect();
    let (mut capacity, mut allocated) = (Resources::default(), Resources::default());
    let ready: Vec<_> = nodes.iter().map(|(_, status)| status).filter(|one| one.phase == NodePhase::Ready).collect();
    for status in &ready {
        capacity.add(&Resources::from(&status.capacity));
        allocated.add(&Resources::from(&status.allocated));
    }
    let [cores, all_cores] = [&allocated, &capacity].map(|sum| sum.cpu_millis as f64 / 1000.0);
    let [memory, all_memory] = [&allocated, &capacity].map(|sum| sum.memory_bytes as f64 / f64::from(1 << 30));
    let summary = format!(
        "{} of {} nodes are Ready, with {cores:.1} of {all_cores:.1} cores and {memory:.1} of {all_memory:.1} GiB allocated\n",
        ready.len(),
        nodes.len()
    );
    let is_whole = wide || nodes.len() <= MAX_NODE_ROWS;
    let shown =
        nodes.into_iter().filter(|(_, one)| is_whole || one.phase != NodePhase::Ready || !one.message.is_empty());
    let rows = shown.map(|(name, one)| {
        let (phase, count) = (format!("{:?}", one.phase), one.allocations.to_string());
        [name, phase, count, one.cpu, one.memory, one.address, one.agent_version, one.message]
    });
    let mut rows = rows.peekable();
    let headings = ["NODE", "PHASE", "ALLOCATIONS", "CPU", "MEMORY", "+ADDRESS", "+VERSION", "MESSAGE"];
    if rows.peek().is_none() { summary } else { summary + "\n" + &columns(headings, rows, wide) }
}

pub fn jobs(jobs: &[Job], with_namespaces: bool, wide: bool) -> String {
    if jobs.is_empty() {
        return format!("There is no job{}.\n", if with_namespaces { "" } else { " in this namespace; -A shows all" });
    }
    let rows = jobs.iter().map(|job| {
        let status = job.status.clone().unwrap_or_default();
        [
            job.namespace().unwrap_or_default(),
            job.name_any(),
            format!("{:?}", status.kind),
            format!("{:?}", status.phase),
            status.progress,
            status.revision.to_string(),
            status.update.unwrap_or_default(),
            status.message,
        ]
    });
    let namespace = if with_namespaces { "NAMESPACE" } else { "" };
    columns([namespace, "JOB", "TYPE", "PHASE", "READY", "REVISION", "+UPDATE", "MESSAGE"], rows, wide)
}

pub fn job(job: &Job) -> String {
    let status = job.status.clone().unwrap_or_default();
    let is_seen = Some(status.observed_generation) == job.metadata.generation;
    let mut text = fields([
        ("Job", format!("{}/{}", job.namespace().unwrap_or_default(), job.name_any())),
        ("Type", format!("{:?}", status.kind)),
        ("Phase", format!("{:?}", status.phase)),
        ("Message", if is_seen { status.message } else { "no server has seen its latest spec".into() }),
        (if status.kind.runs_to_completion() { "Complete" } else { "Ready" }, status.progress),
        ("Revision", status.revision.to_string()),
        ("Update", status.update.unwrap_or_default()),
        ("Next launch", status.next_schedule_time.unwrap_or_default()),
    ]);
    if !status.problems.is_empty() {
        text = text + "\n" + &problem_table(&status.problems);
    }
    text
}

pub fn node(node: &Node) -> String {
    let status = node.status.clone().unwrap_or_default();
    fields([
        ("Node", node.name_any()),
        ("Phase", format!("{:?}", status.phase)),
        ("Message", status.message),
        ("Address", status.address),
        ("Version", status.agent_version),
        ("CPU", status.cpu),
        ("Memory", status.memory),
        ("Labels", joined(node.labels(), |(key, value)| format!("{key}={value}"))),
        ("Taints", joined(&node.spec.taints, ToString::to_string)),
    ])
}

fn ports(allocation: &Allocation, status: &AllocationStatus) -> String {
    joined(&allocation.spec.ports, |(name, port)| format!("{name}={}:{port}", status.address))
}

pub fn allocations(allocations: &[Allocation], is_of_node: bool, wide: bool) -> String {
    let rows = allocations.iter().map(|one| {
        let status = one.status.clone().unwrap_or_default();
        [
            one.namespace().unwrap_or_default(),
            one.name_any(),
            one.spec.node_name.clone(),
            format!("{:?}", status.phase),
            status.since.parse().map_or_default(age),
            one.spec.revision.to_string(),
            status.crashes.to_string(),
            ports(one, &status),
            status.message,
        ]
    });
    let (namespace, node) = if is_of_node { ("NAMESPACE", "") } else { ("", "NODE") };
    let headings = [namespace, "ALLOCATION", node, "PHASE", "FOR", "REVISION", "CRASHES", "+PORTS", "MESSAGE"];
    if allocations.is_empty() { String::new() } else { format!("\n{}", columns(headings, rows, wide)) }
}

pub fn instance(job: &str, number: u32, problem: Option<&Problem>, runs: &[Allocation], wide: bool) -> String {
    let trouble = problem.map_or_default(|problem| format!(": {}", printable(&problem.message)));
    let rows = runs.iter().map(|one| {
        let status = one.status.clone().unwrap_or_default();
        [
            one.spec.run.to_string(),
            one.spec.node_name.clone(),
            one.spec.revision.to_string(),
            format!("{:?}", status.phase),
            one.creation_timestamp().map_or_default(|time| time.0.to_string()),
            if status.phase.has_ended() { status.since.clone() } else { "-".into() },
            status.crashes.to_string(),
            ports(one, &status),
            status.message,
        ]
    });
    let headings = ["RUN", "NODE", "REVISION", "PHASE", "PLACED", "ENDED", "CRASHES", "+PORTS", "CAUSE"];
    let runs = if runs.is_empty() { "It has no run on record.\n".into() } else { columns(headings, rows, wide) };
    format!("Instance {number} of {job}{trouble}\n\n{runs}")
}
