//! Placing instances on simulated nodes.

use std::{fs::File, io::Write, process::Command, time::Instant};

use super::{Bench, processes::time_start, seconds, settle};
use crate::{
    report::{Figure, median},
    systems::{Fleet, Goal, Job, NODE_CPU_MILLIS, NODE_MEMORY_MIB, Windlass},
    usage,
};

#[derive(Clone, Copy)]
pub struct Load {
    pub servers: usize,
    pub nodes: u32,
    pub jobs: u32,
    pub instances: u32,
    pub is_batch: bool,
    pub is_spread: bool,
}

impl Load {
    /// Joins the nodes, and returns the jobs to submit.
    pub fn prepare(self, bench: &Bench, fleet: &mut dyn Fleet) -> Vec<Job> {
        fleet.simulate(bench.scaled(self.nodes));
        settle();
        let count = bench.scaled(self.jobs);
        let instances = bench.scaled(self.jobs * self.instances).div_ceil(count);
        let Self { is_batch, is_spread, .. } = self;
        (0..count).map(|number| Job { is_batch, is_spread, ..Job::new(format!("job-{number}"), instances) }).collect()
    }

    pub fn measure(self, bench: &Bench) -> Vec<Figure> {
        let mut fleet = bench.start(self.servers);
        let jobs = self.prepare(bench, &mut *fleet);
        time_placement(&mut *fleet, &jobs, |_| Vec::new())
    }

    /// Also times the commits alone, which many small jobs' statuses trail.
    pub fn measure_commits(self, bench: &Bench) -> Vec<Figure> {
        let mut fleet = bench.start(self.servers);
        let jobs = self.prepare(bench, &mut *fleet);
        let began = Instant::now();
        time_placement(&mut *fleet, &jobs, |fleet| {
            fleet.wait_for_commits(&jobs);
            vec![Figure::merit("rate until committed", "jobs/s", jobs.len() as f64 / began.elapsed().as_secs_f64())]
        })
    }

    /// Also looks at what the load does to others: a small job that comes behind it, the nodes and the leader.
    pub fn measure_bystanders(self, bench: &Bench) -> Vec<Figure> {
        let mut fleet = Windlass::start(self.servers);
        let small = Job { more: fleet.add_reserved_machine(), ..Job::new("small", 1) };
        let jobs = self.prepare(bench, &mut fleet);
        let count = |fleet: &Windlass, series| fleet.metric(0, &[series]).unwrap();
        let upsets = [("elections", "windlass_raft_term"), ("changes of a node's phase", NODE_PHASES)];
        let before = upsets.map(|(_, series)| count(&fleet, series));
        let mut figures = time_placement(&mut fleet, &jobs, |fleet| {
            let [process, status] = time_start(fleet, &small);
            let among = seconds(|| fleet.run(&Job::new("among", 1), Goal::Running));
            vec![
                Figure::cost("a small job on one of their nodes: submit to status", "ms", 1e3 * among),
                Figure::cost("a small job behind them: submit to process", "ms", process),
                Figure::cost("a small job behind them: submit to status", "ms", status),
            ]
        });
        fleet.wait(&jobs, Goal::Running);
        for ((name, series), before) in upsets.into_iter().zip(before) {
            figures.push(Figure::cost(name, "count", count(&fleet, series) - before));
        }
        fleet.remove(&small);
        figures
    }
}

const NODE_PHASES: &str = "windlass_raft_apply_seconds_count{kind=\"SetNodeStatus\"}";

/// From the first submission until the statuses count every instance as starting or running.
fn time_placement(
    fleet: &mut dyn Fleet,
    jobs: &[Job],
    meanwhile: impl FnOnce(&dyn Fleet) -> Vec<Figure>,
) -> Vec<Figure> {
    let pids: Vec<_> = fleet.servers().iter().map(|server| server.pid()).collect();
    let cpu = || pids.iter().map(|&pid| usage::cpu_time(pid).as_secs_f64()).sum::<f64>();
    let written = || pids.iter().map(|&pid| usage::bytes_written_to_disk(pid)).sum::<f64>() / f64::from(1 << 20);
    let (cpu_before, written_before, began) = (cpu(), written(), Instant::now());
    let submitted = seconds(|| fleet.submit(jobs));
    let more = meanwhile(fleet);
    fleet.wait(jobs, Goal::Placed);
    let time = began.elapsed().as_secs_f64();
    let instances: u32 = jobs.iter().map(|job| job.instances).sum();
    let figures = [
        Figure::merit("rate", "instances/s", f64::from(instances) / time),
        Figure::cost("time", "s", time),
        Figure::cost("of which submitting", "s", submitted),
        Figure::cost("a server's peak memory", "MiB", pids.iter().map(|&pid| usage::peak_mib(pid)).fold(0.0, f64::max)),
        Figure::cost("the servers' CPU time", "s", cpu() - cpu_before),
        Figure::cost("the servers' writes to disk", "MiB", written() - written_before),
    ];
    figures.into_iter().chain(more).collect()
}

/// What the API server and the disk can do with no server running. No placement can be faster.
pub fn ceiling(bench: &Bench) -> Vec<Figure> {
    let mut fleet = Windlass::start(1);
    fleet.kill(0);
    let jobs: Vec<_> = (0..bench.scaled(2000)).map(|number| Job::new(format!("job-{number}"), 1)).collect();
    let rate = |time| jobs.len() as f64 / time;
    let mut file = File::create(fleet.data_dir().join("trial")).unwrap();
    let sync = |_| seconds(|| file.write_all(&[1; 4096]).and_then(|()| file.sync_data()).unwrap());
    let spawn = |_| seconds(|| assert!(Command::new("/bin/sh").args(["-c", ":"]).status().unwrap().success()));
    vec![
        Figure::cost("an fsync", "ms", 1e3 * median((0..200).map(sync).collect()).unwrap()),
        Figure::cost("a process", "ms", 1e3 * median((0..200).map(spawn).collect()).unwrap()),
        Figure::merit("creates", "jobs/s", rate(seconds(|| fleet.submit(&jobs)))),
        Figure::merit("status writes", "jobs/s", rate(seconds(|| fleet.patch_statuses(&jobs)))),
    ]
}

/// The mean of several mixes, since one says mostly when its first huge job comes.
pub fn pack(bench: &Bench, is_batch: bool) -> Vec<Figure> {
    const SEEDS: u32 = 5;
    let fills: Vec<_> = (1..=SEEDS).map(|seed| fill(bench, is_batch, seed.into())).collect();
    let mean = |resource: usize| fills.iter().map(|fill| fill[resource]).sum::<f64>() / f64::from(SEEDS);
    vec![Figure::merit("CPU reserved", "%", mean(0)), Figure::merit("memory reserved", "%", mean(1))]
}

/// Submits jobs of mixed shapes one by one, and gives the percentages of CPU and memory that are reserved at the first
/// refusal. The job that is refused does not count, whatever part of it was placed.
fn fill(bench: &Bench, is_batch: bool, seed: u64) -> [f64; 2] {
    const CPU_MILLIS: [u32; 8] = [250, 500, 1000, 2000, 4000, 8000, 16_000, 24_000];
    // On average a little under the nodes' own 4, so that either resource can run out first.
    const GIB_PER_CORE: [u32; 4] = [1, 2, 4, 8];
    let nodes = bench.scaled(100);
    let mut fleet = bench.start(1);
    fleet.simulate(nodes);
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut cpu, mut memory) = (0, 0);
    for number in 0.. {
        let cpu_millis = random.choice(CPU_MILLIS).unwrap();
        let memory_mib = cpu_millis * 1024 / 1000 * random.choice(GIB_PER_CORE).unwrap();
        let job = Job { is_batch, cpu_millis, memory_mib, ..Job::new(format!("job-{number}"), random.u32(1..=6)) };
        fleet.submit(std::slice::from_ref(&job));
        if !fleet.fits(&job) {
            break;
        }
        cpu += cpu_millis * job.instances;
        memory += memory_mib * job.instances;
        assert!(cpu <= nodes * NODE_CPU_MILLIS && memory <= nodes * NODE_MEMORY_MIB, "the fleet is overcommitted");
    }
    let percent = |used: u32, each: u32| 100.0 * f64::from(used) / f64::from(nodes * each);
    [percent(cpu, NODE_CPU_MILLIS), percent(memory, NODE_MEMORY_MIB)]
}
