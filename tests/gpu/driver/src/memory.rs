//! Memory that remembers who last touched each word.

use crate::fault::Fault;

/// Time, counted in intervals between barriers. Blocks run in turn, so every interval has a number of its own.
#[derive(Clone, Copy)]
pub struct Clock {
    launch: u32,
    block: u32,
    now: u32,
}

const NEVER: u32 = 0;
const BY_HOST: Access = Access { time: 1, thread: 0 };
const MANY_THREADS: u32 = u32::MAX;

impl Default for Clock {
    fn default() -> Self {
        Self {
            launch: BY_HOST.time,
            block: BY_HOST.time,
            now: BY_HOST.time,
        }
    }
}

impl Clock {
    pub fn start_launch(&mut self) {
        self.now += 1;
        self.launch = self.now;
    }

    pub fn start_block(&mut self) {
        self.now += 1;
        self.block = self.now;
    }

    pub fn pass_barrier(&mut self) {
        self.now += 1;
    }

    /// Whether nothing orders `earlier` before what `thread` does now. Lanes of one warp get no credit for lockstep.
    fn is_concurrent(self, earlier: Access, thread: u32) -> bool {
        if earlier.time == self.now {
            earlier.thread != thread
        } else {
            (self.launch..self.block).contains(&earlier.time)
        }
    }

    #[cold]
    fn race(self, this: &'static str, kind: &str, earlier: Access) -> Fault {
        let by = match earlier.thread {
            _ if earlier.time == self.launch => "through the read-only cache".to_owned(),
            _ if earlier.time < self.block => "by another block".to_owned(),
            MANY_THREADS => "by several threads".to_owned(),
            thread => format!("by thread {thread}"),
        };
        Fault::Race {
            this,
            other: format!("a {kind} {by}"),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Access {
    time: u32,
    thread: u32,
}

/// Four bytes, with their last write and their reads.
#[derive(Clone, Copy, Default)]
pub struct Word {
    value: u32,
    write: Access,
    read: Access,
}

impl Word {
    /// A read by a kernel. `read_only` is `ld.global.nc`, whose word no thread of the launch may write.
    #[inline]
    pub fn load(
        &mut self,
        clock: Clock,
        thread: u32,
        read_only: bool,
        address: u64,
    ) -> Result<u32, Fault> {
        if self.write.time == NEVER {
            return Err(Fault::Unwritten(address));
        }
        if clock.is_concurrent(self.write, thread) || (read_only && self.write.time >= clock.launch)
        {
            return Err(clock.race("read", "write", self.write));
        }
        if read_only {
            self.read = Access {
                time: clock.launch,
                thread,
            };
        } else if clock.is_concurrent(self.read, thread) {
            self.read.thread = MANY_THREADS;
        } else {
            self.read = Access {
                time: clock.now,
                thread,
            };
        }
        Ok(self.value)
    }

    /// A write by a kernel.
    #[inline]
    pub fn store(&mut self, clock: Clock, thread: u32, value: u32) -> Result<(), Fault> {
        for (kind, earlier) in [("write", self.write), ("read", self.read)] {
            if clock.is_concurrent(earlier, thread) {
                return Err(clock.race("write", kind, earlier));
            }
        }
        (self.value, self.write) = (
            value,
            Access {
                time: clock.now,
                thread,
            },
        );
        Ok(())
    }
}

#[derive(Default)]
struct Region {
    start: u64,
    bytes: usize,
    words: Vec<Word>,
}

/// An address space. Regions lie far apart and addresses are never reused, so an overrun or a use after free hits nothing.
pub struct Memory {
    regions: Vec<Region>,
    spacing_bits: u32,
}

impl Memory {
    pub fn global() -> Self {
        Self {
            regions: vec![Region::default()],
            spacing_bits: 36,
        }
    }

    /// Shared addresses must fit in 32 bits.
    pub fn shared() -> Self {
        Self {
            regions: vec![Region::default()],
            spacing_bits: 20,
        }
    }

    /// A new unwritten region, aligned as asked and no better.
    pub fn allocate(&mut self, bytes: usize, alignment: u64) -> u64 {
        let start = ((self.regions.len() as u64) << self.spacing_bits) + alignment;
        self.regions.push(Region {
            start,
            bytes,
            words: vec![Word::default(); bytes.div_ceil(4)],
        });
        start
    }

    /// Frees the region that starts at `address`, and gives its size.
    pub fn free(&mut self, address: u64) -> Option<usize> {
        let region = self
            .regions
            .get_mut((address >> self.spacing_bits) as usize)?;
        (region.start == address).then(|| std::mem::take(region).bytes)
    }

    /// The regions that are in use, as sizes.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.regions.iter().map(|region| region.bytes)
    }

    /// Makes every word unwritten, as shared memory is when a block starts.
    pub fn forget(&mut self) {
        self.regions
            .iter_mut()
            .for_each(|region| region.words.fill(Word::default()));
    }

    /// The words that hold `bytes` bytes at `address`, which must be a multiple of `alignment`, a power of two.
    #[inline]
    pub fn words(
        &mut self,
        address: u64,
        bytes: usize,
        alignment: usize,
    ) -> Result<&mut [Word], Fault> {
        if address & (alignment as u64 - 1) != 0 {
            return Err(Fault::Misaligned { address, bytes });
        }
        match self
            .regions
            .get_mut((address >> self.spacing_bits) as usize)
        {
            Some(region)
                if address >= region.start
                    && (address - region.start) as usize + bytes <= region.bytes =>
            {
                let offset = (address - region.start) as usize;
                Ok(&mut region.words[offset / 4..(offset + bytes).div_ceil(4)])
            }
            _ => Err(Fault::OutOfBounds { address, bytes }),
        }
    }

    /// A copy from the host.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        for (word, bytes) in self
            .words(address, bytes.len(), 4)?
            .iter_mut()
            .zip(bytes.chunks(4))
        {
            let mut value = word.value.to_le_bytes();
            value[..bytes.len()].copy_from_slice(bytes);
            *word = Word {
                value: u32::from_le_bytes(value),
                write: BY_HOST,
                read: Access::default(),
            };
        }
        Ok(())
    }

    /// A copy to the host.
    pub fn read(&mut self, address: u64, bytes: usize) -> Result<Vec<u8>, Fault> {
        let words = self.words(address, bytes, 4)?;
        match words.iter().position(|word| word.write.time == NEVER) {
            Some(index) => Err(Fault::Unwritten(address + 4 * index as u64)),
            None => Ok(words
                .iter()
                .flat_map(|word| word.value.to_le_bytes())
                .take(bytes)
                .collect()),
        }
    }

    /// A copy within the device. What was unwritten stays so.
    pub fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<(), Fault> {
        let source = self.words(from, bytes, 4)?.to_vec();
        self.words(to, bytes, 4)?.copy_from_slice(&source);
        Ok(())
    }
}
