//! What users do, at random.

use super::Simulation;
use crate::world::Behaviour;

const SERVICES: [(&str, &str); 4] = [
    ("web", "template: {tasks: [{ports: [{name: http}], envFrom: [{secretRef: {name: login}}]}]}"),
    ("once", "disruption: {replaceAfterSeconds: Never}"),
    ("daemon", "type: System"),
    (
        "db",
        "template: {volumes: [{name: d, persistentVolumeClaim: {claimName: data}}],
            tasks: [{image: db, volumeMounts: [{name: d, mountPath: d}]}]}",
    ),
];

pub const AT_MOST_ONCE: [&str; 2] = ["once", "db"];

pub const BATCHES: [(&str, &str); 6] = [
    ("batch", "type: Batch, replicas: 5, parallelism: 2"),
    ("hogs", "type: Batch, replicas: 5, activeDeadlineSeconds: 70"),
    ("gang", "type: Batch, replicas: 4, placement: {gang: true}"),
    ("sweep", "type: SystemBatch"),
    ("cron", "type: Batch, replicas: 2, schedule: {cron: '* * * * *', historyLimit: 1, concurrencyPolicy: POLICY}"),
    ("follower", "type: Batch, after: [batch]"),
];

pub const GOOD_ENDING: &str = "
    suspend: false
    overrides: null
    placement: null
    disruption: {maxUnavailable: null}
    update: {batchSize: 50%, minReadySeconds: 1, startStopped: true}
    template: {tasks: [{command: [good], resources: null}]}
";

const PROGRAMS: [(&str, Behaviour); 8] = [
    ("v1", Behaviour::HEALTHY),
    ("v2", Behaviour::HEALTHY),
    ("v3", Behaviour::HEALTHY),
    ("slow-start", Behaviour::ready_after(9)),
    ("slow-stop", Behaviour::stops_in(9)),
    ("crashes", Behaviour::CRASHES),
    ("hangs", Behaviour::NEVER_READY),
    ("breaks", Behaviour::fails_after(12)),
];

impl Simulation {
    pub(super) fn deploy(&mut self) {
        PROGRAMS.into_iter().for_each(|(program, behaviour)| self.world.programs.set(program, behaviour));
        let seconds = self.pick(&[5, 25, 70]);
        self.world.programs.set("work", Behaviour::succeeds_after(seconds));
        self.world.programs.set_for_instance("work", self.rng.u32(..8), Behaviour::fails_after(5));
        self.world.set_secret_hash("login", "password", "first");
        let count = self.pick(&[1, 1, 2, 2, 3]);
        for (job, spec) in self.rng.choose_multiple(SERVICES, count) {
            let size = match job {
                "daemon" if self.rng.bool() => "template: {tasks: [{ports: [{name: http, hostPort: 80}]}]}".into(),
                "daemon" => "priority: 60".into(),
                _ => format!("replicas: {}", self.rng.u32(1..9)),
            };
            let (spec, limits) = (format!("{{{spec}, {size}}}"), self.limits());
            for patch in [spec, limits] {
                let event = self.edit(job, &patch);
                self.note(&event);
            }
            self.services.push(job);
        }
        let end = self.world.now.plus_seconds(self.pick(&[0, 10, 10]));
        self.run_until(|this| this.world.now >= end);
    }

    pub(super) fn edit_a_batch(&mut self) -> String {
        let (job, spec) = self.pick(&BATCHES);
        let patch = match self.find(job).map(|job| job.deleting).map(|deleting| (deleting, self.rng.u32(..6))) {
            None => {
                let (policy, cpu) = (self.pick(&["Forbid", "Replace", "Allow"]), self.pick(&["100m", "1500m"]));
                let cpu = if job == "hogs" { "3" } else { cpu };
                let task = format!("{{command: [work], resources: {{requests: {{cpu: {cpu}}}}}}}");
                format!("{{{}, template: {{tasks: [{task}]}}}}", spec.replace("POLICY", policy))
            }
            Some((true, _)) => return "nothing".into(),
            Some((_, 0)) => {
                self.world.delete_job(job);
                return format!("{job} is deleted");
            }
            Some((_, 1 | 2)) if job != "sweep" => format!("replicas: {}", self.rng.u32(1..5)),
            Some((_, draw)) => format!("suspend: {}", draw == 3),
        };
        self.edit(job, &patch)
    }

    /// So that the backup has a job that is gone.
    pub(super) fn delete_a_batch_of(&mut self, backup: &windlass::state::State) {
        let is_in_both =
            |job: &&str| self.find(job).is_some_and(|job| !job.deleting && backup.jobs.contains_key(&job.id));
        if let Some(job) = BATCHES.into_iter().map(|(job, _)| job).find(is_in_both) {
            self.world.delete_job(job);
            self.note(&format!("{job} is deleted"));
            self.stumble_on(8);
        }
    }

    pub(super) fn edit_a_service(&mut self) -> String {
        let job = *self.rng.choice(&self.services).unwrap();
        let (program, _) = self.pick(&PROGRAMS);
        let (replicas, instances) = (self.rng.u32(..9), format!("{}-{}", self.rng.u32(..3), self.rng.u32(2..6)));
        let template = format!("template: {{tasks: [{{command: [{program}]}}]}}");
        let patch = match self.rng.u32(..20) {
            0..4 => template,
            4..6 if job != "daemon" => format!("replicas: {replicas}"),
            6 if job != "daemon" => format!("{{replicas: {replicas}, {template}}}"),
            7 if job != "daemon" => {
                format!("overrides: [{{instances: {instances}, tasks: [{{name: main, command: [{program}]}}]}}]")
            }
            8 => {
                let cpu = self.pick(&["100m", "100m", "1500m", "64"]);
                format!("template: {{tasks: [{{resources: {{requests: {{cpu: {cpu}}}}}}}]}}")
            }
            9 => format!("suspend: {}", self.rng.u32(..3) == 0),
            10 => self.limits(),
            11 => {
                let elsewhere = "{matchExpressions: [{key: windlass.dev/name, operator: NotIn, values: [n0]}]}";
                format!("placement: {}", self.pick(&["null", "null", elsewhere, "{distinctNodes: true}"]))
            }
            12 if job == "web" => return self.change_the_secret(),
            13..16 => return self.create_update(job, &instances),
            _ => return self.control_update(),
        };
        self.edit(job, &patch)
    }

    fn edit(&mut self, job: &str, patch: &str) -> String {
        self.world.apply(job, patch);
        format!("{job}: {patch}")
    }

    fn limits(&mut self) -> String {
        let canary = "[{instances: 1}, {pause: {}}, {instances: 50%}, {pause: {seconds: 10}}]";
        let fields: [(&str, &[&str]); 10] = [
            ("batchSize", &["1", "1", "2", "40%", "0"]),
            ("maxSurge", &["0", "0", "1", "50%"]),
            ("minReadySeconds", &["0", "2", "5"]),
            ("instanceDeadlineSeconds", &["15", "40"]),
            ("maxInstanceAttempts", &["0", "1", "3"]),
            ("maxFailedInstances", &["0", "1", "1", "2"]),
            ("rollbackOnFailure", &["true", "true", "false"]),
            ("inPlace", &["true", "false"]),
            ("startStopped", &["true", "false"]),
            ("steps", &["[]", "[]", canary]),
        ];
        let update = fields.map(|(name, values)| format!("{name}: {}", self.pick(values))).join(", ");
        let budget = self.pick(&["null", "null", "null", "0", "1", "2", "50%"]);
        format!("{{update: {{{update}}}, disruption: {{maxUnavailable: {budget}}}}}")
    }

    fn change_the_secret(&mut self) -> String {
        let hash = self.pick(&[None, Some("first"), Some("first"), Some("second")]);
        self.world.sources.secret_hashes.clear();
        hash.into_iter().for_each(|hash| self.world.set_secret_hash("login", "password", hash));
        self.world.apply("web", "{}");
        format!("the Secret is {hash:?}")
    }

    fn create_update(&mut self, job: &str, instances: &str) -> String {
        let action = match self.pick(&["Rollout", "Rollback", "Restart", "Start", "Stop"]) {
            "Rollback" if self.rng.bool() => format!("Rollback, toRevision: {}", self.rng.u32(1..5)),
            action @ ("Restart" | "Start" | "Stop") if self.rng.bool() => format!("{action}, instances: {instances}"),
            action => action.into(),
        };
        let (name, spec) = (self.unique("by-user-"), format!("{{job: {job}, action: {action}}}"));
        self.world.apply_update(&name, &spec);
        format!("{name}: {spec}")
    }

    fn control_update(&mut self) -> String {
        let Some(name) = self.rng.choice(self.open_updates()) else { return "nothing".into() };
        let controls =
            ["paused: true", "paused: false", "paused: false", "promote: 1", "promote: 2", "abort: true", ""];
        match self.pick(&controls) {
            "" => {
                self.world.delete_update(&name);
                format!("{name} is deleted")
            }
            control => {
                self.world.apply_update(&name, control);
                format!("{name}: {control}")
            }
        }
    }
}
