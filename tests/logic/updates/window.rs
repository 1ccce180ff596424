//! What an update takes, in which order, and how many at once.

use windlass::{
    api::UpdatePhase::*,
    state::{Command, Progress, Rejection, Take, Time},
};

use super::deployed;
use crate::world::{Behaviour, World, key};

#[test]
fn a_new_template_reaches_every_instance_one_batch_at_a_time() {
    for (batch, fewest_serving, seconds) in [("1", 5, 42), ("2", 4, 21), ("40%", 3, 14), ("0", 0, 7)] {
        let mut world = deployed(&format!("{{replicas: 6, update: {{batchSize: {batch}}}}}"));
        world.release("web", "v2");
        let course = world.reach("web-2", Succeeded);
        assert_eq!((course.fewest_serving, course.seconds), (fewest_serving, seconds), "batchSize {batch}");
        assert_eq!((course.started, course.most_running), (vec![0, 1, 2, 3, 4, 5], 6));
        assert_eq!(world.programs_of("web"), ["v2"; 6]);
        assert!(world.is_ready("web"));
    }
}

#[test]
fn instances_are_added_then_updated_then_removed() {
    let mut world = deployed("replicas: 2");
    world.apply("web", "{replicas: 4, template: {tasks: [{command: [v2]}]}}");
    assert_eq!(world.reach("web-2", Succeeded).started, [2, 3, 0, 1]);

    world.apply("web", "{replicas: 2, template: {tasks: [{command: [v3]}]}}");
    world.run_until(|world| world.running("web").len() == 3 && world.update("web-3").forward.done.len() >= 2);
    assert_eq!(world.programs_of("web"), ["v3", "v3", "v2"]);
    world.reach("web-3", Succeeded);
    assert_eq!(world.programs_of("web"), ["v3", "v3"]);
}

#[test]
fn a_slow_instance_holds_only_its_own_slot() {
    let mut world = deployed("{replicas: 5, update: {batchSize: 2}}");
    world.programs.set_for_instance("v2", 0, Behaviour::ready_after(100));
    world.release("web", "v2");
    world.run(7);
    assert_eq!(world.in_flight("web-2"), [0, 2]);
    world.run(21);
    assert_eq!(world.in_flight("web-2"), [0]);
    assert_eq!(world.waits_for("web-2"), "1 in flight; waiting for instance 0: it is not ready");
    world.reach("web-2", Succeeded);
}

#[test]
fn unavailable_instances_go_first_then_stopped_unknown_and_available_ones() {
    let mut world = deployed("{replicas: 4, disruption: {replaceAfterSeconds: Never}}");
    world.lose_node_of(1);
    world.stop_instances("2");
    world.programs.set_for_instance("v1", 3, Behaviour::NEVER_READY);
    world.run(1);
    world.apply("web", "{update: {startStopped: true}, template: {tasks: [{command: [v2]}]}}");
    let mut seen = Vec::new();
    world.run_until(|world| {
        seen.push(world.revisions());
        world.phase("web-2") == Succeeded
    });
    seen.dedup();
    // The unknown one needs no slot, so it follows the stopped one at once.
    assert_eq!(seen, [[1, 1, 1, 2], [1, 2, 2, 2], [2, 2, 2, 2]]);
}

#[test]
fn an_instance_is_done_after_min_ready_seconds_without_a_break() {
    let mut world = deployed("update: {minReadySeconds: 30}");
    world.release("web", "v2");
    world.run(20);
    assert_eq!(world.waits_for("web-2"), "1 in flight; waiting for them to stay ready for 30s");
    world.crash("web", 0);
    assert_eq!(world.reach("web-2", Succeeded).seconds, 32);
}

#[test]
fn a_removed_instance_is_done_when_its_tasks_have_ended() {
    let mut world = deployed("replicas: 2");
    world.programs.set_for_instance("v1", 1, Behaviour::stops_in(25));
    world.apply("web", "{replicas: 1, template: {tasks: [{command: [v2]}]}}");
    assert_eq!(world.reach("web-2", Succeeded).seconds, 7 + 25);
}

#[test]
fn only_instances_whose_merged_config_differs_are_restarted() {
    let mut world = deployed("replicas: 5");
    world.apply("web", "overrides: [{instances: '1,3', tasks: [{name: main, command: [special]}]}]");
    assert_eq!(world.reach("web-2", Succeeded).started, [1, 3]);
    assert_eq!(world.revisions(), [2; 5]);

    world.release("web", "v2");
    assert_eq!(world.reach("web-3", Succeeded).started, [0, 2, 4]);
    assert_eq!(world.programs_of("web"), ["v2", "special", "v2", "special", "v2"]);
    assert!(world.is_ready("web"));
}

#[test]
fn a_new_placement_moves_only_the_instances_that_break_it() {
    let mut world = deployed("replicas: 4");
    world.configure_node("n0", "labels: {disk: ssd}");
    let stays = world.nodes_of("web").iter().position(|node| node == "n0").unwrap() as u32;
    world.apply("web", "placement: {nodeSelector: {disk: ssd}}");
    let course = world.reach("web-2", Succeeded);
    assert_eq!(course.started, (0..4).filter(|number| *number != stays).collect::<Vec<_>>());
    assert_eq!((world.nodes_of("web"), course.fewest_serving), (vec!["n0".to_owned(); 4], 3));
}

#[test]
fn the_same_spec_and_a_new_strategy_make_no_update() {
    let mut world = deployed("replicas: 2");
    world.apply("web", "template: {tasks: [{resources: {requests: {cpu: '0.1'}}}]}");
    world.apply("web", "update: {batchSize: 2}");
    world.settle();
    assert!(world.state.updates.is_empty());
    assert_eq!(world.runs.len(), 2);
}

#[test]
fn steps_that_need_no_agent_take_no_time() {
    let mut world = deployed("{replicas: 50, update: {batchSize: 1}}");
    world.stop_instances("0-24");
    world.apply("web", "overrides: [{instances: 0-24, tasks: [{name: main, command: [v2]}]}]");
    while world.decide() {}
    assert_eq!(world.phase("web-2"), Succeeded);
}

#[test]
fn in_place_keeps_node_port_and_directory() {
    for (in_place, inherits) in [(true, Some(1)), (false, None)] {
        let mut world = deployed("{replicas: 3, template: {tasks: [{ports: [{name: http}]}]}}");
        world.apply("web", &format!("update: {{inPlace: {in_place}}}"));
        world.release("web", "v2");
        world.reach("web-2", Succeeded);
        for new in world.running("web") {
            let old = world.runs.iter().find(|old| old.id.instance == new.id.instance).unwrap();
            assert_eq!(new.inherits, inherits);
            assert_eq!((&new.node, &new.ports) == (&old.node, &old.ports), in_place);
        }
    }
}

#[test]
fn an_instances_room_is_held_through_two_updates_that_overlap() {
    let whole_node = "template: {tasks: [{resources: {requests: {cpu: 4}}}]}";
    let mut world = deployed(&format!("{{replicas: 4, {whole_node}}}"));
    let homes = world.nodes_of("web");
    world.apply("rival", &format!("{{priority: 100, {whole_node}}}"));
    world.programs.set("v1", Behaviour::stops_in(20));
    world.release("web", "v2");
    world.run(10);
    world.release("web", "v3");
    world.reach("web-3", Succeeded);
    assert_eq!(world.nodes_of("web"), homes);
    assert_eq!(world.running("web")[0].inherits, Some(1));
    assert!(world.runs.iter().all(|run| run.job == "web" && run.program() != "v2"));
}

#[test]
fn an_instance_that_outgrows_its_node_moves() {
    let mut world = deployed("replicas: 1");
    world.add_node("big", "capacity: {cpu: 16}");
    world.apply("web", "template: {tasks: [{resources: {requests: {cpu: 8}}}]}");
    world.reach("web-2", Succeeded);
    assert_eq!((world.nodes_of("web"), world.running("web")[0].inherits), (vec!["big".to_owned()], None));
}

#[test]
fn a_repeated_step_changes_nothing() {
    let mut world = deployed("replicas: 3");
    world.apply_update("again", "{job: web, action: Restart}");
    let step = world.leader.decide(&world.state, world.now).remove(0);
    world.submit(step.clone()).unwrap();
    world.run(3);
    assert_eq!(world.submit(step), Err(Rejection::Stale));
    assert_eq!(world.reach("again", Succeeded).started, [1, 2]);
}

#[test]
fn apply_refuses_what_goes_beyond_the_window_or_the_budget() {
    let cases = [
        ("update: {batchSize: 2}", Take::Move, [2, 2, 1, 1]),
        ("update: {batchSize: 3}, disruption: {maxUnavailable: 1}", Take::Move, [2, 1, 1, 1]),
        ("update: {batchSize: 3, maxSurge: 1}", Take::Surge, [2, 1, 1, 1]),
        ("update: {batchSize: 3}", Take::Record, [1, 1, 1, 1]),
    ];
    for (limits, take, revisions) in cases {
        let mut world = deployed(&format!("{{replicas: 4, {limits}}}"));
        world.release("web", "v2");
        let progress = Progress { takes: (0..4).map(|number| (number, take)).collect(), ..Progress::default() };
        world.submit(Command::AdvanceUpdate { key: key("web-2"), read_at: world.state.index, progress }).unwrap();
        assert_eq!(world.revisions(), revisions, "{limits}");
    }
}

#[test]
fn the_log_of_a_rollout_grows_with_the_instances_and_not_with_their_square() {
    let bytes_per_instance = |replicas: usize| {
        let mut world = World::new();
        world.checks = false;
        (0..replicas / 20).for_each(|number| world.add_node(&format!("n{number}"), "{}"));
        world.apply("web", &format!("{{replicas: {replicas}, update: {{batchSize: 20, minReadySeconds: 0}}}}"));
        world.run(2);
        let before = world.log.len();
        world.release("web", "v2");
        world.run_until(|world| world.phase("web-2") == Succeeded);
        world.log[before..].iter().map(|entry| entry.body.len()).sum::<usize>() / replicas
    };
    assert!(bytes_per_instance(1000) * 2 < bytes_per_instance(100) * 3);
}

#[test]
fn only_the_job_with_thousands_in_flight_rests_between_looks() {
    let mut world = deployed("replicas: 2");
    world.ask("huge", "cpu: 1m, memory: 1Mi", "replicas: 2000, update: {batchSize: 0, minReadySeconds: 0}");
    world.settle();
    world.apply("huge", "template: {tasks: [{command: [v2], resources: {requests: {cpu: 1m, memory: 1Mi}}}]}");
    world.run_until(|world| world.serving("huge") == 0);
    world.run_until(|world| world.serving("huge") == 2000);
    world.release("web", "v2");
    world.react();
    assert_eq!((world.in_flight("huge-2").len(), world.in_flight("web-2").len()), (2000, 1));

    let rested = Time(world.now.0 + 2);
    assert_eq!(world.leader.agenda.next_alarm(), Some(rested));
    world.now = rested;
    world.react();
    assert_eq!(world.phase("huge-2"), Succeeded);
}
