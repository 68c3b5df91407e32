//! Memory, and the part of the machine that the runner may use.

use std::fs::{self, File};

use duly::{
    model::{AttemptId, Cpus, Outcome, Size},
    protocol::runner::{Launch, Report, Request},
};
use nix::{sched::sched_getaffinity, unistd::Pid};

use super::rig::{Rig, until};

const MIB: u64 = 1 << 20;
/// Perl that takes 64 MiB and forks six times. Each fork runs `$ARGV[0]`, and all wait for the file `go`.
const FORKS: &str = r#"$data = "a"; $data x= 64 << 20;
    for (1..6) { next if fork; eval $ARGV[0]; open(F, ">>pids"); print F "$$\n"; close F; last }
    select(undef, undef, undef, 0.05) until -e "go"; 1 while wait > 0"#;

fn perl(rig: &mut Rig, script: &str, argument: &str, limit: Option<u64>) -> AttemptId {
    let launch = Launch { memory_limit: limit.map(Size), ..rig.launch(&["perl", "-e", script, argument]) };
    rig.begin(launch)
}

/// Waits for samples that are at least `least`, checks that none is above `most`, and lets the attempt end.
fn sample_and_end(rig: &mut Rig, attempt: AttemptId, least: u64, most: u64) {
    let mut enough = 0;
    until("memory is sampled", || {
        let memory = rig.report(|report| match report {
            Report::Load(load) => load.attempts.iter().find(|(id, _)| *id == attempt).map(|(_, used)| used.memory),
            _ => None,
        });
        assert!(memory.0 <= most, "{memory}");
        enough += u32::from(memory.0 >= least);
        (enough == 3).then_some(())
    });
    fs::write(rig.path("go"), "").unwrap();
    let end = rig.end(attempt);
    assert!(end.outcome == Outcome::Success && (least..=most).contains(&end.peak_memory.0), "{end:?}");
}

#[test]
fn pages_that_forks_share_count_once() {
    for limit in [None, Some(128 * MIB)] {
        let mut rig = Rig::start();
        let attempt = perl(&mut rig, FORKS, "", limit);
        rig.pids(6);
        sample_and_end(&mut rig, attempt, 64 * MIB, 100 * MIB);
    }
}

#[test]
fn pages_that_forks_have_written_count_for_each() {
    const WRITE: &str = "vec($data, $_ << 12, 8) = 1 for 0..8191";
    let mut rig = Rig::start();
    let limited = perl(&mut rig, FORKS, WRITE, Some(160 * MIB));
    assert_eq!(rig.end(limited).outcome, Outcome::Memory);
    let attempt = perl(&mut rig, FORKS, WRITE, None);
    sample_and_end(&mut rig, attempt, 230 * MIB, 300 * MIB);
}

#[test]
fn files_do_not_count_whether_mapped_or_written() {
    let mut rig = Rig::start();
    File::create(rig.path("data")).unwrap().set_len(200 * MIB).unwrap();
    let map = format!(
        r#"open(F, "<data"); $at = syscall({}, 0, 200 << 20, {}, {}, fileno(F), 0);
           $sum += ord(unpack("P1", pack("Q", $at + ($_ << 12)))) for 0..51199;
           select(undef, undef, undef, 0.05) until -e $ARGV[0]"#,
        libc::SYS_mmap,
        libc::PROT_READ,
        libc::MAP_SHARED,
    );
    let (brief, written) = (perl(&mut rig, &map, "data", None), rig.shell("head -c 100M /dev/zero > big; rm big"));
    // In tmpfs a file is memory.
    if nix::sys::statfs::statfs(rig.folder.path()).unwrap().filesystem_type() != nix::sys::statfs::TMPFS_MAGIC {
        for end in [rig.end(brief), rig.run(written).0] {
            assert!(end.outcome == Outcome::Success && end.peak_memory.0 < 40 * MIB, "{end:?}");
        }
        let attempt = perl(&mut rig, &map, "go", None);
        sample_and_end(&mut rig, attempt, 1, 40 * MIB);
    }
}

#[test]
fn a_brief_peak_counts() {
    let mut rig = Rig::start();
    let attempt = perl(&mut rig, r#"$data = "a"; $data x= 64 << 20"#, "", None);
    assert!(rig.end(attempt).peak_memory.0 > 16 * MIB);
}

#[test]
fn load_is_that_of_the_cpus_that_the_runner_may_use() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpu = (0..).find(|cpu| allowed.is_set(*cpu).unwrap()).unwrap();
    let mut rig = Rig::start_after(&format!("taskset -pc {cpu} $$ > /dev/null"));
    assert_eq!(rig.connect().allowed.cpus, Cpus::ONE);
    let attempt = rig.begin_shell("while :; do :; done", |_| {});
    let busy = rig.report(|report| match report {
        Report::Load(load) if load.used.cpus > load.total.cpus.scaled(0.9) => Some(load.total.cpus),
        _ => None,
    });
    assert_eq!(busy, Cpus::ONE);
    rig.send(Request::Cancel(attempt));
}
