//! The host's memory, in bytes.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// What this process could still take, within its container's limit if it has one; `None` if the system does not say.
pub fn free() -> Option<usize> {
    let mut system = System::new();
    system.refresh_memory();
    let in_container = system
        .cgroup_limits()
        .map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let free = system
        .available_memory()
        .min(in_container.unwrap_or(u64::MAX));
    usize::try_from(free).ok().filter(|&free| free > 0)
}

/// What this process holds now; 0 if the system does not say.
pub fn resident() -> usize {
    let Ok(own) = sysinfo::get_current_pid() else {
        return 0;
    };
    let (mut system, only_memory) = (System::new(), ProcessRefreshKind::nothing().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, only_memory);
    system
        .process(own)
        .map_or(0, |process| process.memory() as usize)
}

/// A size such as `500M` or `1.5G`, in powers of 1024.
pub fn parse(text: &str) -> Result<usize, &'static str> {
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok();
    size.and_then(|size| usize::try_from(size).ok())
        .ok_or("give a size such as 500M or 8G")
}

/// A size as [`parse`] reads it, rounded up.
pub fn format(bytes: usize) -> String {
    let units = [("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];
    match units.into_iter().find(|&(_, unit)| bytes >= unit) {
        Some((name, unit)) => format!(
            "{}{name}",
            (bytes as f64 / unit as f64 * 10.0).ceil() / 10.0
        ),
        None => format!("{bytes}B"),
    }
}
