//! A stand-in for the CUDA driver that interprets PTX. For tests only.
//!
//! Put the library on `LD_LIBRARY_PATH` as `libcuda.so`, and unchanged host code runs the shipped PTX on the CPU. It is
//! stricter than a GPU: a race, a read of unwritten memory, an access out of bounds or out of line, a barrier that
//! some threads miss and an illegal launch each end in an error that names the kernel, the PTX line and the thread.
//! An instruction that is not known to round the same everywhere is refused when the module loads.
//!
//! It cannot check the driver's compiler, the hardware, or speed. `tests/gpu/README.md` lists the variables that it reads.

mod alu;
mod api;
mod driver;
mod fault;
mod machine;
mod memory;
mod plant;
mod ptx;
#[cfg(test)]
mod tests;
