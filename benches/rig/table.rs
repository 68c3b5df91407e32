//! The table, in Markdown, a row as soon as it is known.

use super::samples::{Samples, Unit, number};

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    fn judge(self, value: Option<f64>, show: impl Fn(f64) -> String) -> String {
        let (sign, bound, met) = match self {
            Self::AtLeast(bound) => ('≥', bound, value.map(|value| value >= bound)),
            Self::AtMost(bound) => ('≤', bound, value.map(|value| value <= bound)),
            Self::None => return String::new(),
        };
        format!("{sign} {}{}", show(bound), met.map_or("", |met| if met { ", met" } else { ", MISSED" }))
    }
}

fn print([measure, ours, other, theirs, ratio, target]: [&str; 6]) {
    println!("| {measure:46} | {ours:>15} | {other:24} | {theirs:>15} | {ratio:>6} | {target:17} |");
}

pub fn heading() {
    print(["measure", "duly", "against", "its figure", "ratio", "target"]);
    print(["---", "---:", "---", "---:", "---:", "---"]);
}

/// The target is for our figure divided by theirs.
pub fn versus(measure: &str, unit: Unit, ours: &Samples, other: &str, theirs: &Samples, target: Target) {
    let ratio = ours.median().zip(theirs.median()).map(|(ours, theirs)| ours / theirs);
    let shown = ratio.map_or(String::new(), |ratio| format!("{}×", number(ratio)));
    let target = target.judge(ratio, |bound| format!("{bound}×"));
    print([measure, &ours.show(unit), other, &theirs.show(unit), &shown, &target]);
}

pub fn median(measure: &str, unit: Unit, ours: &Samples, target: Target) {
    print([measure, &ours.show(unit), "", "", "", &target.judge(ours.median(), |bound| unit.show(bound))]);
}

pub fn alone(measure: &str, unit: Unit, ours: f64, target: Target) {
    median(measure, unit, &Samples::one(ours), target);
}
