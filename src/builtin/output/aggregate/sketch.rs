//! Percentiles in bounded memory.
//!
//! A bin holds the values that share a float's sign, exponent and first bits, and is represented by the greatest.
//! So a percentile is a value that occurred, and with 7 bits it is less than 0.8% from the true one.

const MAX_BINS: usize = 4096;
const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const KEPT_BITS: u32 = 7;

#[derive(Default)]
pub struct Sketch {
    /// In ascending order, each with its greatest value and its count.
    bins: Vec<(f64, u64)>,
    /// How often the width of the bins has been doubled to stay within `MAX_BINS`.
    doublings: u32,
}

impl Sketch {
    pub fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<(f64, u64)>()
    }

    pub fn add(&mut self, value: f64) {
        let bin = bin_of(value, self.doublings);
        match self.bins.binary_search_by_key(&bin, |&(greatest, _)| bin_of(greatest, self.doublings)) {
            Ok(place) => self.bins[place] = (self.bins[place].0.max(value), self.bins[place].1 + 1),
            Err(_) if self.bins.len() == MAX_BINS => {
                self.widen_bins();
                self.add(value);
            }
            Err(place) => self.bins.insert(place, (value, 1)),
        }
    }

    fn widen_bins(&mut self) {
        self.doublings += 1;
        self.bins.dedup_by(|upper, lower| {
            let is_shared = bin_of(upper.0, self.doublings) == bin_of(lower.0, self.doublings);
            if is_shared {
                *lower = (upper.0, lower.1 + upper.1);
            }
            is_shared
        });
    }

    /// The smallest value that is greater than or equal to `percent` of all values.
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        let total: u64 = self.bins.iter().map(|&(_, count)| count).sum();
        // Without the margin, rounding would make the 999th of 1,000 values the 1,000th.
        let mut rank = (percent * total as f64 / 100.0 * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64;
        let reached = self.bins.iter().find(|&&(_, count)| {
            rank = rank.saturating_sub(count);
            rank == 0
        });
        reached.map(|&(greatest, _)| greatest)
    }
}

/// The result is monotonic in `value`.
fn bin_of(value: f64, doublings: u32) -> i64 {
    let magnitude = (value.abs().to_bits() >> (MANTISSA_BITS - KEPT_BITS + doublings)) as i64;
    if value < 0.0 { !magnitude } else { magnitude }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch(values: &[f64]) -> Sketch {
        let mut sketch = Sketch::default();
        values.iter().for_each(|&value| sketch.add(value));
        sketch
    }

    #[test]
    fn few_values_give_exact_ranks() {
        let sketch = sketch(&[3.0, -2.0, 0.0, 100.0]);
        assert_eq!(
            [0.0, 25.0, 50.0, 51.0, 100.0].map(|p| sketch.percentile(p).unwrap()),
            [-2.0, -2.0, 0.0, 3.0, 100.0]
        );
        assert_eq!(self::sketch(&[vec![1.0; 999], vec![9.0]].concat()).percentile(99.9), Some(1.0));
        assert_eq!(Sketch::default().percentile(50.0), None);
    }

    #[test]
    fn the_error_and_the_size_are_bounded() {
        let mut random = fastrand::Rng::with_seed(3);
        for (octaves, tolerance) in [(15.0, 0.008), (60.0, 0.032), (1000.0, 1.0)] {
            let mut value = || (random.f64() * octaves).exp2() * if random.bool() { 1.0 } else { -1.0 };
            let mut values: Vec<f64> = (0..20_000).map(|_| value()).collect();
            let sketch = sketch(&values);
            values.sort_by(f64::total_cmp);
            assert!(sketch.bins.capacity() <= MAX_BINS);
            for percent in [1, 25, 50, 90, 99] {
                let (found, exact) = (sketch.percentile(percent as f64).unwrap(), values[200 * percent - 1]);
                assert!((found / exact - 1.0).abs() <= tolerance, "p{percent} of {octaves}: {found} for {exact}");
            }
        }
    }
}
