//! Turns Ctrl-C and a scheduler's SIGTERM into a request to stop, while there is work to be saved.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

struct Flags {
    caught: Arc<AtomicUsize>,
    /// Whether SIGTERM ends the process, as it does by default. Launchers often send it twice.
    term_kills: Arc<AtomicBool>,
    /// The same for SIGINT. The first one sets it, so a second Ctrl-C works at once.
    interrupt_kills: Arc<AtomicBool>,
}

/// A handler cannot be taken back, so these stay for the life of the process.
static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags {
        caught: Arc::default(),
        term_kills: Arc::default(),
        interrupt_kills: Arc::default(),
    };
    // If a handler is refused, the signal kills as usual, and the journal still has the finished work.
    for (signal, kills) in [
        (SIGINT, &flags.interrupt_kills),
        (SIGTERM, &flags.term_kills),
    ] {
        let _ = flag::register_conditional_default(signal, Arc::clone(kills));
        let _ = flag::register_usize(signal, Arc::clone(&flags.caught), signal as usize);
    }
    let _ = flag::register(SIGINT, Arc::clone(&flags.interrupt_kills));
    flags
});

/// Catches the signals until it is dropped.
pub struct Watch(());

fn let_signals_kill(kill: bool) {
    FLAGS.term_kills.store(kill, SeqCst);
    FLAGS.interrupt_kills.store(kill, SeqCst);
}

impl Watch {
    pub fn start() -> Self {
        let_signals_kill(false);
        Self(())
    }

    /// The signal that has arrived, if any.
    pub fn signal(&self) -> Option<i32> {
        Some(FLAGS.caught.load(SeqCst) as i32).filter(|&signal| signal != 0)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let_signals_kill(true);
    }
}
