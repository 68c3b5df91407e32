//! Every other command and call, at a usual size and at ten times that: `cargo bench --bench wide [-- GROUP…]`.

mod bulk;
#[path = "../rig/mod.rs"]
mod rig;
mod running;
mod steps;

use self::{
    rig::samples::{Unit, count, number},
    steps::Steps,
};

/// Each with its usual size.
type Story = (usize, fn(&mut Steps, usize));

const GROUPS: &[(&str, Story)] = &[
    ("graph", (20_000, bulk::graph)),
    ("each", (100_000, bulk::each)),
    ("fan", (20_000, bulk::fan)),
    ("singles", (10_000, bulk::singles)),
    ("schedules", (1000, bulk::schedules)),
    ("simulate", (10_000, bulk::simulate)),
    ("shapes", (1000, running::shapes)),
    ("failures", (1000, running::failures)),
    ("at-once", (50, running::at_once)),
    ("backlog", (50_000, running::backlog)),
    ("bytes", (10_000_000, running::bytes)),
];

/// Ten times the work may take this many times as long: sorting and caches account for the rest.
const LINEAR: f64 = 15.0;

fn main() {
    let print = |[group, step, usual, tenfold, growth]: [&str; 5]| {
        println!("| {group:20} | {step:44} | {usual:>14} | {tenfold:>14} | {growth:>14} |");
    };
    let groups = rig::chosen(GROUPS);
    rig::describe_machine();
    print(["group, usual size", "step", "usual", "ten times", "growth"]);
    print(["---", "---", "---:", "---:", "---:"]);
    for (name, (size, story)) in groups {
        let (size, [mut usual, mut tenfold]) = (rig::size(*size).max(2), [Steps::default(), Steps::default()]);
        for _ in 0..rig::rounds(3) {
            story(&mut usual, size);
            story(&mut tenfold, 10 * size);
        }
        let mut group = format!("{name}, {}", count(size));
        for ((step, usual), (_, tenfold)) in usual.0.iter().zip(&tenfold.0) {
            let growth = tenfold.median().unwrap() / usual.median().unwrap();
            let growth = format!("{}{}×", if growth > LINEAR { "STEEP: " } else { "" }, number(growth));
            print([
                &std::mem::take(&mut group),
                step,
                &usual.show(Unit::Seconds),
                &tenfold.show(Unit::Seconds),
                &growth,
            ]);
        }
    }
}
