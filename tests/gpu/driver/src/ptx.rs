//! Reads PTX, as far as NVRTC writes it for the shipped kernels.

use std::collections::HashMap;

use crate::alu::{self, Compute};
use crate::fault::Fault;
use crate::memory::Memory;

/// The most static shared memory that a block may have, on every GPU.
const SHARED_LIMIT: usize = 48 << 10;

/// An index into a warp's registers. Constants, parameters and the like get registers too, so every operand is one.
pub type Register = usize;

/// What a register holds when a block starts.
#[derive(Clone, Copy)]
pub enum Preset {
    Constant(u64),
    Parameter(usize),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
}

/// A load or a store of one value or a vector of them.
#[derive(Clone)]
pub struct Transfer {
    pub shared: bool,
    pub read_only: bool,
    pub base: Register,
    pub offset: u64,
    pub values: Vec<Register>,
    pub value_bytes: usize,
    pub signed: bool,
}

#[derive(Clone)]
pub enum Action {
    Compute {
        compute: Compute,
        result: Register,
        sources: [Register; 4],
    },
    Load(Transfer),
    Store(Transfer),
    /// `shfl.sync.bfly` over a whole warp.
    Butterfly {
        result: Register,
        source: Register,
        distance: Register,
    },
    Branch(usize),
    Barrier,
    Return,
}

#[derive(Clone)]
pub struct Instruction {
    pub opcode: String,
    pub line: usize,
    /// A predicate, and the value with which the instruction runs.
    pub guard: Option<(Register, bool)>,
    pub action: Action,
}

pub struct Kernel {
    pub name: String,
    pub parameter_bytes: Vec<usize>,
    pub most_threads: usize,
    pub registers: usize,
    pub presets: Vec<(Register, Preset)>,
    pub shared: Memory,
    pub code: Vec<Instruction>,
}

/// The kernels of a module.
pub fn parse(text: &str) -> Result<Vec<Kernel>, Fault> {
    let lines: Vec<&str> = text
        .lines()
        .map(|line| line.split("//").next().unwrap_or_default().trim())
        .collect();
    let variables: HashMap<_, _> = lines
        .iter()
        .filter_map(|line| shared_variable(line))
        .collect();
    let starts: Vec<usize> = (0..lines.len())
        .filter(|&index| lines[index].starts_with(".visible .entry "))
        .collect();
    let ends = starts.iter().skip(1).copied().chain([lines.len()]);
    let kernel = |(&start, end): (&usize, usize)| {
        Reader::new(&variables).kernel(&lines[start..end], start + 1)
    };
    starts.iter().zip(ends).map(kernel).collect()
}

/// A shared variable's size and alignment.
type Layout = (usize, u64);

fn shared_variable(line: &str) -> Option<(&str, Layout)> {
    let words: Vec<&str> = line
        .split([' ', '[', ']', ';'])
        .filter(|word| !word.is_empty())
        .collect();
    let [".shared", ".align", alignment, kind, name, count @ ..] = words.as_slice() else {
        return None;
    };
    let count = count.first().map_or(Some(1), |count| count.parse().ok())?;
    Some((name, (count * bytes_of(kind)?, alignment.parse().ok()?)))
}

/// The size of the type that ends `text`, as in `ld.global.f32`.
fn bytes_of(text: &str) -> Option<usize> {
    Some(text.rsplit('.').next()?.get(1..)?.parse::<usize>().ok()? / 8)
}

fn constant(text: &str) -> Option<u64> {
    match text.split_at_checked(2) {
        Some(("0f" | "0d" | "0x", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse::<i128>().ok().map(|value| value as u64),
    }
}

struct Reader<'a> {
    variables: &'a HashMap<&'a str, Layout>,
    registers: HashMap<&'a str, Register>,
    parameters: Vec<&'a str>,
    labels: HashMap<&'a str, usize>,
    presets: Vec<(Register, Preset)>,
    shared: Memory,
}

impl<'a> Reader<'a> {
    fn new(variables: &'a HashMap<&'a str, Layout>) -> Self {
        let (registers, labels) = Default::default();
        Self {
            variables,
            registers,
            parameters: Vec::new(),
            labels,
            presets: Vec::new(),
            shared: Memory::shared(),
        }
    }

    fn kernel(mut self, lines: &[&'a str], first_line: usize) -> Result<Kernel, Fault> {
        let name = lines[0]
            .trim_start_matches(".visible .entry ")
            .trim_end_matches(['(', ')'])
            .to_owned();
        let refuse = |line: usize| Fault::Ptx(format!("line {line}: {}", lines[line - first_line]));
        let (mut parameter_bytes, mut most_threads, mut statements) =
            (Vec::new(), 1024, Vec::new());
        for (line, text) in (first_line..).zip(lines).skip(1) {
            let words: Vec<&str> = text
                .split([' ', '\t', ','])
                .filter(|word| !word.is_empty())
                .collect();
            match words.as_slice() {
                [] | [")" | "{" | "}"] | [".reg" | ".shared" | ".pragma" | ".minnctapersm", ..] => {
                }
                [".param", kind, parameter] => {
                    parameter_bytes.push(bytes_of(kind).ok_or_else(|| refuse(line))?);
                    self.parameters.push(parameter);
                }
                [".maxntid", threads, "1", "1"] => {
                    most_threads = threads.parse().map_err(|_| refuse(line))?
                }
                [label] if label.ends_with(':') => {
                    _ = self
                        .labels
                        .insert(label.trim_end_matches(':'), statements.len())
                }
                _ => statements.push((line, text.strip_suffix(';').ok_or_else(|| refuse(line))?)),
            }
        }
        let decode = |(line, text)| self.instruction(line, text).ok_or_else(|| refuse(line));
        let code = statements
            .into_iter()
            .map(decode)
            .collect::<Result<_, _>>()?;
        let shared_bytes: usize = self.shared.sizes().sum();
        if shared_bytes > SHARED_LIMIT {
            return Err(Fault::Ptx(format!(
                "{name} has {shared_bytes} bytes of static shared memory"
            )));
        }
        let Self {
            registers,
            presets,
            shared,
            ..
        } = self;
        Ok(Kernel {
            name,
            parameter_bytes,
            most_threads,
            registers: registers.len(),
            presets,
            shared,
            code,
        })
    }

    fn instruction(&mut self, line: usize, text: &'a str) -> Option<Instruction> {
        let mut words = text
            .split([' ', '\t', ',', '{', '}'])
            .filter(|word| !word.is_empty())
            .peekable();
        let guard = match words.next_if(|word| word.starts_with('@')) {
            Some(word) => Some((
                self.register(word.trim_start_matches(['@', '!']))?,
                !word.starts_with("@!"),
            )),
            None => None,
        };
        let opcode = words.next()?;
        let operands: Vec<&str> = words.collect();
        let action = match (opcode, operands.as_slice()) {
            ("ret", []) => Action::Return,
            ("bra" | "bra.uni", [label]) => Action::Branch(*self.labels.get(label)?),
            ("bar.sync", ["0"]) if guard.is_none() => Action::Barrier,
            ("shfl.sync.bfly.b32", [result, source, distance, "31", "-1"]) if guard.is_none() => {
                Action::Butterfly {
                    result: self.register(result)?,
                    source: self.register(source)?,
                    distance: self.register(distance)?,
                }
            }
            (_, [result, parameter]) if opcode.starts_with("ld.param.") => {
                let compute = if opcode.ends_with(".s32") {
                    alu::instruction("cvt.s64.s32")?
                } else {
                    alu::MOVE
                };
                self.compute(compute, result, &[parameter.trim_matches(['[', ']'])])?
            }
            (_, [values @ .., place]) if opcode.starts_with("ld.") => {
                Action::Load(self.transfer(opcode, place, values)?)
            }
            (_, [place, values @ ..]) if opcode.starts_with("st.") && bytes_of(opcode)? >= 4 => {
                Action::Store(self.transfer(opcode, place, values)?)
            }
            (_, [result, sources @ ..]) if !text.contains('{') => {
                self.compute(alu::instruction(opcode)?, result, sources)?
            }
            _ => return None,
        };
        Some(Instruction {
            opcode: opcode.to_owned(),
            line,
            guard,
            action,
        })
    }

    fn compute(&mut self, compute: Compute, result: &'a str, names: &[&'a str]) -> Option<Action> {
        let mut sources = [0; 4];
        for (index, name) in names.iter().enumerate() {
            *sources.get_mut(index)? = self.register(name)?;
        }
        Some(Action::Compute {
            compute,
            result: self.register(result)?,
            sources,
        })
    }

    /// An access with no state space is global: no instruction that makes another generic address is known here.
    fn transfer(&mut self, opcode: &str, place: &'a str, values: &[&'a str]) -> Option<Transfer> {
        let (qualifiers, kind) = opcode.rsplit_once('.')?;
        let known = qualifiers
            .split('.')
            .skip(1)
            .all(|word| ["global", "shared", "nc", "v2", "v4"].contains(&word));
        let place = place.strip_prefix('[')?.strip_suffix(']')?;
        let (base, offset) = place.split_once('+').unwrap_or((place, "0"));
        known.then_some(Transfer {
            shared: qualifiers.contains(".shared"),
            read_only: qualifiers.contains(".nc"),
            base: self.register(base)?,
            offset: constant(offset)?,
            values: values
                .iter()
                .map(|name| self.register(name))
                .collect::<Option<_>>()?,
            value_bytes: bytes_of(kind)?,
            signed: kind.starts_with('s'),
        })
    }

    fn register(&mut self, name: &'a str) -> Option<Register> {
        if let Some(&register) = self.registers.get(name) {
            return Some(register);
        }
        let register = self.registers.len();
        let is_plain = name.starts_with('%')
            && name.ends_with(|last: char| last.is_ascii_digit())
            && !name.contains('|');
        if !is_plain {
            let preset = self.preset(name)?;
            self.presets.push((register, preset));
        }
        self.registers.insert(name, register);
        Some(register)
    }

    fn preset(&mut self, name: &str) -> Option<Preset> {
        if let Some(index) = self
            .parameters
            .iter()
            .position(|&parameter| parameter == name)
        {
            return Some(Preset::Parameter(index));
        }
        if let Some(&(bytes, alignment)) = self.variables.get(name) {
            return Some(Preset::Constant(self.shared.allocate(bytes, alignment)));
        }
        let Some((special, axis)) = name.split_once('.') else {
            return constant(name).map(Preset::Constant);
        };
        let axis = "xyz".find(axis)?;
        match special {
            "%tid" => Some(Preset::Thread(axis)),
            "%ntid" => Some(Preset::BlockSize(axis)),
            "%ctaid" => Some(Preset::Block(axis)),
            "%nctaid" => Some(Preset::GridSize(axis)),
            _ => None,
        }
    }
}
