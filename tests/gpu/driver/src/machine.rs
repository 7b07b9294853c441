//! Runs a kernel: blocks in turn, and within a block each warp from one barrier to the next.

use std::array::from_fn;

use crate::alu::{Lanes, WARP};
use crate::fault::Fault;
use crate::memory::{Clock, Memory};
use crate::ptx::{Action, Instruction, Kernel, Preset, Transfer};

/// The limits of every GPU since compute capability 3.0.
const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const LARGEST_BLOCK: [u32; 3] = [1024, 1024, 64];

/// The device's state between launches.
pub struct Machine {
    pub global: Memory,
    clock: Clock,
    /// Kept, since mapping it afresh would take longer than most launches.
    registers: Vec<Lanes>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            global: Memory::global(),
            clock: Clock::default(),
            registers: Vec::new(),
        }
    }
}

fn coordinates(index: usize, size: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = size.map(|extent| extent as usize);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u64)
}

fn volume(size: [u32; 3]) -> usize {
    size.iter().map(|&extent| extent as usize).product()
}

impl Machine {
    pub fn launch(
        &mut self,
        kernel: &mut Kernel,
        grid: [u32; 3],
        block: [u32; 3],
        values: &[u64],
    ) -> Result<(), Fault> {
        let within = |size: [u32; 3], limit: [u32; 3]| {
            (0..3).all(|axis| (1..=limit[axis]).contains(&size[axis]))
        };
        if !within(grid, LARGEST_GRID)
            || !within(block, LARGEST_BLOCK)
            || volume(block) > kernel.most_threads
        {
            return Err(Fault::Launch(format!(
                "{} with a grid of {grid:?} and blocks of {block:?}",
                kernel.name
            )));
        }
        let (threads, per_warp) = (volume(block), kernel.registers.max(1));
        let needed = threads.div_ceil(WARP) * per_warp;
        self.registers
            .resize(needed.max(self.registers.len()), [0; WARP]);
        self.clock.start_launch();
        for index in 0..volume(grid) {
            let place = coordinates(index, grid);
            let mut warps = Vec::new();
            for (first, registers) in (0..threads)
                .step_by(WARP)
                .zip(self.registers.chunks_mut(per_warp))
            {
                for &(register, preset) in &kernel.presets {
                    registers[register] = match preset {
                        Preset::Constant(value) => [value; WARP],
                        Preset::Parameter(index) => [values[index]; WARP],
                        Preset::Thread(axis) => {
                            from_fn(|lane| coordinates(first + lane, block)[axis])
                        }
                        Preset::BlockSize(axis) => [block[axis].into(); WARP],
                        Preset::Block(axis) => [place[axis]; WARP],
                        Preset::GridSize(axis) => [grid[axis].into(); WARP],
                    };
                }
                let all = u32::MAX >> (WARP - (threads - first).min(WARP));
                warps.push(Warp {
                    first_thread: first as u32,
                    all,
                    paths: vec![Path {
                        next: 0,
                        lanes: all,
                    }],
                    registers,
                });
            }
            kernel.shared.forget();
            self.clock.start_block();
            let mut memories = Memories {
                global: &mut self.global,
                shared: &mut kernel.shared,
                clock: &mut self.clock,
            };
            run_block(&kernel.code, &mut warps, &mut memories)
                .map_err(|fault| fault.at(format!("block {place:?} of {}", kernel.name)))?;
        }
        Ok(())
    }
}

struct Memories<'a> {
    global: &'a mut Memory,
    shared: &'a mut Memory,
    clock: &'a mut Clock,
}

fn run_block(
    code: &[Instruction],
    warps: &mut [Warp],
    memories: &mut Memories,
) -> Result<(), Fault> {
    loop {
        let stops = warps
            .iter_mut()
            .map(|warp| warp.run(code, memories))
            .collect::<Result<Vec<_>, _>>()?;
        let Some(&barrier) = stops.iter().flatten().next() else {
            return Ok(());
        };
        if stops.iter().any(|&stop| stop != Some(barrier)) {
            return Err(Fault::Divergent.at(format!("line {}", code[barrier].line)));
        }
        memories.clock.pass_barrier();
    }
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    next: usize,
    lanes: u32,
}

struct Warp<'a> {
    first_thread: u32,
    all: u32,
    /// In the order of the code. Running the earliest lets lanes that parted at a branch meet again.
    paths: Vec<Path>,
    registers: &'a mut [Lanes],
}

fn each_lane(lanes: u32) -> impl Iterator<Item = usize> {
    (0..WARP).filter(move |lane| lanes >> lane & 1 == 1)
}

impl Warp<'_> {
    /// Runs to a barrier, and gives its place in the code, or to the end.
    fn run(
        &mut self,
        code: &[Instruction],
        memories: &mut Memories,
    ) -> Result<Option<usize>, Fault> {
        let all = self.all;
        let waits = |path: &Path| {
            path.lanes != all
                && matches!(
                    code[path.next].action,
                    Action::Barrier | Action::Butterfly { .. }
                )
        };
        while let Some(first) = self.paths.first() {
            let Some(index) = self.paths.iter().position(|path| !waits(path)) else {
                return Err(Fault::Divergent.at(format!("line {}", code[first.next].line)));
            };
            let mut path = self.paths.remove(index);
            let meeting = self.paths.get(index).map_or(usize::MAX, |later| later.next);
            while path.lanes != 0 && path.next < meeting && !waits(&path) {
                let instruction = &code[path.next];
                path.next += 1;
                let lanes = match instruction.guard {
                    Some((predicate, wanted)) => path.lanes & self.lanes_where(predicate, wanted),
                    None => path.lanes,
                };
                match &instruction.action {
                    &Action::Compute {
                        compute,
                        result,
                        sources,
                    } => {
                        let values = compute(sources.map(|source| &self.registers[source]));
                        self.set(result, &values, lanes);
                    }
                    Action::Load(transfer) | Action::Store(transfer) => {
                        self.transfer(instruction, transfer, lanes, memories)?;
                    }
                    &Action::Butterfly {
                        result,
                        source,
                        distance,
                    } => {
                        let (values, distances) =
                            (&self.registers[source], &self.registers[distance]);
                        self.set(
                            result,
                            &from_fn(|lane| values[lane ^ (distances[lane] as usize % WARP)]),
                            lanes,
                        );
                    }
                    &Action::Branch(target) if lanes == path.lanes => path.next = target,
                    Action::Branch(_) if lanes == 0 => {}
                    &Action::Branch(target) => {
                        path.lanes &= !lanes;
                        self.join(Path {
                            next: target,
                            lanes,
                        });
                        break;
                    }
                    Action::Barrier => {
                        self.join(path);
                        return Ok(Some(path.next - 1));
                    }
                    Action::Return => path.lanes &= !lanes,
                }
            }
            self.join(path);
        }
        Ok(None)
    }

    fn join(&mut self, path: Path) {
        match self
            .paths
            .binary_search_by_key(&path.next, |other| other.next)
        {
            Ok(index) => self.paths[index].lanes |= path.lanes,
            Err(index) if path.lanes != 0 => self.paths.insert(index, path),
            Err(_) => {}
        }
    }

    fn lanes_where(&self, predicate: usize, wanted: bool) -> u32 {
        let set = self.registers[predicate]
            .iter()
            .rev()
            .fold(0, |lanes, &value| lanes << 1 | value as u32 & 1);
        if wanted { set } else { !set }
    }

    fn set(&mut self, register: usize, values: &Lanes, lanes: u32) {
        let register = &mut self.registers[register];
        if lanes == u32::MAX {
            *register = *values;
        } else {
            each_lane(lanes).for_each(|lane| register[lane] = values[lane]);
        }
    }

    fn transfer(
        &mut self,
        at: &Instruction,
        how: &Transfer,
        lanes: u32,
        memories: &mut Memories,
    ) -> Result<(), Fault> {
        let memory = if how.shared {
            &mut *memories.shared
        } else {
            &mut *memories.global
        };
        let (clock, is_load) = (*memories.clock, matches!(at.action, Action::Load(_)));
        let address_mask = if how.shared {
            u32::MAX.into()
        } else {
            u64::MAX
        };
        for lane in each_lane(lanes) {
            let thread = self.first_thread + lane as u32;
            let address = self.registers[how.base][lane].wrapping_add(how.offset) & address_mask;
            let done = if is_load {
                self.load(how, memory, clock, address, lane)
            } else {
                self.store(how, memory, clock, address, lane)
            };
            done.map_err(|fault| {
                fault.at(format!(
                    "{} at line {}, thread {thread}",
                    at.opcode, at.line
                ))
            })?;
        }
        Ok(())
    }

    #[inline]
    fn load(
        &mut self,
        how: &Transfer,
        memory: &mut Memory,
        clock: Clock,
        address: u64,
        lane: usize,
    ) -> Result<(), Fault> {
        let (bytes, thread) = (
            how.value_bytes * how.values.len(),
            self.first_thread + lane as u32,
        );
        let mut bits = 0_u128;
        for word in memory.words(address, bytes, bytes)?.iter_mut().rev() {
            bits = bits << 32 | u128::from(word.load(clock, thread, how.read_only, address)?);
        }
        bits >>= address % 4 * 8;
        let spare = 64 - 8 * how.value_bytes;
        for &register in &how.values {
            let high = (bits as u64) << spare;
            self.registers[register][lane] = if how.signed {
                (high as i64 >> spare) as u64
            } else {
                high >> spare
            };
            bits >>= 8 * how.value_bytes;
        }
        Ok(())
    }

    #[inline]
    fn store(
        &mut self,
        how: &Transfer,
        memory: &mut Memory,
        clock: Clock,
        address: u64,
        lane: usize,
    ) -> Result<(), Fault> {
        let (bytes, thread) = (
            how.value_bytes * how.values.len(),
            self.first_thread + lane as u32,
        );
        for (words, &register) in memory
            .words(address, bytes, bytes)?
            .chunks_mut(how.value_bytes / 4)
            .zip(&how.values)
        {
            for (index, word) in words.iter_mut().enumerate() {
                word.store(
                    clock,
                    thread,
                    (self.registers[register][lane] >> (32 * index)) as u32,
                )?;
            }
        }
        Ok(())
    }
}
