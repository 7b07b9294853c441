//! The machine: devices, processor and system.

mod amd;
mod cpu;
mod gpu;
mod nvidia;
mod system;

use std::path::Path;

use ledger_schemas::{Facts, Observations, Silent};

use crate::task::Task;

/// A probe, and the facts that are unknown if it hangs.
type Probe = (fn() -> Facts, &'static [&'static str]);

const PROBES: [Probe; 3] = [
    (gpu::probe, &["gpu", "cuda.driver"]),
    (nvidia::toolkit, &["cuda.toolkit"]),
    (processor_and_system, &["cpu", "os", "container"]),
];

/// The probes of the machine, under way.
pub(crate) struct Survey([(Task<Observations>, &'static [&'static str]); 3]);

impl Survey {
    pub fn start() -> Self {
        Self(PROBES.map(|(probe, paths)| {
            (
                Task::spawn(move |_| Observations {
                    facts: probe(),
                    ..Observations::default()
                }),
                paths,
            )
        }))
    }

    pub fn finish(self) -> Observations {
        let mut observations = Observations::default();
        self.0
            .into_iter()
            .for_each(|(task, paths)| observations.extend(task.observe(paths, &Silent)));
        observations
    }
}

/// The `gpu`, `cuda`, `cpu`, `os`, `container` and `host` facts.
pub fn machine() -> Observations {
    Survey::start().finish()
}

fn processor_and_system() -> Facts {
    let mut facts = cpu::probe();
    facts.extend(system::probe());
    facts
}

/// The text of a small file, if there is any.
fn read_value(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The value of `key` among lines such as `key: value` or `key="value"`.
fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches('"'))
}
