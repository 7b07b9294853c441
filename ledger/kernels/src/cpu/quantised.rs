//! Widens quantised weights in registers, for one block of a product. `weights/panels.rs` has their layout.
//!
//! One row is multiplied as the weights are widened. For more rows a panel's block is widened once, into the cache.

use std::ops::Range;
use std::sync::Arc;

use super::dispatch::dispatch;
use super::simd::{Detected, Simd};
use super::tile::Row;
use crate::rows::BLOCK;
use crate::weights::panels::{Layout, PANEL, UNIT, WORD_ROW, low_bits};
use crate::weights::{E2M1_DOUBLED, E4M3_UNIT, NON_LINEAR, SMALLEST_POWER_OF_TWO};
use crate::{Codes, Dtype, Format, Offsets, Scales};

const STEP: usize = Format::STEP;

/// What describes a quantised matrix, beside its bytes.
pub struct Quantised {
    pub layout: Layout,
    pub groups: Option<Arc<[u32]>>,
}

/// One block of inputs of some consecutive panels.
pub struct Block<'a> {
    pub matrix: &'a Quantised,
    pub panels: &'a [u8],
    pub inputs: Range<usize>,
}

/// The outputs that one vector holds: its panel, and its first lane there.
#[derive(Clone, Copy)]
struct Place {
    panel: *const u8,
    lane: usize,
}

impl Place {
    /// The address of item `index` of the part that starts at `start`, for items of `bytes`.
    #[inline(always)]
    fn item(self, start: usize, index: usize, bytes: usize) -> *const u8 {
        self.panel
            .wrapping_add(start + (index * PANEL + self.lane) * bytes)
    }
}

/// A kind of code, as a type, so that each gets a loop of its own.
trait Decoder: Copy {
    const BITS: usize;
    const HAS_OFFSET: bool;

    /// The value of code `index` of a step.
    ///
    /// # Safety
    /// `bytes` points to that code, if the codes are bytes. Otherwise `words` holds the step's low and high bits.
    unsafe fn value<S: Simd>(bytes: *const u8, words: [S::Words; 2], index: usize) -> S::Vector;
}

#[derive(Clone, Copy)]
struct Unsigned<const BITS: usize>;
#[derive(Clone, Copy)]
struct Signed;
#[derive(Clone, Copy)]
struct E4m3;
#[derive(Clone, Copy)]
struct Table<const IS_E2M1: bool>;

impl<const BITS: usize> Decoder for Unsigned<BITS> {
    const BITS: usize = BITS;
    const HAS_OFFSET: bool = true;

    #[inline(always)]
    unsafe fn value<S: Simd>(
        bytes: *const u8,
        [low, high]: [S::Words; 2],
        index: usize,
    ) -> S::Vector {
        if BITS == 8 {
            // SAFETY: the caller's promise.
            return S::to_float(unsafe { S::load_u8(bytes) });
        }
        if BITS == 4 {
            return S::nibble(low, index);
        }
        let (low_bits, high_bits) = (low_bits(BITS), BITS - low_bits(BITS));
        let low = S::and(S::shift_right(low, index * low_bits), (1 << low_bits) - 1);
        if high_bits == 0 {
            return S::to_float(low);
        }
        let high = match (index * high_bits).checked_sub(low_bits) {
            Some(down) => S::shift_right(high, down),
            None => S::shift_left(high, low_bits - index * high_bits),
        };
        S::to_float(S::or(low, S::and(high, ((1 << high_bits) - 1) << low_bits)))
    }
}

impl Decoder for Signed {
    const BITS: usize = 8;
    const HAS_OFFSET: bool = false;

    #[inline(always)]
    unsafe fn value<S: Simd>(bytes: *const u8, _: [S::Words; 2], _: usize) -> S::Vector {
        // SAFETY: the caller's promise.
        S::to_float(unsafe { S::load_i8(bytes) })
    }
}

impl Decoder for E4m3 {
    const BITS: usize = 8;
    const HAS_OFFSET: bool = false;

    #[inline(always)]
    unsafe fn value<S: Simd>(bytes: *const u8, _: [S::Words; 2], _: usize) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe { S::load_e4m3(bytes) }
    }
}

impl<const IS_E2M1: bool> Decoder for Table<IS_E2M1> {
    const BITS: usize = 4;
    const HAS_OFFSET: bool = false;

    #[inline(always)]
    unsafe fn value<S: Simd>(_: *const u8, [low, _]: [S::Words; 2], index: usize) -> S::Vector {
        S::look_up(
            if IS_E2M1 { &E2M1_DOUBLED } else { &NON_LINEAR },
            low,
            index,
        )
    }
}

/// Runs a kernel whose first argument is the [`Decoder`] of these codes.
macro_rules! dispatch_codes {
    ($set:expr, $codes:expr, $kernel:ident($($argument:expr),*)) => {
        match $codes {
            Codes::Unsigned(2) => dispatch!($set, $kernel(Unsigned::<2>, $($argument),*)),
            Codes::Unsigned(3) => dispatch!($set, $kernel(Unsigned::<3>, $($argument),*)),
            Codes::Unsigned(4) => dispatch!($set, $kernel(Unsigned::<4>, $($argument),*)),
            Codes::Unsigned(5) => dispatch!($set, $kernel(Unsigned::<5>, $($argument),*)),
            Codes::Unsigned(6) => dispatch!($set, $kernel(Unsigned::<6>, $($argument),*)),
            Codes::Unsigned(8) => dispatch!($set, $kernel(Unsigned::<8>, $($argument),*)),
            Codes::Unsigned(bits) => unreachable!("no format has codes of {bits} bits"),
            Codes::Signed => dispatch!($set, $kernel(Signed, $($argument),*)),
            Codes::E4m3 => dispatch!($set, $kernel(E4m3, $($argument),*)),
            Codes::E2m1 => dispatch!($set, $kernel(Table::<true>, $($argument),*)),
            Codes::NonLinear => dispatch!($set, $kernel(Table::<false>, $($argument),*)),
        }
    };
}

impl Block<'_> {
    fn check(&self) {
        let Self {
            inputs,
            panels,
            matrix,
        } = self;
        assert!(
            inputs.start.is_multiple_of(BLOCK)
                && inputs.len() <= BLOCK
                && inputs.end <= matrix.layout.inputs
        );
        assert!(inputs.len().is_multiple_of(STEP) && panels.len() >= matrix.layout.panel_bytes);
    }

    /// Whether [`Self::multiply_row`] can be used.
    pub fn can_multiply(&self, set: Detected) -> bool {
        self.matrix.groups.is_none() && set.has_vectors()
    }

    /// For each output, adds the chain of FMAs of `x` and its weights to `sums`.
    pub fn multiply_row(&self, set: Detected, x: &Row, sums: &mut Row) {
        self.check();
        assert!(self.panels.len() / self.matrix.layout.panel_bytes * PANEL <= BLOCK);
        dispatch_codes!(
            set,
            self.matrix.layout.format.codes,
            multiply_row(self, x, sums)
        );
    }

    /// Writes the first panel's weights to `out`, input after input.
    pub fn widen(&self, set: Detected, out: &mut [f32]) {
        self.check();
        assert!(out.len() >= BLOCK * PANEL);
        dispatch_codes!(set, self.matrix.layout.format.codes, widen(self, out));
    }

    #[inline(always)]
    fn place<S: Simd>(&self, vector: usize) -> Place {
        let panel = vector * S::WIDTH / PANEL * self.matrix.layout.panel_bytes;
        Place {
            panel: self.panels.as_ptr().wrapping_add(panel),
            lane: vector * S::WIDTH % PANEL,
        }
    }
}

/// Takes the weights as they are widened.
trait Sink<S: Simd> {
    /// # Safety
    /// `term` is below [`BLOCK`], and `vector` is one of those that are being decoded.
    unsafe fn take(&mut self, term: usize, vector: usize, weights: S::Vector);
}

/// Continues a chain of FMAs for each of `N` vectors of outputs.
struct Chains<'a, S: Simd, const N: usize> {
    x: &'a Row,
    chains: [S::Vector; N],
}

impl<S: Simd, const N: usize> Sink<S> for Chains<'_, S, N> {
    #[inline(always)]
    unsafe fn take(&mut self, term: usize, vector: usize, weights: S::Vector) {
        // SAFETY: a row has at least `BLOCK` values.
        let x = S::splat(unsafe { *self.x.get_unchecked(term) });
        self.chains[vector] = S::mul_add(x, weights, self.chains[vector]);
    }
}

/// Writes into a panel of `BLOCK` terms, from the lane that this points to.
struct Store(*mut f32);

impl<S: Simd> Sink<S> for Store {
    #[inline(always)]
    unsafe fn take(&mut self, term: usize, vector: usize, weights: S::Vector) {
        // SAFETY: `Block::widen` checked the room.
        unsafe { S::store(self.0.add(term * PANEL + vector * S::WIDTH), weights) }
    }
}

#[inline(always)]
fn multiply_row<S: Simd>(decoder: impl Decoder, block: &Block<'_>, x: &Row, sums: &mut Row) {
    #[inline(always)]
    fn tile<S: Simd, const N: usize>(
        decoder: impl Decoder,
        block: &Block<'_>,
        first: usize,
        x: &Row,
        sums: &mut Row,
    ) {
        let mut sink = Chains::<S, N> {
            x,
            chains: [S::splat(0.0); N],
        };
        let sums = sums[first * S::WIDTH..][..N * S::WIDTH].as_mut_ptr();
        // SAFETY: the block was checked, it has these vectors, and so has `sums`.
        unsafe {
            decode::<S, N, _>(decoder, block, first, &mut sink);
            for (vector, chain) in sink.chains.into_iter().enumerate() {
                let sum = sums.add(vector * S::WIDTH);
                S::store(sum, S::add(S::load(sum), chain));
            }
        }
    }
    // This leaves the loops out of the portable kernel, which never comes here.
    assert!(S::IS_NATIVE);
    // Four chains hide the latency of an FMA. Only the widest vectors can leave two over.
    let vectors = block.panels.len() / block.matrix.layout.panel_bytes * PANEL / S::WIDTH;
    for first in (0..vectors - vectors % 4).step_by(4) {
        tile::<S, 4>(decoder, block, first, x, sums);
    }
    if PANEL / S::WIDTH < 4 && vectors % 4 == 2 {
        tile::<S, 2>(decoder, block, vectors - 2, x, sums);
    }
}

#[inline(always)]
fn widen<S: Simd>(decoder: impl Decoder, block: &Block<'_>, out: &mut [f32]) {
    let layout = &block.matrix.layout;
    let groups = block.matrix.groups.as_deref();
    if S::IS_NATIVE && groups.is_none() {
        // Two vectors at a time fill whole cache lines.
        for vector in (0..PANEL / S::WIDTH).step_by(2) {
            let mut sink = Store(out[vector * S::WIDTH..].as_mut_ptr());
            // SAFETY: the block was checked, and a panel has an even number of vectors.
            unsafe { decode::<S, 2, _>(decoder, block, vector, &mut sink) };
        }
        return;
    }
    for vector in 0..PANEL / S::WIDTH {
        let mut sink = Store(out[vector * S::WIDTH..].as_mut_ptr());
        // One input at a time, each with its own group's scale.
        let place = block.place::<S>(vector);
        for input in block.inputs.clone() {
            let group = groups.map_or(input / layout.format.group, |groups| groups[input] as usize);
            // SAFETY: the block was checked, and so was every group when the matrix was packed.
            unsafe {
                let ([scale], [offset]) = scales_and_offsets::<S, 1>(layout, [place], group);
                let words = load_step::<S, _>(decoder, layout, place, input - input % STEP);
                let value = value_of::<S, _>(
                    decoder,
                    layout,
                    place,
                    words,
                    input - input % STEP,
                    input % STEP,
                );
                Sink::<S>::take(
                    &mut sink,
                    input % BLOCK,
                    0,
                    S::mul_add(value, scale, offset),
                );
            }
        }
    }
}

/// Gives `sink` the block's weights for `N` vectors of outputs, from vector `first`, in the order of the inputs.
///
/// # Safety
/// The block is checked, and has those vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Loops over constants unroll, which keeps the vectors in registers.
unsafe fn decode<S: Simd, const N: usize, D: Decoder>(
    decoder: D,
    block: &Block<'_>,
    first: usize,
    sink: &mut impl Sink<S>,
) {
    let layout = &block.matrix.layout;
    let start = block.place::<S>(first);
    // `N` vectors lie in one panel, or fill whole panels.
    let places: [Place; N] = std::array::from_fn(|vector| Place {
        panel: start
            .panel
            .wrapping_add(vector * S::WIDTH / PANEL * layout.panel_bytes),
        lane: if N * S::WIDTH >= PANEL { 0 } else { start.lane } + vector * S::WIDTH % PANEL,
    });
    // The same place in the panels that come next.
    let ahead = block.panels.len();
    let (mut input, mut group) = (block.inputs.start, block.inputs.start / layout.format.group);
    while input < block.inputs.end {
        let end = block.inputs.end.min((group + 1) * layout.format.group);
        // SAFETY: the caller's promise covers every group and step of the block.
        unsafe {
            let (scales, offsets) = scales_and_offsets::<S, N>(layout, places, group);
            for place in places {
                if place.lane == 0 {
                    S::prefetch_far(place.item(
                        layout.scales + ahead,
                        group,
                        layout.format.scales.bytes(),
                    ));
                }
            }
            while input < end {
                let mut words = [[S::splat_word(0); 2]; N];
                for vector in 0..N {
                    let place = places[vector];
                    words[vector] = load_step::<S, D>(decoder, layout, place, input);
                    if place.lane == 0 {
                        for line in 0..D::BITS.div_ceil(2) {
                            S::prefetch_far(place.panel.wrapping_add(
                                layout.codes + ahead + input * D::BITS * PANEL / 8 + 64 * line,
                            ));
                        }
                    }
                }
                for index in 0..STEP {
                    for vector in 0..N {
                        let value = value_of::<S, D>(
                            decoder,
                            layout,
                            places[vector],
                            words[vector],
                            input,
                            index,
                        );
                        let weights = match D::HAS_OFFSET {
                            true => S::mul_add(value, scales[vector], offsets[vector]),
                            false => S::mul(value, scales[vector]),
                        };
                        sink.take(input - block.inputs.start + index, vector, weights);
                    }
                }
                input += STEP;
            }
        }
        group += 1;
    }
}

/// The words that hold the low and the high bits of the step that starts at `input`, shifted down to its first code.
#[inline(always)]
unsafe fn load_step<S: Simd, D: Decoder>(
    _: D,
    layout: &Layout,
    place: Place,
    input: usize,
) -> [S::Words; 2] {
    let mut words = [S::splat_word(0); 2];
    if D::BITS == 8 {
        return words;
    }
    let low = low_bits(D::BITS);
    let unit = layout.codes + input / UNIT * D::BITS * WORD_ROW;
    // SAFETY: the caller vouches for the step.
    unsafe {
        if D::BITS == 4 {
            words[0] = S::load_words(place.item(layout.codes, input / STEP, 4));
            return words;
        }
        for (word, (first, bits)) in words.iter_mut().zip([(0, low), (low, D::BITS - low)]) {
            if bits > 0 {
                let bit = input % UNIT / STEP * STEP * bits;
                *word = S::shift_right(
                    S::load_words(place.item(unit, first + bit / 32, 4)),
                    bit % 32,
                );
            }
        }
    }
    words
}

#[inline(always)]
unsafe fn value_of<S: Simd, D: Decoder>(
    _: D,
    layout: &Layout,
    place: Place,
    words: [S::Words; 2],
    step: usize,
    index: usize,
) -> S::Vector {
    // SAFETY: the caller vouches for the step.
    unsafe { D::value::<S>(place.item(layout.codes, step + index, 1), words, index) }
}

/// The twin of `Format::scale_and_offset`, for `N` vectors of outputs.
#[inline(always)]
unsafe fn scales_and_offsets<S: Simd, const N: usize>(
    layout: &Layout,
    places: [Place; N],
    group: usize,
) -> ([S::Vector; N], [S::Vector; N]) {
    macro_rules! each {
        (|$vector:pat_param, $place:pat_param| $value:expr) => {{
            let mut values = [S::splat(0.0); N];
            for (index, value) in values.iter_mut().enumerate() {
                let ($vector, $place) = (index, places[index]);
                *value = $value;
            }
            values
        }};
    }
    let format = layout.format;
    let factors = group * format.group / BLOCK * 2;
    // SAFETY: the caller vouches for the group.
    unsafe {
        let at = layout.scales;
        let mut scales = match format.scales {
            Scales::Float(Dtype::F32) => each!(|_, place| S::load(place.item(at, group, 4).cast())),
            Scales::Float(Dtype::F16) => {
                each!(|_, place| S::load_f16(place.item(at, group, 2).cast()))
            }
            Scales::Float(Dtype::Bf16) => each!(|_, place| S::from_bits(S::shift_left(
                S::load_u16(place.item(at, group, 2)),
                16
            ))),
            Scales::PowerOfTwo => each!(|_, place| {
                let bits = S::shift_left(S::load_u8(place.item(at, group, 1)), 23);
                S::from_bits(S::at_least(bits, SMALLEST_POWER_OF_TWO))
            }),
            Scales::E4m3Over(divisor) => each!(|_, place| {
                let scale = S::mul(S::load_e4m3(place.item(at, group, 1)), S::splat(E4M3_UNIT));
                S::div(scale, S::splat(divisor))
            }),
            Scales::Relative => each!(|_, place| {
                let factor = S::load_f16(place.item(0, factors, 2).cast());
                S::mul(S::to_float(S::load_i8(place.item(at, group, 1))), factor)
            }),
        };
        if matches!(format.codes, Codes::E4m3 | Codes::E2m1) {
            scales = each!(|vector, _| S::mul(scales[vector], S::splat(format.codes.unit())));
        }
        let (at, negative) = (layout.offsets, S::splat(-1.0));
        let offsets = match format.offsets {
            Offsets::None => [S::splat(-0.0); N],
            Offsets::Centre(code) => {
                each!(|vector, _| S::mul(S::splat(-f32::from(code)), scales[vector]))
            }
            Offsets::ZeroPoints => each!(|vector, place| {
                let zero = S::to_float(S::load_u8(place.item(at, group, 1)));
                S::mul(S::mul(negative, zero), scales[vector])
            }),
            Offsets::Minimums => each!(|_, place| S::load_f16(place.item(at, group, 2).cast())),
            Offsets::RelativeMinimums => each!(|_, place| {
                let minimum = S::to_float(S::load_u8(place.item(at, group, 1)));
                S::mul(
                    S::mul(negative, minimum),
                    S::load_f16(place.item(0, factors + 1, 2).cast()),
                )
            }),
        };
        (scales, offsets)
    }
}
