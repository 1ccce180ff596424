//! One fleet's day, step by step. Each step's size is in proportion to the fleet, so no time should grow faster.

use std::process::Command;

use serde_json::json;
use windlass::api::{JobPhase, JobStatus};

use super::{Bench, seconds, settle};
use crate::{
    harness::{Run, eventually, windlass},
    report::Figure,
    systems::{Fleet, Goal, Job, Windlass},
    usage,
};

struct Day {
    fleet: Windlass,
    nodes: u32,
    figures: Vec<Figure>,
}

pub fn measure(bench: &Bench, nodes: u32) -> Vec<Figure> {
    let mut day = Day { fleet: Windlass::start(1), nodes: bench.scaled(nodes), figures: Vec::new() };
    let huge = Job { more: json!({"disruption": {"replaceAfterSeconds": 0}}), ..Job::new("huge", 40 * day.nodes) };
    day.join();
    day.place(&huge);
    day.look();
    day.browse();
    day.roll(&huge);
    day.lose_nodes(&huge);
    day.step("delete the huge job", |fleet| fleet.remove(&huge));
    day.fill();
    day.schedule();
    day.figures.push(Figure::cost("the server's peak memory", "MiB", usage::peak_mib(day.fleet.servers()[0].pid())));
    day.figures
}

fn numbered(prefix: &str, count: u32, job: impl Fn(u32) -> Job) -> Vec<Job> {
    (0..count.max(1)).map(|number| Job { name: format!("{prefix}-{number}"), ..job(number) }).collect()
}

fn has_all_ready(status: &JobStatus) -> bool {
    status.replicas > 0 && status.ready_replicas == status.replicas
}

impl Day {
    fn step(&mut self, name: &str, work: impl FnOnce(&mut Windlass)) {
        settle();
        let server = self.fleet.servers()[0].pid();
        let (writes_before, before) = (self.fleet.kubernetes_writes(), usage::cpu_time(server));
        let time = seconds(|| work(&mut self.fleet));
        let cpu = (usage::cpu_time(server) - before).as_secs_f64();
        let writes = self.fleet.kubernetes_writes() - writes_before;
        eprintln!("  {name}: {time:.2} s, {cpu:.2} s of the server's CPU, and {writes} writes to Kubernetes");
        self.figures.push(Figure::cost(name, "s", time));
    }

    fn run_all(&mut self, name: &str, jobs: &[Job]) {
        self.step(name, |fleet| {
            fleet.submit(jobs);
            fleet.wait(jobs, Goal::Running);
        });
    }

    fn join(&mut self) {
        let (old, rack) = (self.nodes / 10, self.nodes / 50);
        let groups = [("main", self.nodes - old - rack), ("old", old), ("rack", rack)];
        self.step("join the nodes", |fleet| {
            for (name, count) in groups {
                let labels = [format!("--label=group={name}"), "--label=model=m{i%200}".into()];
                fleet.add_simulated(name, count, &labels);
            }
            fleet.wait_for_nodes(groups.iter().map(|(_, count)| count).sum(), "Ready");
        });
    }

    fn place(&mut self, huge: &Job) {
        let nodes = self.nodes;
        let system =
            numbered("system", 5, |_| Job { more: json!({"type": "System", "replicas": 1}), ..Job::new("", nodes) });
        self.run_all("5 System jobs", &system);
        let mixed = numbered("mixed", nodes / 10, |number| {
            let mut random = fastrand::Rng::with_seed(number.into());
            let models: Vec<_> = (0..60).map(|_| format!("m{}", random.u32(..200))).collect();
            let rule = json!({"key": "model", "operator": "In", "values": models});
            let more = json!({"placement": {"matchExpressions": [rule]}});
            Job {
                more,
                cpu_millis: random.u32(10..1500),
                memory_mib: random.u32(16..4096),
                ..Job::new("", random.u32(1..200))
            }
        });
        self.run_all("mixed jobs on 200 models of node", &mixed);
        let each = (nodes * 5).div_ceil(64);
        let overrides: Vec<_> = (0..64)
            .map(|part| {
                let task = json!({"name": "main", "resources": {"requests": {"cpu": format!("{}m", 100 + part)}}});
                json!({"instances": format!("{}-{}", part * each, (part + 1) * each - 1), "tasks": [task]})
            })
            .collect();
        self.run_all(
            "a job with 64 overrides",
            &[Job { more: json!({"overrides": overrides}), ..Job::new("sharded", each * 64) }],
        );
        let gang = Job { is_batch: true, more: json!({"placement": {"gang": true}}), ..Job::new("", 64) };
        self.run_all("gangs of 64", &numbered("gang", nodes / 50, |_| gang.clone()));
        self.run_all("a huge job", std::slice::from_ref(huge));
    }

    fn look(&mut self) {
        let kubeconfig = self.fleet.operator_kubeconfig();
        let changed = self.fleet.write_manifest(&Job { version: 1, ..Job::new("sharded", self.nodes * 5) });
        let as_operator = |mut command: Command, arguments: &str| {
            command.env("KUBECONFIG", &kubeconfig).args(arguments.split(' ')).run().ok();
        };
        for verb in ["status", "status huge", "status huge/7", "status node/main-0", "why huge"] {
            self.step(verb, |_| as_operator(windlass(), verb));
        }
        self.step("plan", |_| as_operator(windlass(), &format!("plan -f {}", changed.display())));
        for (name, query) in
            [("a page of allocations", "limit=500"), ("a node's allocations", "labelSelector=windlass.dev/node=main-0")]
        {
            let path = format!("get --raw /apis/state.windlass.dev/v1alpha1/allocations?{query}");
            self.step(name, |_| as_operator(crate::harness::tool("kubectl"), &path));
        }
    }

    fn browse(&mut self) {
        let get = |url: &str, view: &str| ureq::get(format!("{url}api/{view}")).config().proxy(None).build().call();
        let load = |url: &str| ["nodes", "jobs", "overview"].into_iter().try_for_each(|view| get(url, view).map(drop));
        let mut dashboard = None;
        self.step("open the dashboard", |fleet| {
            let (_, url) = dashboard.insert(fleet.start_dashboard());
            eventually("the dashboard's views", || load(url));
        });
        self.step("refresh the dashboard", |_| load(&dashboard.as_ref().unwrap().1).unwrap());
    }

    fn roll(&mut self, huge: &Job) {
        let tenth = huge.instances.div_ceil(10);
        for (name, version, window) in [("roll the huge job all at once", 1, 0), ("roll it by tenths", 2, tenth)] {
            self.step(name, |fleet| fleet.run(&Job { version, window: Some(window), ..huge.clone() }, Goal::RolledOut));
        }
    }

    fn lose_nodes(&mut self, huge: &Job) {
        let old = self.nodes / 10;
        // Batch instances would hold a drain until its deadline, and other jobs' minReadySeconds would be all its time.
        self.step("delete the smaller jobs", |fleet| fleet.remove_all_but(&["huge", "system"]));
        self.step("drain a tenth of the nodes", |fleet| {
            fleet.patch_nodes((0..old).map(|number| format!("old-{number}")), json!({"spec": {"drain": {}}}));
            fleet.wait_for_nodes(old, "Drained");
            fleet.wait_for_status(huge, has_all_ready);
        });
        let stayers = self.nodes - old - self.nodes / 50;
        self.step("lose a rack, with the heartbeats' TTL", |fleet| {
            fleet.kill_last_agent();
            fleet.wait_for_status(&Job::new("system-0", 0), |status| status.ready_replicas == stayers);
            fleet.wait_for_status(huge, has_all_ready);
        });
    }

    fn fill(&mut self) {
        let room = self.nodes - self.nodes / 10 - self.nodes / 50;
        let filler = Job { cpu_millis: 15_500, ..Job::new("filler", 4 * room) };
        self.run_all("fill the fleet", std::slice::from_ref(&filler));
        let waiting =
            numbered("waiting", self.nodes / 10, |number| Job { cpu_millis: 2000 + number, ..Job::new("", 5) });
        self.step("block jobs of different sizes", |fleet| {
            fleet.submit(&waiting);
            waiting.iter().for_each(|job| fleet.wait_for_status(job, |status| status.unplaced.is_some()));
        });
        let fewer = Job { instances: 4 * room - self.nodes / 8, ..filler };
        self.step("make room for them", |fleet| {
            fleet.submit(&[fewer]);
            fleet.wait(&waiting, Goal::Running);
        });
    }

    fn schedule(&mut self) {
        let schedules = numbered("nightly", 2 * self.nodes, |number| {
            // Months away, so that none is launched meanwhile.
            let month = (time::OffsetDateTime::now_utc().month() as u8 + 5) % 12 + 1;
            let schedule =
                json!({"cron": format!("{} {} 1 {month} *", number % 60, number % 24), "timeZone": "Europe/Berlin"});
            Job { is_batch: true, more: json!({"schedule": schedule}), ..Job::new("", 1) }
        });
        self.step("register schedules", |fleet| {
            fleet.submit(&schedules);
            schedules.iter().for_each(|job| fleet.wait_for_status(job, |status| status.phase == JobPhase::Scheduled));
        });
        self.run_all("one small job after them", &[Job { cpu_millis: 10, ..Job::new("late", 1) }]);
    }
}
