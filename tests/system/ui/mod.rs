//! `windlass ui`, in a real browser.

mod browser;

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rustix::process::Signal;
use serde_json::json;

use self::browser::{Browser, END, ENTER, LEFT, RIGHT};
use crate::{
    harness::{Process, Run, Scratch, dashboard, eventually, expect_eq, windlass},
    kube::{Fleet, sleepers, with},
};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>&amp;</b>";

fn manifests(version: &str) -> String {
    let job = |name, spec| json!({"apiVersion": "windlass.dev/v1alpha1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    let script = r#"printf '\033[1m%s\033[0m says %s\n' $V "$0"; exec sleep 9999"#;
    let web = with(sleepers(4, version), "/template/tasks/0/command", json!(["sh", "-c", script, MARKUP]));
    let web = with(web, "/update/steps", json!([{"instances": 1}, {"pause": {}}]));
    let broken = with(sleepers(1, ""), "/template/tasks/0/command", json!([format!("/{MARKUP}")]));
    let huge = with(sleepers(2, ""), "/template/tasks/0/resources/requests/cpu", json!(9999));
    let once = json!({"type": "Batch", "replicas": 2, "template": {"tasks": [{"name": "t", "command": ["true"]}]}});
    let taint = json!({"key": "odd", "value": MARKUP, "effect": "PreferNoSchedule"});
    let node = json!({"apiVersion": "windlass.dev/v1alpha1", "kind": "Node", "metadata": {"name": "dev-0"}, "spec": {"taints": [taint]}});
    let items = [job("web", web), job("broken", broken), job("huge", huge), job("once", once), node];
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn develop(dir: &Scratch) -> Process {
    let file = dir.write("jobs.json", manifests("one"));
    let dev = windlass().arg("dev").arg(file).arg("--data-dir").arg(dir.join("data")).start("dev");
    dev.wait_for_log("web Running 4/4");
    dev
}

#[test]
fn the_dashboard_answers_only_a_get_from_this_host_with_its_token() {
    let dir = Scratch::new();
    let _dev = develop(&dir);
    let [(_ui, url), (_other, other_url)] = [(); 2].map(|()| dashboard(&dir.join("data/kubeconfig"), &[]));
    let (address, token) = url.trim_start_matches("http://").trim_end_matches('/').split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:") && token.len() == 32 && !other_url.contains(token));
    let ask = |line: &str, headers: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "{} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n", line.replace("TOKEN", token)).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("content-security-policy: default-src 'none';") && !answer.contains("unsafe-"));
        (answer[9..12].to_owned(), answer)
    };
    let here = "Host: localhost:1\r\n";
    for (line, headers, code) in [
        ("GET /TOKEN/", here, "200"),
        ("GET /TOKEN/api/allocations?namespace=default&job=web", here, "200"),
        ("GET /", here, "401"),
        ("GET /api/overview", here, "401"),
        ("GET /TOKEN0/api/overview", here, "401"),
        ("GET //api/overview", here, "401"),
        ("GET /TOKEN/", "Host: localhost.example\r\n", "403"),
        ("GET /TOKEN/", "", "403"),
        ("POST /TOKEN/api/overview", here, "405"),
        ("DELETE /TOKEN/api/job?namespace=default&job=web", here, "405"),
        ("GET /TOKEN/../Cargo.toml", here, "404"),
        ("GET /TOKEN/api/log?namespace=other&allocation=web-0-1", here, "403"),
        ("GET /TOKEN/api/log?namespace=default&allocation=web-0-1/exec%3F", here, "400"),
        ("GET /TOKEN/api/allocations?namespace=default&job=web,a%3Db", here, "400"),
        ("GET /TOKEN/api/allocations?namespace=default&job=web&phase=Ready,a%3Db", here, "400"),
    ] {
        assert_eq!(ask(line, headers).0, code, "{line} with {headers:?}");
    }
    let page = ask("GET /TOKEN/", here).1;
    let tag = page.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
    assert_eq!(ask("GET /TOKEN/", &format!("{here}If-None-Match: {tag}\r\n")).0, "304");

    let port = address.split_once(':').unwrap().1;
    let second = windlass().env("KUBECONFIG", dir.join("data/kubeconfig")).args(["ui", "--port", port]).run().err();
    assert!(second.contains(&format!("cannot listen on port {port}")), "{second}");
}

#[test]
fn the_dashboard_follows_a_rollout_explains_waits_and_keeps_markup_as_text() {
    let dir = Scratch::new();
    let mut dev = develop(&dir);
    let (mut ui, url) = dashboard(&dir.join("data/kubeconfig"), &[]);
    let browser = Browser::start();
    let shows_markup = |around: &str| {
        browser.shows(&[&around.replace("{}", MARKUP)]);
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    };
    browser.open(&url);
    browser.shows(&["Live", "Nodes 1 all Ready", "Jobs 4 2 waiting or in trouble"]);
    browser.press("canvas", ENTER);
    shows_markup("odd={}:PreferNoSchedule");
    browser.follow("once-1-1");
    browser.shows(&["once/1 Succeeded", "The task has written nothing."]);
    browser.follow("once");
    browser.shows(&["2 complete"]);
    assert_eq!(browser.share_painted("done"), 1.0);

    browser.follow("Waiting");
    browser.shows(&["huge Pending", "1 lacks CPU", "Nearest miss: dev-0", "broken/0 dev-0 StartFailed"]);
    shows_markup("/{}");
    browser.follow("Rollouts");
    browser.shows(&["There is no rollout on record"]);
    dir.write("jobs.json", manifests("two"));
    browser.shows(&["web-2 Paused", "1 of 4 done"]);
    assert_eq!([browser.share_painted("good"), browser.share_painted("idle")], [0.25, 0.75]);
    browser.press("canvas", RIGHT);
    browser.shows(&["Instance 1: not begun"]);
    browser.press("canvas", ENTER);
    shows_markup("one says {}");

    browser.follow("Jobs");
    browser.press("[name=search]", MARKUP);
    browser.shows(&["No job has that in its name."]);
    assert_eq!(browser.evaluate("document.activeElement.value"), MARKUP);
    browser.open(&format!("{url}#job?namespace=default&job={}", MARKUP.replace('&', "%26")));
    shows_markup("{} Cannot show this: the job's name has only");
    browser.open(&format!("{url}#job?namespace=default&job=web"));
    browser.press("[name=instance]", format!("0{ENTER}"));
    shows_markup("two says {}");
    browser.click("option[value=web-0-1]");
    shows_markup("one says {}");

    browser.follow("Jobs");
    browser.shows(&["web Service Updating"]);
    // A server that hangs closes no connection.
    dev.signal(Signal::STOP);
    browser.shows(&["Disconnected", "The cluster does not answer", "web Service Updating"]);
    dev.signal(Signal::CONT);
    browser.shows(&["Live"]);
    ui.signal(Signal::INT);
    assert!(ui.wait().success());
    browser.shows(&["Disconnected", "windlass ui does not answer", "web Service"]);
    browser.assert_no_errors();
}

#[test]
fn the_dashboard_pages_through_a_fleet_in_kubernetes_within_its_users_rights() {
    let mut fleet = Fleet::start(&[]);
    let (_ui, url) = dashboard(&fleet.cluster.kubeconfig(), &["-A"]);
    let browser = Browser::start();
    browser.open(&url);
    browser.shows(&["all namespaces", "No node has joined"]);
    fleet.join("sim", "--simulate 60 --label rack=r{i%3} --capacity cpu=4,memory=64Gi");
    browser.shows(&["Nodes 60 all Ready"]);
    assert_eq!(browser.share_painted("load0"), 1.0);
    browser.click("option[value=rack]");
    eventually("the last cells to be those of rack r2", || {
        browser.press("canvas", format!("{END}{LEFT}"));
        expect_eq(browser.evaluate("document.querySelector('output').value.split(':')[0]"), "sim-56")
    });
    browser.follow("Nodes");
    browser.follow("Next");
    browser.shows(&["Page 2 of 3, 60 in all", "sim-25 Ready"]);

    let steps = json!([{"instances": "10%"}, {"pause": {}}]);
    let big = |version| with(sleepers(6000, version), "/update", json!({"minReadySeconds": 0, "steps": steps}));
    fleet.apply("big", big("one"));
    fleet.wait("Ready", "wjob/big");
    fleet.apply("big", big("two"));
    browser.follow("Rollouts");
    browser.shows(&["big-2 Paused", "600 of 6,000 done", "Each cell is 3 instances"]);
    assert_eq!(browser.share_painted("good"), 0.1);
    browser.press("canvas", END);
    browser.shows(&["Instances 5997 to 5999: not begun"]);

    // A status lists 50 ranges at most.
    let every_other: Vec<_> = (0..100).map(|half| (2 * half).to_string()).collect();
    let strategy = json!({"steps": [{"instances": 80}, {"pause": {}}]});
    let spec = json!({"job": "small", "action": "Restart", "instances": every_other.join(","), "strategy": strategy});
    fleet.apply("small", with(sleepers(200, ""), "/update/batchSize", json!(0)));
    fleet.wait("Ready", "wjob/small");
    let metadata = json!({"name": "evens"});
    let update = json!({"apiVersion": "windlass.dev/v1alpha1", "kind": "Update", "metadata": metadata, "spec": spec});
    fleet.cluster.apply(update.to_string()).ok();
    browser.open(&format!("{url}#rollouts?namespace=default&job=small"));
    browser.shows(&["evens Paused", "80 of 100 done", "From instance 99 on, cells show how many"]);
    assert_eq!(browser.share_painted("good"), 0.8);

    browser.follow("Rollouts");
    browser.follow("big-2");
    browser.shows(&["Cannot show this: state.windlass.dev does not answer"]);
    let direct = fleet.windlass(&format!("kubeconfig --server {}", fleet.address)).ok();
    let (_direct, direct_url) = dashboard(&fleet.dir.write("direct", direct), &["-A"]);
    browser.open(&format!("{direct_url}#job?namespace=default&job=big"));
    browser.shows(&["big-24-2"]);
    browser.follow("Next");
    browser.shows(&["big-25-2", "big-49-2", "Only the first page is live."]);

    fleet.kubectl("create serviceaccount viewer");
    fleet.kubectl("create role viewer --verb=list,watch --resource=jobs.windlass.dev");
    fleet.kubectl("create rolebinding viewer --role viewer --serviceaccount default:viewer");
    let (_limited, limited_url) = dashboard(&fleet.cluster.kubeconfig_of("default", "viewer"), &[]);
    browser.open(&limited_url);
    browser.shows(&["Live", "Jobs 2", "Cannot show this: nodes.windlass.dev is forbidden"]);
    fleet.cluster.stop();
    browser.shows(&["Disconnected", "The cluster does not answer", "Jobs 2"]);
    browser.assert_no_errors();
}
