use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use windlass::raft::Raft;

use super::fleet::Fleet;
use crate::harness::{eventually_async, expect_eq};

type Acknowledged = Arc<Mutex<Vec<String>>>;

async fn keep_writing(raft: Raft, name: String, acknowledged: Acknowledged) {
    let write = async {
        for n in 0..u64::MAX {
            let id = format!("{name}-{n}-{}", "x".repeat(4096));
            if raft.forward(id.clone().into()).await.is_ok_and(|answer| !answer.is_empty()) {
                acknowledged.lock().push(id);
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! { () = write => {}, _ = raft.stopped() => {} }
}

#[tokio::test]
async fn no_acknowledged_write_is_lost_to_faults_that_strike_under_load() {
    let seed = std::env::var("SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let (mut fleet, mut random) = (Fleet::of(3).await, fastrand::Rng::with_seed(seed));
    let (acknowledged, mut writers) = (Acknowledged::default(), JoinSet::new());
    for n in 0..3 {
        writers.spawn(keep_writing(fleet.raft(n).clone(), format!("first-{n}"), acknowledged.clone()));
    }
    let progress = async || {
        let goal = acknowledged.lock().len() + 30;
        eventually_async("more writes", async || expect_eq(acknowledged.lock().len() >= goal, true)).await;
    };
    let started = std::time::Instant::now();
    for round in 0..8 {
        let victim = if random.bool() { fleet.leader().await.0 } else { random.usize(..3) };
        let fault = random.choice(["crash", "stop", "disk", "isolate"]).unwrap();
        println!("{:.1?}: {fault} {victim}", started.elapsed());
        match fault {
            "crash" => fleet.crash(victim).await,
            "stop" => fleet.stop(victim).await,
            "disk" => fleet.lose_disk(victim).await,
            _ => fleet.isolate(&[victim]),
        }
        progress().await;
        if fault == "isolate" {
            fleet.isolate(&[]);
        } else {
            let raft = fleet.start(victim, 3).await;
            writers.spawn(keep_writing(raft, round.to_string(), acknowledged.clone()));
        }
        // Only one fault at a time leaves a quorum, so the victim must be whole again before the next.
        fleet.write(victim, &round.to_string()).await;
        let index = (0..3).map(|n| fleet.raft(n).state().index).max().unwrap();
        eventually_async("catching up", async || expect_eq(fleet.raft(victim).state().index >= index, true)).await;
        fleet.serving(victim).await;
    }
    writers.shutdown().await;
    fleet.settled(3).await;
    assert_eq!(acknowledged.lock().iter().filter(|id| !fleet.holds(0, id)).count(), 0);
}
