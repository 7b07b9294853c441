//! Each of the stand-in's checks, on a kernel written to trip it and on its sound twin.

use crate::alu::{self, WARP};
use crate::machine::Machine;
use crate::ptx;

/// Runs `body` with %r1 the thread, %rd1 its word of a 64-word buffer, and %r2 its word of a shared one.
fn run(body: &str, grid: [u32; 3], threads: u32) -> Result<Vec<u32>, String> {
    let text = format!(
        ".visible .entry test(\n.param .u64 out\n)\n.maxntid 128, 1, 1\n{{\n.shared .align 4 .b8 tile[256];
         mov.u32 %r1, %tid.x;\nld.param.u64 %rd2, [out];\nmul.wide.u32 %rd3, %r1, 4;\nadd.s64 %rd1, %rd2, %rd3;
         mad.lo.s32 %r2, %r1, 4, tile;\n{}\nret;\n}}",
        body.replace("; ", ";\n").replace(": ", ":\n")
    );
    let mut machine = Machine::default();
    let out = machine.global.allocate(256, 256);
    let bytes = ptx::parse(&text)
        .and_then(|mut kernels| machine.launch(&mut kernels[0], grid, [threads, 1, 1], &[out]))
        .and_then(|()| machine.global.read(out, 256))
        .map_err(|fault| fault.to_string())?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect())
}

fn one_block(body: &str) -> Result<Vec<u32>, String> {
    run(body, [1; 3], 64)
}

#[track_caller]
fn assert_reports(result: Result<Vec<u32>, String>, words: &str) {
    let report = result.expect_err("the fault was missed");
    assert!(report.contains(words), "{report}");
}

const WRITE_OWN: &str = "st.shared.u32 [%r2], %r1;";
const READ_NEIGHBOUR: &str = "xor.b32 %r3, %r1, 1; mad.lo.s32 %r3, %r3, 4, tile; ld.shared.u32 %r4, [%r3]; st.global.u32 [%rd1], %r4;";

#[test]
fn a_barrier_orders_a_write_before_a_read() {
    let expected: Vec<u32> = (0..64).map(|thread| thread ^ 1).collect();
    assert_eq!(
        one_block(&format!("{WRITE_OWN} bar.sync 0; {READ_NEIGHBOUR}")),
        Ok(expected)
    );
}

#[test]
fn races_are_reported_within_a_warp_and_between_blocks() {
    assert_reports(
        one_block(&format!("{WRITE_OWN} {READ_NEIGHBOUR}")),
        "this read and a write by thread 1",
    );
    let overwritten = format!("{WRITE_OWN} bar.sync 0; {READ_NEIGHBOUR} {WRITE_OWN}");
    assert_reports(one_block(&overwritten), "this write and a read by thread 1");
    assert_reports(
        one_block("st.global.u32 [%rd2], %r1;"),
        "this write and a write by thread 0",
    );
    assert_reports(
        run("st.global.u32 [%rd1], %r1;", [2, 1, 1], 64),
        "a write by another block",
    );
    assert_reports(
        one_block("st.global.u32 [%rd1], %r1; ld.global.nc.u32 %r3, [%rd1];"),
        "race",
    );
}

#[test]
fn unwritten_memory_is_reported() {
    assert_reports(one_block(READ_NEIGHBOUR), "unwritten");
    assert_reports(one_block("ld.global.u32 %r3, [%rd1];"), "unwritten");
    assert_reports(run("st.global.u32 [%rd1], %r1;", [1; 3], 63), "unwritten");
}

#[test]
fn stray_addresses_are_reported_with_their_thread() {
    assert_reports(
        one_block("st.global.u32 [%rd1+4], %r1;"),
        "thread 63, in block [0, 0, 0] of test",
    );
    assert_reports(one_block("st.global.u32 [%rd1+-4], %r1;"), "out of bounds");
    assert_reports(one_block("st.shared.u32 [%r2+4], %r1;"), "out of bounds");
    assert_reports(
        one_block("st.global.v2.u32 [%rd2+4], {%r1, %r1};"),
        "misaligned",
    );
    assert_reports(
        one_block("st.shared.v4.u32 [tile], {%r1, %r1, %r1, %r1};"),
        "misaligned",
    );
}

#[test]
fn a_barrier_that_some_threads_miss_is_reported() {
    for skipping in [1, 32] {
        let body = format!("setp.lt.u32 %p1, %r1, {skipping}; @%p1 bra END; bar.sync 0; END: ret;");
        assert_reports(one_block(&body), "not every thread");
    }
}

#[test]
fn lanes_that_part_meet_again_for_a_shuffle() {
    let body = "mov.u32 %r3, 0; LOOP: add.s32 %r3, %r3, 1; setp.le.u32 %p1, %r3, %r1; @%p1 bra LOOP; \
                shfl.sync.bfly.b32 %r4, %r3, 16, 31, -1; st.global.u32 [%rd1], %r4;";
    assert_eq!(
        one_block(body),
        Ok((0..64).map(|thread| (thread ^ 16) + 1).collect())
    );
}

#[test]
fn illegal_launches_are_refused() {
    for (grid, threads) in [
        ([0, 1, 1], 64),
        ([1, 65_536, 1], 64),
        ([1; 3], 0),
        ([1; 3], 129),
    ] {
        assert_reports(run("", grid, threads), "illegal launch");
    }
}

#[test]
fn inexact_instructions_are_refused() {
    for opcode in [
        "add.f32",
        "mul.rn.ftz.f32",
        "ex2.approx.f32",
        "div.full.f32",
        "max.f32",
        "atom.global.add.f32",
    ] {
        assert_reports(
            one_block(&format!("{opcode} %f1, %f2, %f3;")),
            "the PTX is refused",
        );
    }
}

#[test]
fn corner_cases_follow_the_isa() {
    const NAN: u32 = 0xffc0_0001;
    let cases: [(&str, [u32; 4], u32); 11] = [
        ("shl.b32", [1, 32, 0, 0], 0),
        ("shr.s32", [1 << 31, 40, 0, 0], u32::MAX),
        ("mul.hi.s32", [u32::MAX, 2, 0, 0], u32::MAX),
        ("bfi.b32", [0b101, u32::MAX, 4, 3], 0xffff_ffdf),
        ("setp.ne.f32", [NAN, 0, 0, 0], 0),
        ("setp.ltu.f32", [NAN, 0, 0, 0], 1),
        ("add.rn.f32", [NAN, 0, 0, 0], 0x7fff_ffff),
        (
            "fma.rn.f32",
            [0x0001_0001, 0x36ff_ff00, 0x007f_ffff, 0],
            0x007f_ffff,
        ),
        (
            "cvt.rzi.s32.f32",
            [f32::INFINITY.to_bits(), 0, 0, 0],
            i32::MAX as u32,
        ),
        ("cvt.f32.f16", [1, 0, 0, 0], 0x3380_0000),
        ("cvt.rn.f16.f32", [65_520_f32.to_bits(), 0, 0, 0], 0x7c00),
    ];
    for (opcode, sources, expected) in cases {
        let lanes = sources.map(|source| [u64::from(source); WARP]);
        assert_eq!(
            alu::instruction(opcode).unwrap()(lanes.each_ref())[0] as u32,
            expected,
            "{opcode}"
        );
    }
}
