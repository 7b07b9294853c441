//! The inner loop of every matrix product: one block of the sum, for a few rows, with a vector across the outputs.
//!
//! The right-hand side lies in panels. A panel holds [`PANEL`] outputs, term after term, so it is read in one stream.

use std::ops::Range;

use super::simd::Simd;
use crate::rows::BLOCK;
pub use crate::weights::panels::PANEL;

/// From one row of a tile to the next. The extra cache line keeps the rows in different cache sets.
pub const STRIDE: usize = BLOCK + 16;
/// Every instruction set's `ROWS` divides this.
pub const TILE_ROWS: usize = 12;
/// How many terms ahead a panel is fetched.
const LOOK_AHEAD: usize = 16;

/// One block of terms, or up to as many sums.
pub type Row = [f32; STRIDE];

/// How the outputs of one term lie in a panel.
pub trait Layout {
    /// 32-bit words for each term.
    const WORDS: usize;

    /// The first outputs of the two vectors of a panel's `pair`. Neighbours share a cache line.
    #[inline(always)]
    fn lanes<S: Simd>(pair: usize) -> [usize; 2] {
        [2 * pair * S::WIDTH, (2 * pair + 1) * S::WIDTH]
    }

    /// The vectors of outputs that start at `lanes`.
    ///
    /// # Safety
    /// `term` points to `WORDS` words, and `lanes` are those of one of a panel's pairs.
    unsafe fn load<S: Simd>(term: *const f32, lanes: [usize; 2]) -> [S::Vector; 2];
}

/// In order.
pub struct F32;
/// In order, two to a word.
pub struct F16;
/// Word `i` holds outputs `i` and `i + PANEL / 2`, so that a shift and a mask widen them.
pub struct Bf16;

impl Layout for F32 {
    const WORDS: usize = PANEL;

    #[inline(always)]
    unsafe fn load<S: Simd>(term: *const f32, lanes: [usize; 2]) -> [S::Vector; 2] {
        // SAFETY: the caller's promise.
        unsafe { [S::load(term.add(lanes[0])), S::load(term.add(lanes[1]))] }
    }
}

impl Layout for F16 {
    const WORDS: usize = PANEL / 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(term: *const f32, lanes: [usize; 2]) -> [S::Vector; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            [
                S::load_f16(term.cast::<u16>().add(lanes[0])),
                S::load_f16(term.cast::<u16>().add(lanes[1])),
            ]
        }
    }
}

impl Layout for Bf16 {
    const WORDS: usize = PANEL / 2;

    #[inline(always)]
    fn lanes<S: Simd>(pair: usize) -> [usize; 2] {
        [pair * S::WIDTH, pair * S::WIDTH + PANEL / 2]
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(term: *const f32, lanes: [usize; 2]) -> [S::Vector; 2] {
        // SAFETY: the caller's promise.
        unsafe { S::load_bf16(term.add(lanes[0]).cast()) }
    }
}

/// Some consecutive panels.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// From the block's first term in the first panel.
    pub words: &'a [f32],
    /// Words from one panel to the next.
    pub stride: usize,
    pub count: usize,
}

/// For each row of `x` and each output, adds the chain of FMAs over `terms` to `sums[row][first_sum + output]`.
#[inline(always)]
pub fn accumulate<S: Simd, L: Layout>(
    x: &[Row],
    terms: Range<usize>,
    panels: Panels<'_>,
    sums: &mut [Row],
    first_sum: usize,
) {
    assert!(
        terms.end <= BLOCK && sums.len() >= x.len() && first_sum + panels.count * PANEL <= BLOCK
    );
    assert!((panels.count - 1) * panels.stride + terms.end * L::WORDS <= panels.words.len());
    let mut row = 0;
    while row < x.len() {
        let (x, sums, terms) = (&x[row..], &mut sums[row..], terms.clone());
        // With few rows, several pairs of vectors are needed to hide the latency of an FMA.
        // SAFETY: the assertions above cover every term and sum, and each arm has the rows that it takes.
        row += unsafe {
            match x.len().min(S::ROWS) {
                12.. => strip::<S, L, 12, 1>(x, terms, panels, sums, first_sum),
                8.. => strip::<S, L, 8, 1>(x, terms, panels, sums, first_sum),
                6.. => strip::<S, L, 6, 1>(x, terms, panels, sums, first_sum),
                4.. => strip::<S, L, 4, 1>(x, terms, panels, sums, first_sum),
                3 => strip::<S, L, 3, 2>(x, terms, panels, sums, first_sum),
                2 => strip::<S, L, 2, 2>(x, terms, panels, sums, first_sum),
                _ => strip::<S, L, 1, 4>(x, terms, panels, sums, first_sum),
            }
        };
    }
}

/// Does `ROWS` rows, `PAIRS` pairs of vectors at a time, and returns `ROWS`.
#[inline(always)]
unsafe fn strip<S: Simd, L: Layout, const ROWS: usize, const PAIRS: usize>(
    x: &[Row],
    terms: Range<usize>,
    panels: Panels<'_>,
    sums: &mut [Row],
    first_sum: usize,
) -> usize {
    let (x, sums) = (
        x.as_ptr().cast::<f32>(),
        sums.as_mut_ptr().cast::<f32>().wrapping_add(first_sum),
    );
    let pairs = panels.count * PANEL / (2 * S::WIDTH);
    let mut pair = 0;
    // SAFETY: `accumulate` checked the bounds of all these pairs.
    unsafe {
        while pair + PAIRS <= pairs {
            tile::<S, L, ROWS, PAIRS>(x, terms.clone(), panels, pair, sums);
            pair += PAIRS;
        }
        if PAIRS > 2 && pair + 2 <= pairs {
            tile::<S, L, ROWS, 2>(x, terms.clone(), panels, pair, sums);
            pair += 2;
        }
        if PAIRS > 1 && pair < pairs {
            tile::<S, L, ROWS, 1>(x, terms, panels, pair, sums);
        }
    }
    ROWS
}

#[inline(always)]
#[allow(clippy::needless_range_loop)] // Loops over constants unroll, which keeps the chains in registers.
unsafe fn tile<S: Simd, L: Layout, const ROWS: usize, const PAIRS: usize>(
    x: *const f32,
    terms: Range<usize>,
    panels: Panels<'_>,
    first_pair: usize,
    sums: *mut f32,
) {
    let pairs_in_panel = PANEL / (2 * S::WIDTH);
    let place = |pair: usize| {
        (
            (first_pair + pair) / pairs_in_panel,
            L::lanes::<S>((first_pair + pair) % pairs_in_panel),
        )
    };
    let mut chains = [[[S::splat(0.0); 2]; PAIRS]; ROWS];
    // SAFETY: `accumulate` checked the bounds.
    unsafe {
        for term in terms {
            for pair in 0..PAIRS {
                let (panel, lanes) = place(pair);
                let words = panels
                    .words
                    .as_ptr()
                    .add(panel * panels.stride + term * L::WORDS);
                S::prefetch(
                    words.wrapping_add(LOOK_AHEAD * L::WORDS + lanes[0] * L::WORDS / PANEL),
                );
                let weights = L::load::<S>(words, lanes);
                for row in 0..ROWS {
                    let x = S::splat(*x.add(row * STRIDE + term));
                    let [low, high] = chains[row][pair];
                    chains[row][pair] = [
                        S::mul_add(x, weights[0], low),
                        S::mul_add(x, weights[1], high),
                    ];
                }
            }
        }
        for row in 0..ROWS {
            for pair in 0..PAIRS {
                let (panel, lanes) = place(pair);
                for half in 0..2 {
                    let sum = sums.add(row * STRIDE + panel * PANEL + lanes[half]);
                    S::store(sum, S::add(S::load(sum), chains[row][pair][half]));
                }
            }
        }
    }
}
