//! The scheduler's job, and this process's place in it.

use ledger_schemas::{Facts, Group, Shard};

/// Each member of `job`, and the variables that may give it.
const FACTS: &[(&str, &[&str])] = &[
    (
        "id",
        &[
            "SLURM_JOB_ID",
            "PBS_JOBID",
            "LSB_JOBID",
            "AWS_BATCH_JOB_ID",
            "JOB_ID",
            "GITHUB_RUN_ID",
            "CI_JOB_ID",
        ],
    ),
    ("array", &["SLURM_ARRAY_JOB_ID", "PBS_ARRAY_ID"]),
    (
        "task",
        &[
            "SLURM_ARRAY_TASK_ID",
            "PBS_ARRAY_INDEX",
            "LSB_JOBINDEX",
            "SGE_TASK_ID",
            "AWS_BATCH_JOB_ARRAY_INDEX",
            "JOB_COMPLETION_INDEX",
        ],
    ),
    (
        "rank",
        &["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"],
    ),
    ("node", &["SLURMD_NODENAME"]),
    (
        "partition",
        &["SLURM_JOB_PARTITION", "PBS_QUEUE", "LSB_QUEUE"],
    ),
    ("restarts", &["SLURM_RESTART_COUNT"]),
];

/// A launcher's variables for the rank and the number of ranks, the innermost launcher first.
///
/// `SLURM_NTASKS` is not here: a batch script sees it too, though it runs only once.
const RANKS: &[(&str, &str)] = &[
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// An array's variables for this task, the first, the last and the step.
const ARRAYS: &[[&str; 4]] = &[
    [
        "SLURM_ARRAY_TASK_ID",
        "SLURM_ARRAY_TASK_MIN",
        "SLURM_ARRAY_TASK_MAX",
        "SLURM_ARRAY_TASK_STEP",
    ],
    [
        "SGE_TASK_ID",
        "SGE_TASK_FIRST",
        "SGE_TASK_LAST",
        "SGE_TASK_STEPSIZE",
    ],
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The `job.*` facts.
pub fn job() -> Facts {
    let mut facts = Facts::default();
    for (member, names) in FACTS {
        if let Some(value) = names.iter().find_map(|name| variable(name)) {
            facts.set(Group::Job.key(member), value);
        }
    }
    facts
}

/// This process's shard of a job array, of a launcher's ranks, or of both together.
pub fn scheduler_shard() -> Option<Shard> {
    shard(variable)
}

fn shard(variable: impl Fn(&str) -> Option<String>) -> Option<Shard> {
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    let rank = RANKS
        .iter()
        .find_map(|(rank, ranks)| number(rank).zip(number(ranks)))
        .filter(|(rank, ranks)| rank < ranks);
    let task = ARRAYS.iter().find_map(|[task, first, last, step]| {
        let (first, step) = (number(first)?, number(step).unwrap_or(1));
        let place = |task: u32| task.checked_sub(first)?.checked_div(step);
        Some((place(number(task)?)?, place(number(last)?)?.checked_add(1)?))
            .filter(|(task, tasks)| task < tasks)
    });
    task.or(rank)?;
    let ((task, tasks), (rank, ranks)) = (task.unwrap_or((0, 1)), rank.unwrap_or((0, 1)));
    let count = tasks.checked_mul(ranks)?;
    let jobs = [
        "SLURM_ARRAY_JOB_ID",
        "SLURM_JOB_ID",
        "PBS_JOBID",
        "JOB_ID",
        "TORCHELASTIC_RUN_ID",
    ];
    Some(Shard {
        index: task * ranks + rank,
        count,
        whole: jobs.into_iter().find_map(variable),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(variables: &str) -> Option<(u32, u32)> {
        let value = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        shard(value).map(|shard| (shard.index, shard.count))
    }

    #[test]
    fn arrays_and_ranks_count_from_zero_and_multiply() {
        let array = "SLURM_ARRAY_TASK_ID=5 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_MAX=7 SLURM_ARRAY_TASK_STEP=2";
        assert_eq!(place(array), Some((2, 4)));
        assert_eq!(place("RANK=1 WORLD_SIZE=2"), Some((1, 2)));
        assert_eq!(place(&format!("{array} RANK=1 WORLD_SIZE=2")), Some((5, 8)));
    }

    #[test]
    fn a_batch_script_is_no_shard() {
        assert_eq!(place("SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=4"), None);
        assert_eq!(place("RANK=2 WORLD_SIZE=2"), None);
    }
}
