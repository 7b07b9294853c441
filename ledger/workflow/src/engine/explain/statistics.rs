//! Least squares on lists of values, with errors clustered by sequence.

/// Two effects whose squared correlation is above this are one and the same.
const COLLINEAR: f64 = 1.0 - 1e-6;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn minus(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// `a + factor b`.
pub fn plus_times(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

/// The mean absolute value, which a few wild ones move less than they move a root mean square.
pub fn size(values: &[f64]) -> f64 {
    values.iter().map(|value| value.abs()).sum::<f64>() / values.len().max(1) as f64
}

/// 0 if either is all zeros.
pub fn correlation(a: &[f64], b: &[f64]) -> f64 {
    let lengths = (dot(a, a) * dot(b, b)).sqrt();
    if lengths > 0.0 {
        dot(a, b) / lengths
    } else {
        0.0
    }
}

/// A slope and its standard error.
#[derive(Clone, Copy, Debug)]
pub struct Slope {
    pub value: f64,
    pub error: f64,
}

impl Slope {
    /// What an effect of zero shows.
    pub const UNKNOWN: Self = Self {
        value: 0.0,
        error: f64::INFINITY,
    };

    /// How many standard errors it lies above `level`.
    pub fn above(self, level: f64) -> f64 {
        (self.value - level) / self.error.max(f64::MIN_POSITIVE)
    }
}

/// The slope of `y` on `x`, through the origin. `clusters` numbers each value's cluster, in ascending order.
///
/// The errors of one sequence go together, so the plain standard error can be several times too small. With few
/// clusters the clustered one is itself noisy, so the larger is taken.
pub fn slope(y: &[f64], x: &[f64], clusters: &[usize]) -> Slope {
    let spread = dot(x, x);
    if spread == 0.0 || y.len() < 2 {
        return Slope::UNKNOWN;
    }
    let value = dot(x, y) / spread;
    let residuals = plus_times(y, -value, x);
    let plain = dot(&residuals, &residuals) / (y.len() - 1) as f64 / spread;

    let mut sums = vec![0.0; clusters.last().map_or(0, |last| last + 1)];
    for ((&cluster, x), residual) in clusters.iter().zip(x).zip(&residuals) {
        sums[cluster] += x * residual;
    }
    let count = sums.len() as f64;
    let clustered = dot(&sums, &sums) / (spread * spread) * count / (count - 1.0).max(1.0);
    Slope {
        value,
        error: plain.max(clustered).sqrt(),
    }
}

/// What is left of `x` once `other` is regressed out of it.
fn apart_from(x: &[f64], other: &[f64]) -> Vec<f64> {
    match dot(other, other) {
        0.0 => x.to_vec(),
        spread => plus_times(x, -dot(x, other) / spread, other),
    }
}

pub fn are_collinear(a: &[f64], b: &[f64]) -> bool {
    correlation(a, b).powi(2) > COLLINEAR
}

/// The slope of `y` on `x`, in a regression on both `x` and `other`.
pub fn joint_slope(y: &[f64], x: &[f64], other: &[f64], clusters: &[usize]) -> Slope {
    if are_collinear(x, other) {
        return Slope::UNKNOWN;
    }
    slope(&apart_from(y, other), &apart_from(x, other), clusters)
}

/// The slope of `y` on each of one or two columns, in a regression on all.
pub fn slopes(y: &[f64], columns: &[Vec<f64>], clusters: &[usize]) -> Vec<Slope> {
    match columns {
        [a, b] => vec![
            joint_slope(y, a, b, clusters),
            joint_slope(y, b, a, clusters),
        ],
        _ => columns.iter().map(|x| slope(y, x, clusters)).collect(),
    }
}

/// The level before which `sizes` are small and from which they are large, by the likelihood of two exponential
/// distributions. `sizes` are pairs of level and size, in order of level. Also gives the two means.
pub fn change_point(sizes: &[(usize, f64)]) -> Option<(usize, [f64; 2])> {
    let total: f64 = sizes.iter().map(|(_, size)| size).sum();
    let (mut best, mut best_likelihood, mut sum) = (None, f64::NEG_INFINITY, 0.0);
    for (index, pair) in sizes.windows(2).enumerate() {
        sum += pair[0].1;
        let counts = [index + 1, sizes.len() - index - 1].map(|count| count as f64);
        let means = [sum / counts[0], (total - sum) / counts[1]];
        let likelihood = -counts[0] * means[0].ln() - counts[1] * means[1].ln();
        if pair[0].0 != pair[1].0 && means[1] > means[0] && likelihood > best_likelihood {
            (best, best_likelihood) = (Some((pair[1].0, means)), likelihood);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_go_together_in_a_cluster_widen_the_standard_error() {
        let x = [1.0; 40];
        let y: Vec<f64> = (0..40)
            .map(|index| if index < 20 { 1.0 } else { 3.0 })
            .collect();
        let apart = slope(&y, &x, &Vec::from_iter(0..40));
        let together = slope(&y, &x, &Vec::from_iter((0..40).map(|index| index / 20)));
        assert_eq!(
            (apart.value, together.value, together.error),
            (2.0, 2.0, 1.0)
        );
        assert!((apart.error - 39f64.sqrt().recip()).abs() < 1e-12);
    }

    #[test]
    fn a_look_alike_has_a_slope_of_one_alone_and_none_beside_the_true_effect() {
        let (truth, look_alike) = ([1.0, 1.0, 1.0, -1.0], [1.0, 1.0, 0.0, 0.0]);
        let clusters = [0, 1, 2, 3];
        assert_eq!(slope(&truth, &look_alike, &clusters).value, 1.0);
        assert_eq!(
            joint_slope(&truth, &look_alike, &truth, &clusters).value,
            0.0
        );
        assert_eq!(
            joint_slope(&truth, &truth, &look_alike, &clusters).value,
            1.0
        );
    }

    #[test]
    fn a_change_point_is_the_first_level_that_is_large() {
        let sizes = [(3, 0.1), (3, 0.3), (4, 0.2), (5, 2.0), (5, 0.4), (6, 3.0)];
        assert_eq!(change_point(&sizes).unwrap().0, 5);
        assert!(change_point(&[(1, 2.0), (2, 1.0)]).is_none());
    }
}
