//! The functions of `cuda.h` that the host code reaches through cudarc. There is one context and one stream.
//!
//! An output is an `Out`, which has a pointer's layout. Handles are plain integers of a pointer's size.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::driver::*;
use crate::{plant, ptx};

type Out<'a, T> = &'a mut MaybeUninit<T>;
type Handle = usize;

const NAME: &CStr = c"PTX stand-in (not a GPU)";
const CONTEXT: Handle = 1;

fn give<T>(out: Out<T>, value: T) -> Result<(), Code> {
    out.write(value);
    Ok(())
}

fn has_pools() -> bool {
    setting("POOLS", 1) == 1
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Code {
    version.write(setting("VERSION", 12_040) as i32);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Code {
    if setting("STUB", 0) == 1 {
        return STUB_LIBRARY;
    }
    if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|devices| devices.is_empty()) {
        return NO_DEVICE;
    }
    DRIVER
        .lock()
        .expect("a panic in a C function aborts")
        .started = true;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: Code, name: Out<*const c_char>) -> Code {
    name_of(code).map_or(INVALID_VALUE, |known| {
        name.write(known.as_ptr());
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: Code, text: Out<*const c_char>) -> Code {
    let fault = DRIVER
        .lock()
        .expect("a panic in a C function aborts")
        .fault
        .filter(|(cause, _)| *cause == code);
    text.write(
        fault
            .map_or(c"the stand-in refused the call", |(_, description)| {
                description
            })
            .as_ptr(),
    );
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Code {
    started(|_| give(count, setting("DEVICES", 1) as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Code {
    started(|_| {
        if (ordinal as usize) < setting("DEVICES", 1) {
            give(device, ordinal)
        } else {
            Err(INVALID_DEVICE)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: i32, _device: i32) -> Code {
    let length = NAME.to_bytes_with_nul().len();
    if (room as usize) < length {
        return INVALID_VALUE;
    }
    // SAFETY: the caller has `room` bytes at `name`.
    unsafe { name.copy_from(NAME.as_ptr(), length) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) -> Code {
    started(|_| {
        give(
            uuid,
            (setting("UUID", 1) as u128 + device as u128).to_be_bytes(),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, _device: i32) -> Code {
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const CAPABILITY_MAJOR: u32 = 75;
    const CAPABILITY_MINOR: u32 = 76;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    let capability = setting("CAPABILITY", 90) as i32;
    started(|_| match attribute {
        MULTIPROCESSOR_COUNT => give(value, 132),
        CAPABILITY_MAJOR => give(value, capability / 10),
        CAPABILITY_MINOR => give(value, capability % 10),
        MEMORY_POOLS_SUPPORTED => give(value, has_pools().into()),
        _ => Err(INVALID_VALUE),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, _device: i32) -> Code {
    started(|_| give(context, CONTEXT))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: i32) -> Code {
    started(|_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Code {
    started(|_| give(context, if IS_CURRENT.get() { CONTEXT } else { 0 }))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    started(|_| {
        IS_CURRENT.set(context == CONTEXT);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, _device: i32) -> Code {
    started(|_| {
        if has_pools() {
            give(pool, 1)
        } else {
            Err(NOT_SUPPORTED)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(_pool: Handle, attribute: u32, _value: &u64) -> Code {
    const RELEASE_THRESHOLD: u32 = 4;
    started(|_| {
        if attribute == RELEASE_THRESHOLD {
            Ok(())
        } else {
            Err(INVALID_VALUE)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Code {
    in_context(|driver| {
        let reported = Driver::capacity() - driver.allocated + setting("OVERSTATED", 0);
        give(free, reported).and(give(total, Driver::capacity()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> Code {
    in_context(|driver| give(address, driver.allocate(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: usize, _stream: Handle) -> Code {
    if has_pools() {
        cuMemAlloc_v2(address, bytes)
    } else {
        NOT_SUPPORTED
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Code {
    in_context(|driver| {
        driver.allocated -= driver.machine.global.free(address).ok_or(INVALID_VALUE)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, _stream: Handle) -> Code {
    if has_pools() {
        cuMemFree_v2(address)
    } else {
        NOT_SUPPORTED
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, bytes: usize, _stream: Handle) -> Code {
    in_context(|driver| {
        driver
            .machine
            .global
            .write(to, &vec![byte; bytes])
            .map_err(|fault| driver.report(fault))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    bytes: usize,
    _stream: Handle,
) -> Code {
    // SAFETY: the caller has `bytes` bytes at `from`.
    let source = unsafe { std::slice::from_raw_parts(from, bytes) };
    in_context(|driver| {
        driver
            .machine
            .global
            .write(to, source)
            .map_err(|fault| driver.report(fault))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, _stream: Handle) -> Code {
    in_context(|driver| {
        driver
            .machine
            .global
            .copy(to, from, bytes)
            .map_err(|fault| driver.report(fault))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    bytes: usize,
    _stream: Handle,
) -> Code {
    in_context(|driver| {
        let content = driver
            .machine
            .global
            .read(from, bytes)
            .map_err(|fault| driver.report(fault))?;
        driver.downloads.push((to.expose_provenance(), content));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(_stream: Handle) -> Code {
    in_context(|driver| {
        for (to, content) in driver.downloads.drain(..) {
            // SAFETY: whoever starts a copy must keep its destination until the stream is synchronised.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<u8>(to)
                    .copy_from(content.as_ptr(), content.len())
            };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Code {
    // SAFETY: PTX is passed as a C string.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    in_context(|driver| {
        let mut kernels = ptx::parse(&text).map_err(|fault| driver.report(fault))?;
        if let Ok(request) = std::env::var("CUDA_STAND_IN_PLANT") {
            plant::plant(&mut kernels, &request).map_err(|fault| driver.report(fault))?;
        }
        driver
            .modules
            .push(driver.kernels.len()..driver.kernels.len() + kernels.len());
        driver.kernels.append(&mut kernels);
        give(module, driver.modules.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(_module: Handle) -> Code {
    in_context(|_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Code {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context(|driver| {
        let index = driver.modules[module - 1]
            .clone()
            .find(|&index| driver.kernels[index].name == name);
        give(function, index.ok_or(NOT_FOUND)? + 1)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    _stream: Handle,
    parameters: *const *const u8,
    extra: Handle,
) -> Code {
    in_context(|driver| {
        if dynamic_shared_bytes != 0 || extra != 0 {
            return Err(NOT_SUPPORTED);
        }
        let kernel = &mut driver.kernels[function - 1];
        let read = |(index, &bytes): (usize, &usize)| {
            let mut value = [0; 8];
            // SAFETY: the caller passes one pointer for each parameter, to a value of that parameter's size.
            value[..bytes].copy_from_slice(unsafe {
                std::slice::from_raw_parts(*parameters.add(index), bytes)
            });
            u64::from_le_bytes(value)
        };
        let values: Vec<u64> = kernel
            .parameter_bytes
            .iter()
            .enumerate()
            .map(read)
            .collect();
        let done = driver.machine.launch(
            kernel,
            [grid_x, grid_y, grid_z],
            [block_x, block_y, block_z],
            &values,
        );
        done.map_err(|fault| driver.report(fault))
    })
}
