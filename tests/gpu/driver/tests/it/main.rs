//! The real host code and the shipped PTX, on the stand-in.

mod kernels;
mod opening;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ledger_kernels::cuda::Cuda;
use tempfile::TempDir;

/// A machine with the stand-in as its driver and an empty cache.
///
/// A process loads its driver once, from the path that it started with, so each use of the GPU is a child process.
struct Machine {
    folder: TempDir,
}

impl Machine {
    fn new() -> Self {
        let library = env::current_exe()
            .unwrap()
            .with_file_name(format!("libcuda_stand_in{}", env::consts::DLL_SUFFIX));
        let folder = tempfile::tempdir().unwrap();
        fs::copy(
            library,
            folder
                .path()
                .join(format!("libcuda{}", env::consts::DLL_SUFFIX)),
        )
        .unwrap();
        Self { folder }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Opens the GPU in a child and does `task`, a name that [`child`] knows. Gives `ok` or the error's message.
    fn run(&self, task: &str, variables: &[(&str, &str)]) -> String {
        let output = Command::new(env::current_exe().unwrap())
            .args(["child", "--exact", "--ignored", "--nocapture"])
            .current_dir(self.path())
            .env_clear()
            .envs(
                ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "XDG_CACHE_HOME"]
                    .map(|name| (name, self.path())),
            )
            .env("TASK", task)
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        fs::read_to_string(self.path().join("outcome")).unwrap()
    }
}

#[test]
#[ignore = "the other tests run this, in a process that has the stand-in"]
fn child() {
    let Ok(task) = env::var("TASK") else { return };
    let outcome = match Cuda::open(env::var("RANK").map_or(0, |rank| rank.parse().unwrap())) {
        Err(error) => format!("{}{error}", if error.is_absent() { "absent: " } else { "" }),
        Ok(cuda) => {
            let done = match task.as_str() {
                "open" => Ok(()),
                "name" => Err(format!("{} {}", cuda.ordinal(), cuda.uuid()).into()),
                "awkward" => kernels::awkward_shapes(&cuda),
                "exhaust" => opening::exhaust_memory(&cuda),
                _ => panic!("no task is called {task}"),
            };
            done.map_or_else(
                |error: Box<dyn std::error::Error>| error.to_string(),
                |()| "ok".to_owned(),
            )
        }
    };
    fs::write("outcome", outcome).unwrap();
}
