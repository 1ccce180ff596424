//! Starts real programs for the tests and the benchmarks, and ends them. A failure here is a panic.

mod cluster;
mod http;
mod pki;
mod process;
mod reserve;
mod scratch;
mod wait;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

pub use cluster::Cluster;
pub use http::http_get;
pub use process::{Outcome, Process, Run};
pub use reserve::{free_address, free_port};
pub use scratch::{Scratch, all_pids};
pub use wait::{DEADLINE, eventually, eventually_async, eventually_within, expect_eq};

/// A path in the checkout.
pub fn in_repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where a program that `scripts/install-tools` provides is.
pub fn tool_path(name: &str) -> PathBuf {
    let own = env::var_os("WINDLASS_TOOLS").unwrap_or_default();
    let mut candidates = env::split_paths(&own).chain([in_repo(".tools/bin")]).map(|dir| dir.join(name));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| {
        panic!("{name} is not installed; use scripts/test or scripts/bench, or name its directory in WINDLASS_TOOLS")
    })
}

/// A command for such a program.
pub fn tool(name: &str) -> Command {
    isolated(&tool_path(name))
}

/// A command for the binary under test, with no cluster. `Cluster::windlass` gives one that has a cluster.
pub fn windlass() -> Command {
    isolated(Path::new(env!("CARGO_BIN_EXE_windlass")))
}

/// Starts `windlass ui`, and gives the address that it prints.
pub fn dashboard(kubeconfig: &Path, flags: &[&str]) -> (Process, String) {
    let process = windlass().env("KUBECONFIG", kubeconfig).arg("ui").args(flags).start("ui");
    let url = process.wait_for_log("http://").rsplit(' ').next().unwrap().into();
    (process, url)
}

/// Keeps a program away from the contributor's own cluster and settings.
fn isolated(program: &Path) -> Command {
    const PREFIXES: [&str; 6] = ["WINDLASS_", "KUBERNETES_", "ETCD_", "HELM_", "NOMAD_", "VAULT_"];
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.ends_with("_PROXY") || PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", "/nonexistent/kubeconfig");
    command
}
