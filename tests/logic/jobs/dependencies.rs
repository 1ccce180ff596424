use windlass::state::{Changes, State};

use crate::world::{Behaviour, World};

fn hindrance(world: &World, job: &str) -> String {
    world.state.start_hindrance(world.job(job)).map_or_default(|hindrance| hindrance.to_string())
}

#[test]
fn a_job_starts_after_its_dependencies_are_complete_or_ready() {
    for kind in ["Service", "System", "Batch", "SystemBatch"] {
        let mut world = World::with_nodes(2);
        let is_batch = kind.ends_with("Batch");
        world.programs.set("v1", if is_batch { Behaviour::succeeds_after(20) } else { Behaviour::ready_after(20) });
        world.apply("web", "after: [first]");
        assert_eq!(hindrance(&world, "web"), "waiting for job first, which does not exist");
        world.apply("first", &format!("type: {kind}"));
        assert_eq!(hindrance(&world, "web"), "waiting for job first", "{kind}");
        world.restore();
        assert_eq!(world.run_until(|world| !world.running("web").is_empty()), 20, "{kind}");
    }
}

#[test]
fn a_job_that_has_started_no_longer_depends_on_anything() {
    let mut world = World::with_nodes(1);
    world.apply("db", "{}");
    world.apply("web", "after: [db]");
    world.settle();
    world.purge("db");
    world.apply("web", "replicas: 2");
    world.settle();
    assert_eq!(world.serving("web"), 2);
}

#[test]
fn a_dependency_that_failed_or_never_runs_is_named() {
    let mut world = World::with_nodes(1);
    world.programs.set("v1", Behaviour::fails_after(1));
    world.apply("migrate", "type: Batch");
    world.apply("paused", "suspend: true");
    world.apply("template", "{type: Batch, parameters: []}");
    world.apply("web", "after: [paused, migrate]");
    world.apply("other", "after: [template]");
    world.settle();
    assert_eq!(hindrance(&world, "web"), "job migrate, which it must follow, has failed");
    assert!(hindrance(&world, "other").contains("never runs itself"));
    assert!(world.runs.iter().all(|run| run.job == "migrate"));
}

#[test]
fn a_cycle_is_named_by_each_of_its_jobs_until_it_is_broken() {
    let mut world = World::with_nodes(1);
    world.apply("self", "after: [self]");
    world.apply("a", "after: [b]");
    world.apply("b", "after: [c]");
    let mut before: State = world.state.clone();
    world.apply("c", "after: [a]");
    let mut changes = Changes::default();
    before.apply(world.state.index, world.log.last().unwrap(), &mut changes).unwrap().unwrap();
    assert!(changes.jobs.contains(&world.job("a").id), "a's status would not be written again");
    world.settle();
    assert_eq!(hindrance(&world, "a"), "its dependencies form a cycle: a -> b -> c -> a");
    assert_eq!(hindrance(&world, "self"), "its dependencies form a cycle: self -> self");
    world.apply("c", "after: []");
    world.settle();
    assert_eq!(world.runs.iter().map(|run| &run.job).collect::<Vec<_>>(), ["c", "b", "a"]);
}
