//! Costs that must not grow with the fleet. Nomad's simulated nodes report nothing, so it cannot take part.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Bench, Load, seconds};
use crate::{
    report::Figure,
    systems::{Fleet, Goal, Job, Windlass},
    usage,
};

/// The Nodes' statuses trail the Jobs'. A fleet that never falls quiet is measured all the same.
fn wait_for_quiet<T: PartialEq>(writes: impl Fn() -> T) -> T {
    let (began, mut last) = (Instant::now(), writes());
    while began.elapsed() < Duration::from_mins(3) {
        thread::sleep(Duration::from_secs(10));
        if std::mem::replace(&mut last, writes()) == last {
            break;
        }
    }
    last
}

pub fn roll(bench: &Bench, instances: u32) -> Vec<Figure> {
    let mut fleet = Windlass::start(1);
    fleet.simulate(bench.scaled(1000));
    let job = Job { window: Some(100), ..Job::new("service", bench.scaled(instances)) };
    fleet.run(&job, Goal::RolledOut);
    wait_for_quiet(|| fleet.kubernetes_writes());
    let time = seconds(|| fleet.run(&Job { version: 1, ..job.clone() }, Goal::RolledOut));
    vec![
        Figure::cost("time", "s", time),
        Figure::cost("time per instance", "µs", time * 1e6 / f64::from(job.instances)),
    ]
}

pub fn idle(bench: &Bench, load: Load) -> Vec<Figure> {
    let mut fleet = Windlass::start(1);
    let jobs = load.prepare(bench, &mut fleet);
    fleet.submit(&jobs);
    fleet.wait(&jobs, Goal::Running);
    let server = fleet.servers()[0].pid();
    let writes = || (fleet.kubernetes_writes(), usage::bytes_written_to_disk(server));

    let before = wait_for_quiet(writes);
    assert!(before.0 > 0.0 && before.1 > 0.0, "the counters of writes do not count; is TMPDIR in memory?");
    let cpu_before = usage::cpu_time(server);
    let time = seconds(|| thread::sleep(Duration::from_secs(bench.scaled(300).into())));
    let (cpu, after) = (usage::cpu_time(server) - cpu_before, writes());
    vec![
        Figure::cost("writes to Kubernetes", "count", after.0 - before.0),
        Figure::cost("written to disk", "bytes", after.1 - before.1),
        Figure::cost("the server's CPU", "% of a core", 100.0 * cpu.as_secs_f64() / time),
        Figure::cost("the server's peak memory", "MiB", usage::peak_mib(server)),
    ]
}

/// Ten waves of 100 Batch jobs that end at once and are deleted by their TTL.
pub fn churn(bench: &Bench) -> Vec<Figure> {
    let mut fleet = Windlass::start(1);
    let nodes = bench.scaled(1000);
    fleet.add_simulated("sim", nodes, &["--simulate-batch-duration=0s".into()]);
    fleet.wait_for_nodes(nodes, "Ready");
    let server = fleet.servers()[0].pid();
    let brief = Job { is_batch: true, more: serde_json::json!({"ttlSecondsAfterFinished": 2}), ..Job::new("", 1000) };
    let mut waves = Vec::new();
    for wave in 0..10 {
        let jobs: Vec<_> = (0..bench.scaled(100))
            .map(|number| Job { name: format!("job-{wave}-{number}"), ..brief.clone() })
            .collect();
        fleet.submit(&jobs);
        // The watch delivers in order, so once it has shown this one, it has shown every job of the wave.
        fleet.run(&Job::new(format!("mark-{wave}"), 0), Goal::Registered);
        jobs.iter().for_each(|job| fleet.wait_until_gone(job));
        waves.push([usage::resident_mib(server), usage::mib_on_disk(&fleet.data_dir())]);
    }
    let most = |waves: &[[f64; 2]], what: usize| waves.iter().map(|wave| wave[what]).fold(0.0, f64::max);
    let halves = [("first", &waves[..5]), ("second", &waves[5..])];
    let figures = ["memory", "disk"].into_iter().enumerate().flat_map(|(what, name)| {
        halves.map(|(half, waves)| Figure::cost(&format!("most {name} in the {half} half"), "MiB", most(waves, what)))
    });
    figures.collect()
}
