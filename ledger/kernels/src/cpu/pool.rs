//! Threads that share out short tasks.
//!
//! Decoding starts a job every few microseconds, so idle workers spin for a moment before they sleep. The caller works
//! too, and waits only for tasks that were claimed: on a loaded machine, a worker that gets no core holds nobody up.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// Longer than the gaps between the jobs of one forward pass, and a few times the cost of waking a thread.
const SPIN: Duration = Duration::from_micros(100);

struct Job {
    task: &'static (dyn Fn(usize) + Sync),
    count: usize,
    caller: Thread,
}

#[derive(Default)]
struct Shared {
    job: UnsafeCell<Option<Job>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: `job` is written only while no task is unfinished, and read only by the holder of an unfinished task.
unsafe impl Sync for Shared {}

impl Shared {
    fn work(&self) {
        while let Ok(left) = self
            .unclaimed
            .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
        {
            // SAFETY: this thread holds an unfinished task.
            let job = unsafe { &*self.job.get() }
                .as_ref()
                .expect("a job is set before its tasks are offered");
            if catch_unwind(AssertUnwindSafe(|| (job.task)(job.count - left))).is_err() {
                self.panicked.store(true, SeqCst);
            }
            let caller = job.caller.clone();
            if self.unfinished.fetch_sub(1, SeqCst) == 1 {
                caller.unpark();
            }
        }
    }

    fn serve(&self) {
        let called = || self.unclaimed.load(SeqCst) > 0 || self.closed.load(SeqCst);
        while !self.closed.load(SeqCst) {
            self.work();
            if !spin_until(SPIN, called) {
                self.sleepers.fetch_add(1, SeqCst);
                if !called() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }
}

/// Whether `ready` came true within `patience`.
///
/// It is asked at least once. A thread that has just been woken may lose its core for longer than that, and would
/// otherwise sleep again with nobody left to wake it.
fn spin_until(patience: Duration, ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < patience {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
    }
    ready()
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// There is room for one job, so the pool must not be `Sync`. That also keeps a task from starting another.
    one_caller: PhantomData<Cell<()>>,
}

impl Pool {
    /// `threads` counts the caller. If the system refuses a thread, the others do its share.
    pub fn new(threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let spawn = |_| {
            let shared = Arc::clone(&shared);
            thread::Builder::new()
                .name("ledger-kernels".into())
                .spawn(move || shared.serve())
                .ok()
        };
        Self {
            workers: (1..threads).map_while(spawn).collect(),
            shared,
            one_caller: PhantomData,
        }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task` once with each number below `count`, starting them in order.
    pub fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count < 2 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let shared = &*self.shared;
        // SAFETY: no task is unfinished now, and none will be when this returns, so `task` outlives every use.
        unsafe {
            let task = std::mem::transmute::<
                &(dyn Fn(usize) + Sync),
                &'static (dyn Fn(usize) + Sync),
            >(task);
            *shared.job.get() = Some(Job {
                task,
                count,
                caller: thread::current(),
            });
        }
        shared.unfinished.store(count, SeqCst);
        shared.unclaimed.store(count, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.workers
                .iter()
                .take(count - 1)
                .for_each(|worker| worker.thread().unpark());
        }
        shared.work();
        while !spin_until(SPIN, || shared.unfinished.load(SeqCst) == 0) {
            thread::park();
        }
        // SAFETY: every task is finished.
        unsafe { *shared.job.get() = None };
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }

    /// Calls `task` once with each item.
    pub fn each<T: Send>(&self, items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
        let items: Vec<_> = items
            .into_iter()
            .map(|item| Mutex::new(Some(item)))
            .collect();
        self.run(items.len(), &|index| {
            items[index]
                .lock()
                .ok()
                .and_then(|mut item| item.take())
                .map_or((), &task)
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker catches its tasks' panics, so there is nothing to report.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_workers_spin_or_sleep() {
        let pool = Pool::new(4);
        for round in 0..2000 {
            let mut counts = vec![0; round % 9];
            pool.each(&mut counts, |count| *count += 1);
            assert!(counts.iter().all(|&count| count == 1));
            if round % 200 == 0 {
                thread::sleep(SPIN * 3);
            }
        }
    }

    #[test]
    fn a_thread_whose_time_is_already_up_still_looks_before_it_sleeps() {
        assert!(spin_until(Duration::ZERO, || true));
        assert!(!spin_until(Duration::ZERO, || false));
    }

    #[test]
    #[should_panic(expected = "a kernel panicked")]
    fn a_panic_in_a_task_reaches_the_caller() {
        Pool::new(3).run(8, &|index| assert_ne!(index, 5));
    }
}
