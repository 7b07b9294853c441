//! Weight matrices, packed into panels of outputs in their stored type.

use super::Cpu;
use super::memory::Aligned;
use super::quantised::Quantised;
use crate::half::{widen_bf16, widen_f16};
use crate::weights::panels::{Layout, PANEL};
use crate::{Dtype, Encoding, Weights};

/// About how much of a matrix is packed before the file's pages are given back.
const PACKED_AT_ONCE: usize = 2 << 20;

/// Weights in panels; the last is filled up with zeros.
pub struct Matrix {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) form: Form,
    pub(super) words: Aligned,
}

pub enum Form {
    Plain(Dtype),
    Quantised(Quantised),
}

pub fn words_per_term(dtype: Dtype) -> usize {
    PANEL * dtype.bytes() / 4
}

impl Form {
    fn panel_words(&self, inputs: usize) -> usize {
        match self {
            Self::Plain(dtype) => inputs * words_per_term(*dtype),
            Self::Quantised(quantised) => quantised.layout.panel_bytes / 4,
        }
    }
}

pub fn as_bytes(words: &[f32]) -> &[u8] {
    // SAFETY: any bits are valid as either type, and bytes need no alignment.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}

fn as_bytes_mut(words: &mut [f32]) -> &mut [u8] {
    // SAFETY: as above.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Matrix {
    pub(super) fn pack(cpu: &Cpu, weights: &Weights<'_>) -> Self {
        let &Weights {
            outputs, inputs, ..
        } = weights;
        let form = match weights.encoding {
            Encoding::Plain(dtype) => Form::Plain(dtype),
            Encoding::Quantised(format) => Form::Quantised(Quantised {
                layout: Layout::of(weights, format),
                groups: weights.groups.clone(),
            }),
        };
        let panel_words = form.panel_words(inputs);
        let mut words = cpu.weights.zeros(outputs.div_ceil(PANEL) * panel_words);
        let at_once = (PACKED_AT_ONCE / (4 * panel_words)).max(2 * cpu.pool.threads());
        for (part, words) in words[..outputs.div_ceil(PANEL) * panel_words]
            .chunks_mut(at_once * panel_words)
            .enumerate()
        {
            let panels = (part * at_once..).zip(words.chunks_mut(panel_words));
            cpu.pool.each(panels, |(index, panel)| match &form {
                Form::Plain(dtype) => pack_plain(weights, *dtype, index, panel),
                Form::Quantised(quantised) => {
                    quantised.layout.pack(weights, index, as_bytes_mut(panel))
                }
            });
            (weights.release)();
        }
        Self {
            outputs,
            inputs,
            form,
            words,
        }
    }

    /// Widens the weights of one output.
    pub(super) fn unpack_row(&self, output: usize, out: &mut [f32]) {
        assert!(output < self.outputs);
        let (lane, panel) = (
            output % PANEL,
            &self.words[output / PANEL * self.panel_words()..],
        );
        let dtype = match &self.form {
            Form::Plain(dtype) => *dtype,
            Form::Quantised(Quantised { layout, groups }) => {
                let row = layout.unpack(as_bytes(panel), lane);
                return layout.format.widen(&row, groups.as_deref(), out);
            }
        };
        let half = |word: f32, upper: usize| (word.to_bits() >> (16 * upper)) as u16;
        for (out, term) in out.iter_mut().zip(panel.chunks(words_per_term(dtype))) {
            *out = match dtype {
                Dtype::F32 => term[lane],
                Dtype::F16 => widen_f16(half(term[lane / 2], lane % 2)),
                Dtype::Bf16 => widen_bf16(half(term[lane % (PANEL / 2)], lane / (PANEL / 2))),
            };
        }
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    pub(super) fn panel_words(&self) -> usize {
        self.form.panel_words(self.inputs)
    }
}

/// Writes panel number `index`, in the layouts of `tile.rs`.
fn pack_plain(weights: &Weights<'_>, dtype: Dtype, index: usize, panel: &mut [f32]) {
    let read = |lane: usize, row: &mut crate::StoredRow| match index * PANEL + lane {
        output if output < weights.outputs => (weights.read)(output, row),
        _ => row.bytes.fill(0),
    };
    let (mut low, mut high) = (weights.blank_row(), weights.blank_row());
    let per_term = words_per_term(dtype);
    for word in 0..per_term {
        let slots = panel[word..].iter_mut().step_by(per_term);
        let lanes = match dtype {
            Dtype::F32 => {
                read(word, &mut low);
                for (slot, &value) in slots.zip(low.bytes.as_chunks().0) {
                    *slot = f32::from_le_bytes(value);
                }
                continue;
            }
            Dtype::F16 => [2 * word, 2 * word + 1],
            Dtype::Bf16 => [word, word + PANEL / 2],
        };
        read(lanes[0], &mut low);
        read(lanes[1], &mut high);
        for ((slot, &[a, b]), &[c, d]) in slots
            .zip(low.bytes.as_chunks().0)
            .zip(high.bytes.as_chunks().0)
        {
            *slot = f32::from_le_bytes([a, b, c, d]);
        }
    }
}
