//! The processor, and those of its instruction sets that kernels choose by.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use ledger_schemas::{FactKey, Facts};

use super::field;
use crate::task::output_text;

/// The rest of a processor's flags concern virtual machines and mitigations, and change with each kernel.
const FEATURE_PREFIXES: &[&str] = &[
    "amx", "asimd", "avx", "bf16", "f16c", "fma", "fphp", "i8mm", "sme2", "sse4", "sve",
];

pub(super) fn probe() -> Facts {
    // The first processor is enough, and the kernel takes milliseconds to describe a few hundred.
    let mut description = String::new();
    let _ = File::open("/proc/cpuinfo")
        .and_then(|file| file.take(4096).read_to_string(&mut description));
    if cfg!(target_os = "macos")
        && let Ok(model) =
            output_text(Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]))
    {
        description = format!("model name: {model}");
    }
    let mut facts = describe(&description);
    facts.set(FactKey::CpuArch, std::env::consts::ARCH);
    if let Ok(cores) = std::thread::available_parallelism() {
        facts.set(FactKey::CpuCores, cores.get());
    }
    facts
}

fn describe(cpuinfo: &str) -> Facts {
    let value = |key| field(cpuinfo, key, ':');
    let mut facts = Facts::default();
    let arm_model = || {
        Some(format!(
            "implementer {}, part {}",
            value("CPU implementer")?,
            value("CPU part")?
        ))
    };
    match value("model name").map(str::to_owned).or_else(arm_model) {
        Some(model) => facts.set(FactKey::CpuModel, model),
        None => facts.set_unknown(FactKey::CpuModel, "the system does not name its processor"),
    }
    match value("flags").or(value("Features")) {
        Some(flags) => {
            let matters = |flag: &&str| {
                FEATURE_PREFIXES
                    .iter()
                    .any(|prefix| flag.starts_with(prefix))
            };
            let mut features: Vec<&str> = flags.split_whitespace().filter(matters).collect();
            features.sort_unstable();
            facts.set(FactKey::CpuFeatures, features);
        }
        None => facts.set_unknown(
            FactKey::CpuFeatures,
            "the system does not list its instruction sets",
        ),
    }
    facts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_arithmetic_features_are_kept() {
        let x86 = describe("model\t: 1\nmodel name\t: Some CPU\nflags\t: vmx fma avx2 smep ibrs\n");
        assert_eq!(
            (x86.text("cpu.model"), x86.value("cpu.features")),
            (Some("Some CPU"), Some(&json!(["avx2", "fma"])))
        );
        let arm = describe(
            "Features\t: fp asimd sha2 sve2\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n",
        );
        assert_eq!(arm.text("cpu.model"), Some("implementer 0x41, part 0xd4f"));
        assert_eq!(arm.value("cpu.features"), Some(&json!(["asimd", "sve2"])));
    }
}
