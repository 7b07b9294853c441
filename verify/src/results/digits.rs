//! The two ways in which one number can be written as two: fewer printed digits, and another order of summing.

/// The relative error that another order of summing leaves in a double, over millions of terms.
const DOUBLE_ERROR: f64 = 1e-12;
/// The same in a float32: four units in its last place.
const SINGLE_ERROR: f64 = 4.0 * f32::EPSILON as f64;
/// A number with fewer significant digits is taken as exact. 0.75 is 150/200, and not 150/199 cut short.
const FEWEST_ROUNDED_DIGITS: usize = 4;

/// How a finite number was printed, judged by its shortest spelling.
#[derive(Clone, Copy)]
pub(super) struct Printed {
    pub significant_digits: usize,
    /// The size of one in its last place; at most 1.
    pub unit: f64,
}

impl Printed {
    pub fn of(number: f64) -> Self {
        let text = number.abs().to_string();
        let decimals = text.split_once('.').map_or(0, |(_, tail)| tail.len());
        Self {
            significant_digits: text.replace('.', "").trim_start_matches('0').len(),
            unit: 10f64.powi(-(decimals as i32)),
        }
    }

    /// One in its last place, as a subtraction of two such numbers may give it.
    pub fn one_step(self) -> f64 {
        self.unit * 1.001
    }

    /// How one program printed both numbers. Either may have lost trailing zeros, so the longer decides.
    pub fn of_both(a: f64, b: f64) -> Self {
        let (a, b) = (Self::of(a), Self::of(b));
        if a.unit <= b.unit { a } else { b }
    }
}

/// Whether `a` and `b` differ only as the order of a sum could make them.
pub(super) fn same_sum(a: f64, b: f64) -> bool {
    if is_whole(a) && is_whole(b) {
        return a == b;
    }
    let is_single = |number: f64| f64::from(number as f32) == number;
    let error = if is_single(a) && is_single(b) {
        SINGLE_ERROR
    } else {
        DOUBLE_ERROR
    };
    (a - b).abs() <= error * a.abs().max(b.abs())
}

/// Whether `a` and `b` are one number, summed in another order or printed to fewer digits.
pub(super) fn same_number(a: f64, b: f64) -> bool {
    let is_rounding = |short: f64, long: f64| {
        let printed = Printed::of(short);
        printed.significant_digits >= FEWEST_ROUNDED_DIGITS
            && printed.unit < 1.0
            && (short - long).abs() <= printed.unit / 2.0
    };
    a == b || same_sum(a, b) || is_rounding(a, b) || is_rounding(b, a)
}

/// Whether `stated`, whose last place is `unit`, could be `exact` as a program would compute and print it.
pub(super) fn states(stated: f64, unit: f64, exact: f64) -> bool {
    (stated - exact).abs() <= unit / 2.0 + SINGLE_ERROR * exact.abs()
}

pub(super) fn is_whole(number: f64) -> bool {
    number.fract() == 0.0
}
