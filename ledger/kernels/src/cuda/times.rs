//! The time spent in each kernel, for those who ask.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// Each kernel's launches and total time, written when the GPU is closed. Every launch is then waited for.
pub(super) struct Times {
    file: PathBuf,
    kernels: RefCell<BTreeMap<&'static str, (u64, Duration)>>,
}

impl Times {
    /// Starts counting if `LEDGER_CUDA_TIMES` names a file.
    pub fn if_asked_for() -> Option<Self> {
        std::env::var_os("LEDGER_CUDA_TIMES").map(|file| Self {
            file: file.into(),
            kernels: RefCell::default(),
        })
    }

    pub fn add(&self, kernel: &'static str, time: Duration) {
        let mut kernels = self.kernels.borrow_mut();
        let (launches, total) = kernels.entry(kernel).or_default();
        *launches += 1;
        *total += time;
    }
}

impl Drop for Times {
    fn drop(&mut self) {
        let line = |(kernel, (launches, total)): (_, &(u64, Duration))| {
            format!("{kernel}\t{launches}\t{}\n", total.as_secs_f64())
        };
        // A profile that cannot be written must not fail the run that it describes.
        _ = std::fs::write(
            &self.file,
            self.kernels.get_mut().iter().map(line).collect::<String>(),
        );
    }
}
