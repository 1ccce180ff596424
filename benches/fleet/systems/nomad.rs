use std::{
    collections::HashMap,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use http::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Fleet, Goal, Job, NODE_CPU_MILLIS, PATIENCE, nomad_nodes};
use crate::harness::{Process, Run, Scratch, free_address, tool};

pub struct Nomad {
    machine: Option<Process>,
    servers: Vec<Process>,
    ports: Vec<Ports>,
    client: kube::Client,
    runtime: Runtime,
    dir: Scratch,
}

struct Ports {
    http: SocketAddr,
    rpc: SocketAddr,
    gossip: SocketAddr,
}

impl Ports {
    fn new() -> Self {
        Self { http: free_address(), rpc: free_address(), gossip: free_address() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    name: String,
    job_summary: Summary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary {
    summary: HashMap<String, Counts>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Counts {
    starting: u32,
    running: u32,
}

impl Summary {
    fn counts(&self) -> Counts {
        self.summary.values().next().copied().unwrap_or_default()
    }
}

impl Nomad {
    pub fn start(servers: usize) -> Self {
        let (dir, runtime) = (Scratch::new(), super::runtime());
        let ports: Vec<_> = (0..servers).map(|_| Ports::new()).collect();
        let role = json!({"server": {
            "enabled": true,
            "bootstrap_expect": servers,
            // The simulated nodes send no heartbeats.
            "heartbeat_grace": "2h",
            "server_join": {"retry_join": ports.iter().map(|own| own.gossip).collect::<Vec<_>>(), "retry_interval": "1s"},
        }});
        let servers = ports.iter().enumerate().map(|(i, own)| agent(&dir, &format!("server-{i}"), own, role.clone()));
        let client = client(&runtime, &ports[0]);
        let mut nomad = Self { machine: None, servers: servers.collect(), ports, client, runtime, dir };
        nomad.leader();
        // It refuses nodes until it has a key to sign their identities with, which a variable also needs.
        let variable = json!({"Items": {"ready": "yes"}});
        poll(|| nomad.runtime.block_on(nomad.call::<Value>(Method::PUT, "var/ready", Some(variable.clone()))));
        nomad
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<T> {
        let body = body.map_or_default(|body| body.to_string().into_bytes());
        let request = http::Request::builder().method(method).uri(format!("/v1/{path}")).body(body)?;
        Ok(tokio::time::timeout(PATIENCE, self.client.request(request)).await??)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.runtime.block_on(self.call(Method::GET, path, None))
    }

    fn counts(&self, job: &Job) -> anyhow::Result<Counts> {
        Ok(self.get::<Summary>(&format!("job/{}/summary", job.name))?.counts())
    }

    fn has_reached(&self, jobs: &[Job], goal: Goal) -> anyhow::Result<()> {
        let counts: HashMap<_, _> = match jobs {
            [only] => [(only.name.clone(), self.counts(only)?)].into(),
            _ => self.get::<Vec<Listed>>("jobs")?.into_iter().map(|job| (job.name, job.job_summary.counts())).collect(),
        };
        for job in jobs {
            let Counts { starting, running } = *counts.get(&job.name).context("a job is not listed")?;
            let is_reached = match goal {
                Goal::Registered => true,
                Goal::Placed => starting + running >= job.instances,
                Goal::Running => running >= job.instances,
                Goal::RolledOut => {
                    let deployment: Value = self.get(&format!("job/{}/deployment", job.name))?;
                    deployment["JobVersion"] == job.version && deployment["Status"] == "successful"
                }
            };
            ensure!(is_reached, "{} is not {goal:?}: {starting} starting, {running} running", job.name);
        }
        Ok(())
    }
}

impl Fleet for Nomad {
    fn simulate(&mut self, nodes: u32) {
        let leader = self.leader();
        nomad_nodes::register(self.ports[leader].rpc, nodes);
    }

    fn add_machine(&mut self) {
        let role = json!({
            "client": {
                "enabled": true,
                "servers": [self.ports[0].rpc],
                "network_interface": "lo",
                "cpu_total_compute": NODE_CPU_MILLIS,
                "gc_max_allocs": 5000,
                "options": {
                    "driver.allowlist": "raw_exec",
                    "fingerprint.denylist": "env_aws,env_azure,env_digitalocean,env_gce,consul,vault",
                },
            },
            "plugin": [{"raw_exec": [{"config": [{"enabled": true}]}]}],
        });
        self.machine = Some(agent(&self.dir, "machine", &Ports::new(), role));
        poll(|| {
            let node = self.get::<Vec<Value>>("nodes")?.pop().context("no node has joined")?;
            ensure!(node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true, "no node is ready");
            Ok(())
        });
    }

    fn submit(&self, jobs: &[Job]) {
        super::send_each(&self.runtime, jobs, |job| async move {
            let start = Instant::now();
            // A server without a leader refuses.
            while let Err(error) = self.call::<Value>(Method::POST, "jobs", Some(specification(job))).await {
                assert!(start.elapsed() < Duration::from_secs(120), "cannot submit {}: {error}", job.name);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
    }

    fn wait(&self, jobs: &[Job], goal: Goal) {
        // Listing thousands of jobs would slow Nomad down, so that begins once the last one is there.
        poll(|| self.has_reached(&jobs[jobs.len() - 1..], goal));
        if jobs.len() > 1 {
            poll(|| self.has_reached(jobs, goal));
        }
    }

    fn fits(&self, job: &Job) -> bool {
        poll(|| {
            let evaluations: Vec<Value> = self.get(&format!("job/{}/evaluations", job.name))?;
            let is_refused = evaluations.iter().any(|one| one["FailedTGAllocs"].is_object());
            if is_refused {
                Ok(false)
            } else {
                self.has_reached(std::slice::from_ref(job), Goal::Placed).map(|()| true)
            }
        })
    }

    fn remove(&self, job: &Job) {
        self.runtime.block_on(self.call::<Value>(Method::DELETE, &format!("job/{}", job.name), None)).unwrap();
        poll(|| (self.counts(job)?.running == 0).then_some(()).context("its tasks still run"));
    }

    fn servers(&mut self) -> &mut [Process] {
        &mut self.servers
    }

    fn leader(&mut self) -> usize {
        let leader = poll(|| {
            let health: Value = self.get("operator/autopilot/health")?;
            let servers = health["Servers"].as_array().context("no servers")?;
            let voters = servers.iter().filter(|one| one["Voter"] == true && one["Healthy"] == true).count();
            ensure!(voters == self.ports.len(), "{voters} healthy voters");
            let address: SocketAddr = self.get("status/leader")?;
            self.ports.iter().position(|own| own.rpc == address).context("an unknown leader")
        });
        self.client = client(&self.runtime, &self.ports[leader]);
        leader
    }

    fn kill(&mut self, server: usize) {
        self.client = client(&self.runtime, &self.ports[(server + 1) % self.ports.len()]);
        self.servers[server].kill();
    }
}

/// kube's client is also a plain JSON client, and the one that Windlass is driven with.
fn client(runtime: &Runtime, ports: &Ports) -> kube::Client {
    let _inside = runtime.enter();
    let mut config = kube::Config::new(format!("http://{}", ports.http).parse().unwrap());
    config.default_retry = false;
    config.try_into().unwrap()
}

fn agent(dir: &Scratch, name: &str, ports: &Ports, role: Value) -> Process {
    let common = json!({
        "name": name,
        "data_dir": dir.join(name),
        "log_level": "WARN",
        "disable_update_check": true,
        "bind_addr": "127.0.0.1",
        "advertise": {"http": ports.http, "rpc": ports.rpc, "serf": ports.gossip},
        "ports": {"http": ports.http.port(), "rpc": ports.rpc.port(), "serf": ports.gossip.port()},
        "limits": {"http_max_conns_per_client": 0, "rpc_max_conns_per_client": 0},
        "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
    });
    let mut command = tool("nomad");
    command.arg("agent");
    for (part, content) in [("common", common), ("role", role)] {
        command.arg("-config").arg(dir.write(&format!("{name}.{part}.json"), content.to_string()));
    }
    command.start(&format!("nomad {name}"))
}

fn specification(job: &Job) -> Value {
    let update = match job.window {
        // The shortest healthy time, 1 ns.
        Some(window) => json!({"MaxParallel": window, "HealthCheck": "task_states", "MinHealthyTime": 1}),
        None if job.is_batch => Value::Null,
        // No deployment to track, which is Nomad's fastest way.
        None => json!({"MaxParallel": 0}),
    };
    let group = json!({
        "Name": "main",
        "Count": job.instances,
        "Update": update,
        "Spreads": job.is_spread.then(|| json!([{"Attribute": "${meta.rack}", "Weight": 100}])),
        "EphemeralDisk": {"SizeMB": 101},
        "Tasks": [{
            "Name": "main",
            "Driver": "raw_exec",
            "Config": {"command": job.command[0], "args": job.command[1..]},
            "Env": {"VERSION": job.version.to_string()},
            "Resources": {"CPU": job.cpu_millis, "MemoryMB": job.memory_mib},
        }],
    });
    let kind = if job.is_batch { "batch" } else { "service" };
    json!({"Job": {"ID": job.name, "Type": kind, "Datacenters": ["*"], "TaskGroups": [group]}})
}

/// Pauses for a hundredth of the time waited, which is then the most by which polling overstates Nomad's time.
fn poll<T>(mut check: impl FnMut() -> anyhow::Result<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < PATIENCE, "gave up on Nomad: {error:#}"),
        }
        thread::sleep((start.elapsed() / 100).max(Duration::from_millis(2)));
    }
}
