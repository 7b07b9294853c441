//! The driver's state, its settings and its error codes.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::sync::{LazyLock, Mutex};

use crate::fault::Fault;
use crate::machine::Machine;
use crate::ptx::Kernel;

/// A `CUresult`.
pub type Code = u32;

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: Code = $code;)*
        const NAMES: &[(Code, &str)] = &[$(($code, concat!("CUDA_ERROR_", stringify!($name), "\0")),)*];
    };
}

codes! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
}

/// The name of an error code.
pub fn name_of(code: Code) -> Option<&'static CStr> {
    NAMES
        .iter()
        .find(|(known, _)| *known == code)
        .and_then(|(_, name)| CStr::from_bytes_with_nul(name.as_bytes()).ok())
}

/// The number in the variable `CUDA_STAND_IN_<name>`.
pub fn setting(name: &str, default: usize) -> usize {
    let value = std::env::var(format!("CUDA_STAND_IN_{name}"));
    value.map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("CUDA_STAND_IN_{name} is not a number"))
    })
}

#[derive(Default)]
pub struct Driver {
    pub started: bool,
    pub machine: Machine,
    /// Every loaded module's kernels. A handle is an index plus one.
    pub kernels: Vec<Kernel>,
    /// Each module's share of `kernels`.
    pub modules: Vec<std::ops::Range<usize>>,
    pub allocated: usize,
    /// Copies to the host, by address. They may end as late as the next synchronisation, so here they do.
    pub downloads: Vec<(usize, Vec<u8>)>,
    /// The first fault. As after a real one, the context is of no more use.
    pub fault: Option<(Code, &'static CStr)>,
}

pub static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

thread_local! {
    /// Whether this thread has made the one context current.
    pub static IS_CURRENT: Cell<bool> = const { Cell::new(false) };
}

impl Driver {
    pub fn capacity() -> usize {
        setting("MEMORY", 1 << 30)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64, Code> {
        if bytes == 0 {
            return Err(INVALID_VALUE);
        }
        if bytes > Self::capacity() - self.allocated {
            return Err(OUT_OF_MEMORY);
        }
        self.allocated += bytes;
        Ok(self.machine.global.allocate(bytes, 256))
    }

    /// Keeps a fault's description for `cuGetErrorString`, through which it reaches the host's own message.
    pub fn report(&mut self, fault: Fault) -> Code {
        let code = match fault {
            Fault::Ptx(_) => INVALID_PTX,
            Fault::At { .. } => LAUNCH_FAILED,
            _ => INVALID_VALUE,
        };
        let text = CString::new(fault.to_string()).unwrap_or_default();
        self.fault = Some((code, Box::leak(text.into_boxed_c_str())));
        code
    }
}

/// Runs a call that needs only `cuInit`.
pub fn started(call: impl FnOnce(&mut Driver) -> Result<(), Code>) -> Code {
    let mut driver = DRIVER.lock().expect("a panic in a C function aborts");
    if driver.started {
        call(&mut driver).err().unwrap_or(0)
    } else {
        NOT_INITIALIZED
    }
}

/// Runs a call that needs a sound context, current on this thread.
pub fn in_context(call: impl FnOnce(&mut Driver) -> Result<(), Code>) -> Code {
    started(|driver| match driver.fault {
        _ if !IS_CURRENT.get() => Err(INVALID_CONTEXT),
        Some((code, _)) => Err(code),
        None => call(driver),
    })
}
