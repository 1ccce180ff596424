use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    path::PathBuf,
    pin::pin,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{runtime::Runtime, sync::watch, time::timeout};
use windlass::api::{self, JobStatus};

use super::{Fleet, Goal, Job, NODE_CPU_MILLIS, NODE_MEMORY_MIB, PATIENCE, RACKS};
use crate::harness::{Cluster, Process, Run, Scratch, dashboard, eventually, free_address, windlass};

/// The API server holds up creates for this long after a CRD is installed.
const CRD_WARM_UP: Duration = Duration::from_secs(6);

pub struct Windlass {
    agents: Vec<Process>,
    servers: Vec<Process>,
    addresses: Vec<SocketAddr>,
    metrics: Vec<SocketAddr>,
    client: kube::Client,
    /// Each Job's last status, as a watch delivers them.
    statuses: watch::Receiver<HashMap<String, JobStatus>>,
    /// The generation of each Job's last submission.
    generations: Mutex<HashMap<String, i64>>,
    runtime: Runtime,
    cluster: Cluster,
    dir: Scratch,
}

impl Windlass {
    pub fn start(servers: usize) -> Self {
        let (dir, runtime, cluster) = (Scratch::new(), super::runtime(), Cluster::start());
        let warm = Instant::now() + CRD_WARM_UP;
        let [addresses, metrics] = [(); 2].map(|()| (0..servers).map(|_| free_address()).collect::<Vec<_>>());
        let servers = addresses.iter().enumerate().map(|(index, address)| {
            let name = format!("server-{index}");
            let mut command = cluster.windlass();
            command.args(["server", "--namespace=windlass", &format!("--listen={address}")]);
            command.arg(format!("--metrics-listen={}", metrics[index]));
            if servers > 1 {
                command.args([format!("--advertise={address}"), format!("--peers={}", comma_list(&addresses))]);
            }
            command.arg("--data-dir").arg(dir.join(&name)).start(&name)
        });
        let servers = servers.collect();
        let token = eventually("a token", || cluster.windlass().args(["token", "--namespace=windlass"]).run().result());
        dir.write("token", token);

        let client = runtime.block_on(cluster.client());
        let (sender, statuses) = watch::channel(HashMap::new());
        runtime.spawn(follow_statuses(Api::default_namespaced(client.clone()), sender));
        thread::sleep(warm.saturating_duration_since(Instant::now()));
        let generations = Mutex::default();
        Self { agents: Vec::new(), servers, addresses, metrics, client, statuses, generations, runtime, cluster, dir }
    }

    /// How many writes to Windlass's kinds and to Events the API server has counted.
    pub fn kubernetes_writes(&self) -> f64 {
        let metrics = self.cluster.kubectl("get --raw /metrics").ok();
        let has_any = |line: &str, label: &str, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        let writes = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total")
                && has_any(line, "resource", &["jobs", "nodes", "updates", "events", "secrets"])
                && has_any(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
        });
        writes.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The sum of a server's series that begin with one of `prefixes`.
    pub fn metric(&self, server: usize, prefixes: &[&str]) -> Option<f64> {
        let config = ureq::Agent::config_builder().proxy(None).build();
        let answer = config.new_agent().get(format!("http://{}/metrics", self.metrics[server])).call();
        let text = answer.ok()?.body_mut().read_to_string().ok()?;
        let series = text.lines().filter(|line| prefixes.iter().any(|prefix| line.starts_with(prefix)));
        series.map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("server-0")
    }

    pub fn operator_kubeconfig(&self) -> PathBuf {
        let server = format!("--server={}", self.addresses[0]);
        self.dir.write("operator", self.cluster.windlass().args(["kubeconfig", &server]).run().ok())
    }

    pub fn start_dashboard(&self) -> (Process, String) {
        dashboard(&self.cluster.kubeconfig(), &[])
    }

    pub fn write_manifest(&self, job: &Job) -> PathBuf {
        self.dir.write("job.json", manifest(job).to_string())
    }

    /// Starts the nodes `<name>-0` and up, and does not wait for them.
    pub fn add_simulated(&mut self, name: &str, nodes: u32, flags: &[String]) {
        let own = [format!("--simulate={nodes}"), format!("--label=rack=r{{i%{RACKS}}}")];
        self.agents.push(self.agent(name).args(own).args(flags).start("simulated nodes"));
    }

    pub fn add_machine_with(&mut self, flags: &[String]) {
        self.agents.push(self.agent("machine").args(flags).start("agent"));
        self.wait_for_nodes(1, "Ready");
    }

    /// Starts a real agent, and returns the part of a spec with which alone a job runs there.
    pub fn add_reserved_machine(&mut self) -> Value {
        self.add_machine_with(&["--taint=reserved:NoSchedule".into()]);
        let tolerations = [json!({"key": "reserved", "operator": "Exists"})];
        json!({"placement": {"nodeSelector": {api::NAME_LABEL: "machine"}, "tolerations": tolerations}})
    }

    pub fn kill_last_agent(&mut self) {
        self.agents.pop().unwrap().kill();
    }

    pub fn patch_nodes(&self, names: impl Iterator<Item = String>, patch: Value) {
        let (nodes, patch) = (&Api::<api::Node>::all(self.client.clone()), &Patch::Merge(patch));
        super::send_each(&self.runtime, names, |name| async move {
            nodes.patch(&name, &PatchParams::default(), patch).await.unwrap();
        });
    }

    /// Writes a status to each job, as a server would.
    pub fn patch_statuses(&self, jobs: &[Job]) {
        let (api, patch) = (&self.jobs(), &Patch::Merge(json!({"status": JobStatus::default()})));
        super::send_each(&self.runtime, jobs, |job| async move {
            api.patch_status(&job.name, &PatchParams::default(), patch).await.unwrap();
        });
    }

    pub fn remove_all_but(&self, prefixes: &[&str]) {
        let is_kept = |name: &String| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let (api, doomed): (_, Vec<_>) =
            (&self.jobs(), self.generations.lock().keys().filter(|name| !is_kept(name)).cloned().collect());
        super::send_each(&self.runtime, &doomed, |name| async move {
            api.delete(name, &Default::default()).await.unwrap();
        });
        doomed.iter().for_each(|name| self.wait_until_gone(&Job::new(name, 0)));
    }

    pub fn wait_until_gone(&self, job: &Job) {
        self.wait_until(job, |status| status.is_none());
    }

    pub fn wait_for_status(&self, job: &Job, test: impl Fn(&JobStatus) -> bool) {
        self.wait_until(job, |status| status.is_some_and(&test));
    }

    fn jobs(&self) -> Api<api::Job> {
        Api::default_namespaced(self.client.clone())
    }

    fn agent(&self, name: &str) -> Command {
        let mut command = windlass();
        command.args(["agent", "--name", name, "--allow-namespaces=default", "--server", &comma_list(&self.addresses)]);
        command.arg(format!("--capacity=cpu={NODE_CPU_MILLIS}m,memory={NODE_MEMORY_MIB}Mi"));
        command.arg("--data-dir").arg(self.dir.join(name)).arg("--token-file").arg(self.dir.join("token"));
        command
    }

    pub fn wait_for_nodes(&mut self, count: u32, condition: &str) {
        let all_ready = async {
            let mut ready = HashSet::new();
            let events = watcher(Api::<api::Node>::all(self.client.clone()), watcher::Config::default());
            let mut nodes = pin!(events.default_backoff().applied_objects());
            while ready.len() < count as usize {
                let node = nodes.next().await.unwrap().ok();
                let node = node.filter(|node| {
                    node.status.as_ref().is_some_and(|now| api::holding(&now.conditions, condition).is_some())
                });
                ready.extend(node.map(|node| node.name_any()));
            }
        };
        self.runtime
            .block_on(self.while_all_run(all_ready))
            .unwrap_or_else(|| panic!("{count} nodes are not {condition}"));
    }

    /// Gives up on `wait` when patience ends, or as soon as an agent or the last server has.
    async fn while_all_run<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let (start, mut wait) = (Instant::now(), pin!(wait));
        while start.elapsed() < PATIENCE && self.agents.iter().all(runs) && self.servers.iter().any(runs) {
            if let Ok(value) = timeout(Duration::from_secs(1), &mut wait).await {
                return Some(value);
            }
        }
        None
    }

    /// Waits for a status of the job's last submission that passes `test`. `None` is a job that is gone.
    fn wait_until(&self, job: &Job, test: impl Fn(Option<&JobStatus>) -> bool) -> Option<JobStatus> {
        let generation = self.generations.lock()[&job.name];
        let mut statuses = self.statuses.clone();
        let passes = |all: &HashMap<String, JobStatus>| {
            let status = all.get(&job.name);
            status.is_none_or(|status| status.observed_generation >= generation) && test(status)
        };
        let passed = async { statuses.wait_for(passes).await.unwrap().get(&job.name).cloned() };
        let passed = self.runtime.block_on(self.while_all_run(passed));
        passed.unwrap_or_else(|| panic!("gave up on {}: {:?}", job.name, self.statuses.borrow().get(&job.name)))
    }
}

impl Fleet for Windlass {
    fn simulate(&mut self, nodes: u32) {
        let machines = self.agents.len() as u32;
        self.add_simulated("sim", nodes, &[]);
        self.wait_for_nodes(machines + nodes, "Ready");
    }

    fn add_machine(&mut self) {
        self.add_machine_with(&[]);
    }

    fn submit(&self, jobs: &[Job]) {
        let api = &self.jobs();
        super::send_each(&self.runtime, jobs, |job| async move {
            let manifest = manifest(job);
            let is_known = self.generations.lock().contains_key(&job.name);
            let stored = match is_known {
                false => api.create(&Default::default(), &serde_json::from_value(manifest).unwrap()).await,
                true => api.patch(&job.name, &PatchParams::default(), &Patch::Merge(manifest)).await,
            };
            self.generations.lock().insert(job.name.clone(), stored.unwrap().metadata.generation.unwrap());
        });
    }

    fn wait(&self, jobs: &[Job], goal: Goal) {
        jobs.iter().for_each(|job| self.wait_for_status(job, |status| has_reached(status, job, goal)));
    }

    fn wait_for_commits(&self, jobs: &[Job]) {
        let wanted = f64::from(jobs.iter().map(|job| job.instances).sum::<u32>());
        let placed = ["windlass_instances{state=\"starting\"}", "windlass_instances{state=\"running\"}"];
        eventually("the placements", || self.metric(0, &placed).filter(|count| *count >= wanted).ok_or(()));
    }

    fn fits(&self, job: &Job) -> bool {
        let is_decided = |status: &JobStatus| status.unplaced.is_some() || has_reached(status, job, Goal::Placed);
        self.wait_until(job, |status| status.is_some_and(is_decided)).is_some_and(|status| status.unplaced.is_none())
    }

    fn remove(&self, job: &Job) {
        self.runtime.block_on(self.jobs().delete(&job.name, &Default::default())).unwrap();
        self.wait_until_gone(job);
    }

    fn servers(&mut self) -> &mut [Process] {
        &mut self.servers
    }

    fn leader(&mut self) -> usize {
        let (servers, voters) = (0..self.servers.len(), self.servers.len() as f64);
        eventually("one leader that all follow", || {
            let follows = |server| {
                self.metric(server, &["windlass_raft_has_leader", "windlass_raft_voters"]) == Some(1.0 + voters)
            };
            let leader = servers.clone().find(|server| self.metric(*server, &["windlass_raft_leading"]) == Some(1.0));
            leader.filter(|_| servers.clone().all(follows)).ok_or(())
        })
    }

    fn kill(&mut self, server: usize) {
        self.servers[server].kill();
    }
}

fn runs(process: &Process) -> bool {
    std::fs::read_link(format!("/proc/{}/exe", process.pid())).is_ok()
}

fn comma_list(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
}

async fn follow_statuses(jobs: Api<api::Job>, statuses: watch::Sender<HashMap<String, JobStatus>>) {
    let mut events = pin!(watcher(jobs, watcher::Config::default()).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(job) | watcher::Event::InitApply(job)) => {
                statuses.send_modify(|all| drop(all.insert(job.name_any(), job.status.unwrap_or_default())));
            }
            Ok(watcher::Event::Delete(job)) => statuses.send_modify(|all| drop(all.remove(&job.name_any()))),
            Ok(watcher::Event::Init | watcher::Event::InitDone) => {}
            Err(error) => eprintln!("the watch of Jobs resumes after: {error}"),
        }
    }
}

fn has_reached(status: &JobStatus, job: &Job, goal: Goal) -> bool {
    match goal {
        Goal::Registered => true,
        Goal::Placed => status.summary.starting + status.summary.running >= job.instances,
        Goal::Running => status.summary.running >= job.instances,
        Goal::RolledOut => {
            status.updated_replicas >= job.instances && api::holding(&status.conditions, "Ready").is_some()
        }
    }
}

fn manifest(job: &Job) -> Value {
    let task = json!({
        "name": "main",
        "command": job.command,
        "env": [{"name": "VERSION", "value": job.version.to_string()}],
        "resources": {"requests": {"cpu": format!("{}m", job.cpu_millis), "memory": format!("{}Mi", job.memory_mib)}},
    });
    let kind = if job.is_batch { "Batch" } else { "Service" };
    let mut spec = json!({"type": kind, "replicas": job.instances, "template": {"tasks": [task]}});
    if job.is_spread {
        spec["placement"] = json!({"spread": [{"topologyKey": "rack"}]});
    }
    if let Some(window) = job.window {
        spec["update"] = json!({"batchSize": window, "minReadySeconds": 0});
    }
    spec.as_object_mut().unwrap().extend(job.more.as_object().unwrap().clone());
    json!({"apiVersion": api::API_VERSION, "kind": "Job", "metadata": {"name": job.name}, "spec": spec})
}
