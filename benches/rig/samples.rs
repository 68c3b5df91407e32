//! Repeated measurements, and how they are shown.

use std::time::Instant;

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Takes turns, so that a disturbance hits all alike. A contestant that is not installed gives nothing.
pub fn alternate<const N: usize>(rounds: usize, mut contestants: [&mut dyn FnMut() -> Option<f64>; N]) -> [Samples; N] {
    let mut all = [(); N].map(|()| Samples::default());
    for _ in 0..super::rounds(rounds) {
        for (samples, measure) in all.iter_mut().zip(&mut contestants) {
            samples.0.extend(measure());
        }
    }
    all
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
    /// Of a whole, shown as a percentage.
    Share,
}

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn one(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let place = sorted.len().checked_sub(1)? as f64 * share;
        let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
        Some(below + (above - below) * place.fract())
    }

    pub fn show(&self, unit: Unit) -> String {
        let [Some(low), Some(median), Some(high)] = [0.25, 0.5, 0.75].map(|share| self.quantile(share)) else {
            return "missing".into();
        };
        match self.0.len() {
            1 => unit.show(median),
            _ => format!("{} ±{:.0}%", unit.show(median), 50.0 * (high - low) / median),
        }
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        const MIB: f64 = (1 << 20) as f64;
        match self {
            Self::Seconds if value < 1.0 => format!("{} ms", number(value * 1e3)),
            Self::Seconds => format!("{} s", number(value)),
            Self::PerSecond => format!("{}/s", number(value)),
            Self::Share => format!("{}%", number(value * 100.0)),
            Self::Bytes if value < MIB => format!("{} B", number(value)),
            Self::Bytes => format!("{} MiB", number(value / MIB)),
        }
    }
}

/// With no more decimals than three digits need, and commas between thousands.
pub fn number(value: f64) -> String {
    let whole = value.round() as u64;
    match value {
        0.0 => "0".into(),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => count(whole as usize),
    }
}

pub fn count(whole: usize) -> String {
    if whole < 1000 { whole.to_string() } else { format!("{},{:03}", count(whole / 1000), whole % 1000) }
}
