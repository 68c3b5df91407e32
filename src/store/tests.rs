use std::{fs, os::unix::fs::FileExt, path::Path};

use super::*;
use crate::model::*;

/// Opens a copy, as if the writer had been killed.
fn open(folder: &Path) -> Result<Writer> {
    let copy = tempfile::tempdir_in(folder.parent().unwrap())?.keep();
    for file in fs::read_dir(folder)?.flatten().filter(|file| file.path().is_file() && file.file_name() != "reserve") {
        fs::copy(file.path(), copy.join(file.file_name()))?;
    }
    Writer::open(Lock::take(&copy)?.unwrap())
}

fn fresh() -> (tempfile::TempDir, Writer) {
    let root = tempfile::tempdir().unwrap();
    let writer = Writer::open(Lock::take(&root.path().join("store")).unwrap().unwrap()).unwrap();
    (root, writer)
}

fn commit(writer: &mut Writer, changes: impl IntoIterator<Item = Change>) {
    let commit = writer.resolve(changes.into_iter().map(Update::Change)).unwrap();
    writer.apply(commit).unwrap();
}

fn task(id: u64, command: &str, stdin: &str) -> Task {
    let spec = TaskSpec {
        command: Some(Command::Shell(command.into())),
        stdin: Some(stdin.as_bytes().to_vec().into()),
        ..TaskSpec::default()
    };
    let Submission { owner, tasks, .. } = Submission::task("ann".into(), spec, false).unwrap();
    let NewTask { requirements, history_key, exec, .. } = tasks[0].clone();
    let (submitted, path) = Default::default();
    let header = TaskHeader {
        parent: None,
        id: Id(id),
        job: None,
        owner,
        submitted,
        periodic: false,
        requirements,
        at: None,
        after: vec![],
        history_key,
        path,
    };
    Task { header, exec }
}

fn put(task: Task) -> Change {
    Change::Task(task.into())
}

fn tables(store: &Store) -> String {
    store.view().under(&[]).map(|pair| char::from(pair.unwrap().0[0])).collect()
}

/// But for its sequence.
fn contents(writer: &Writer) -> Writes {
    let mut writes = writer.store().page(None, usize::MAX).unwrap();
    writes.remove(&[keys::SEQUENCE][..]);
    writes
}

fn recovered(store: &Store) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    store.recover(|record| records.push(record))?;
    Ok(records)
}

#[test]
fn values_of_any_length_come_back_and_never_reach_sleds_unsynced_files() {
    let (_root, mut writer) = fresh();
    let lengths = (3_900..4_010).chain([20_000; 40]).chain([100_000; 20]);
    let tasks: Vec<_> = (1..).zip(lengths).map(|(id, n)| task(id, &"c".repeat(n), &"i".repeat(n))).collect();
    tasks.chunks(7).for_each(|some| commit(&mut writer, some.iter().cloned().map(put)));

    assert_eq!(fs::read_dir(writer.store().folder().join("blobs")).unwrap().count(), 0);
    let reopened = open(writer.store().folder()).unwrap();
    let store = reopened.store();
    assert!(store.0.db.iter().values().all(|value| value.unwrap().len() < 4096));
    assert_eq!(recovered(store).unwrap().len(), tasks.len());
    for task in tasks {
        assert_eq!(store.task(task.header.id, Some(&mut Blobs::new())).unwrap(), Some(task));
    }
}

#[test]
fn a_blob_is_stored_once_and_goes_with_its_last_task() {
    let (_root, mut writer) = fresh();
    commit(&mut writer, [put(task(1, "a", "shared")), put(task(2, "b", "shared"))]);
    assert_eq!(tables(writer.store()), "bqrtt");
    commit(&mut writer, [Change::RemoveTask(Id(1)), Change::RemoveTask(Id(1)), Change::RemoveTask(Id(9))]);
    assert_eq!(tables(writer.store()), "bqrt");
    commit(&mut writer, [Change::Edit(task(2, &"long".repeat(2_000), "edited").into())]);
    assert_eq!(tables(writer.store()), "bqrttt");
    commit(
        &mut writer,
        [Change::Edit(task(2, "short", "edited").into()), put(task(3, "c", "brief")), Change::RemoveTask(Id(3))],
    );
    assert_eq!(tables(writer.store()), "bqrt");
    commit(&mut writer, [Change::RemoveTask(Id(2))]);
    assert_eq!(tables(writer.store()), "q");
}

#[test]
fn a_commit_makes_the_same_store_anywhere() {
    let ((_a, mut leader), (_b, mut follower)) = (fresh(), fresh());
    for changes in [vec![put(task(1, "a", "x")), put(task(2, "b", "y"))], vec![Change::RemoveTask(Id(1))]] {
        let commit = leader.resolve(changes.into_iter().map(Update::Change)).unwrap();
        follower.apply(postcard::from_bytes(&postcard::to_stdvec(&commit).unwrap()).unwrap()).unwrap();
        leader.apply(commit).unwrap();
    }
    assert_eq!(contents(&leader), contents(&follower));
    assert_eq!(tables(follower.store()), "bqrt");
}

#[test]
fn small_and_large_commits_in_any_order_agree_with_a_map_across_crashes() {
    let ((_root, mut writer), mut expected, mut random) = (fresh(), Writes::new(), fastrand::Rng::with_seed(1));
    for sequence in 1..=150 {
        let count = if random.u8(..20) == 0 { 150 } else { random.usize(..12) };
        let write = |_| {
            let value = Raw(vec![random.u8(..); random.usize(..4000)]);
            (Raw(vec![keys::TASK, random.u8(..)]), Some(value).filter(|_| random.u8(..4) > 0))
        };
        let writes = Writes::from_iter((0..count).map(write));
        expected.extend(writes.clone());
        expected.retain(|_, value| value.is_some());
        writer.apply(Commit { sequence, writes }).unwrap();
        if random.u8(..8) == 0 {
            writer = open(writer.store().folder()).unwrap();
        }
        assert!(contents(&writer) == expected && writer.store().sequence().unwrap() == sequence, "after {sequence}");
    }
    assert!(writer.store().view().get::<u64>(&[keys::BATCHES]).unwrap() > Some(10));
}

#[test]
fn a_torn_commit_is_dropped_whole_with_all_after_it_and_the_next_takes_its_place() {
    let (_root, mut writer) = fresh();
    commit(&mut writer, [put(task(1, "a", ""))]);
    let (folder, kept) = (writer.store().folder().to_owned(), contents(&writer));
    let [before, witness] = ["journal", "witness"].map(|file| fs::read(folder.join(file)).unwrap());
    let large = |command: &str| [put(task(2, &command.repeat(2_000), "")), Change::RemoveTask(Id(1))];
    commit(&mut writer, large("b"));
    commit(&mut writer, [put(task(3, "after the damage", ""))]);

    let mut torn = fs::read(folder.join("journal")).unwrap();
    torn[1024..1536].copy_from_slice(&before[1024..1536]);
    fs::write(folder.join("journal"), torn).unwrap();
    assert!(matches!(open(&folder), Err(Error::Damaged(_))), "it had been acknowledged");
    fs::write(folder.join("witness"), witness).unwrap();
    let mut writer = open(&folder).unwrap();
    assert_eq!(contents(&writer), kept);
    commit(&mut writer, large("c"));
    assert_eq!(contents(&open(writer.store().folder()).unwrap()), contents(&writer));
}

#[test]
fn a_second_user_does_not_get_the_lock() {
    let (_root, writer) = fresh();
    assert!(Lock::take(writer.store().folder()).unwrap().is_none());
}

#[test]
fn a_snapshot_that_a_kill_left_half_written_is_no_damage() {
    let (_root, mut writer) = fresh();
    commit(&mut writer, [put(task(1, "a", ""))]);
    fs::write(writer.store().folder().join("snap.00000000000FFFFF.generating"), "half").unwrap();
    assert_eq!(recovered(open(writer.store().folder()).unwrap().store()).unwrap().len(), 1);
}

#[test]
fn a_newer_format_is_refused() {
    let (_root, writer) = fresh();
    fs::write(writer.store().folder().join("format"), "3\n").unwrap();
    assert!(matches!(open(writer.store().folder()), Err(Error::Newer)));
}

#[test]
fn a_record_can_gain_a_field_which_an_older_duly_refuses_to_drop() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Grown {
        everywhere: bool,
        nodes: Vec<String>,
        #[serde(default)]
        reason: Option<String>,
    }
    let (_root, mut writer) = fresh();
    commit(&mut writer, [Change::Drained(Drained { everywhere: true, nodes: [Node::local()].into() })]);
    let grown = Grown { everywhere: true, nodes: vec!["local".into()], reason: None };
    assert_eq!(writer.store().view().get(&[keys::DRAINED]).unwrap().as_ref(), Some(&grown));

    let mut writes = Writes::new();
    values::split(vec![keys::DRAINED], &grown, |key, value| _ = writes.insert(Raw(key), Some(Raw(value))));
    writer.apply(Commit { sequence: 2, writes }).unwrap();
    assert!(matches!(recovered(writer.store()), Err(Error::Newer)));
}

#[test]
fn damage_is_refused_or_has_lost_nothing() {
    let (_root, mut writer) = fresh();
    for round in 0..30 {
        commit(&mut writer, (1..=20).map(|n| put(task(round * 20 + n, &"x".repeat(500), ""))));
        commit(&mut writer, [Change::Progress(Id(round + 1), Progress::new(SteadyTime(1), Queue::Urgent))]);
        if round == 15 {
            // Opening makes a snapshot, after which sled reads only the end of its log.
            writer = open(writer.store().folder()).unwrap();
        }
    }
    let intact = format!("{:?}", recovered(writer.store()).unwrap());
    let path = writer.store().folder().join("db");
    let bytes = fs::read(&path).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for round in 0..24 {
        fs::write(&path, &bytes).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        let at = if round < 3 { 0 } else { random.u64(..bytes.len() as u64) };
        match round % 3 {
            0 => file.set_len(at),
            1 => file.write_all_at(&[0; 4096], at / 4096 * 4096),
            _ => file.write_all_at(&[0x5a; 100], at),
        }
        .unwrap();
        match open(writer.store().folder()).and_then(|damaged| recovered(damaged.store())) {
            Ok(records) => assert!(format!("{records:?}") == intact, "round {round} opened, with records missing"),
            Err(error) => refused += usize::from(matches!(error, Error::Damaged(_))),
        }
    }
    assert!(refused >= 8, "only {refused} were refused");
}

#[test]
fn cleared_attempts_of_format_1_are_recorded_whatever_the_digest_of_their_node() {
    let (_root, mut writer) = fresh();
    commit(&mut writer, [put(task(1, "x", "")), put(task(2, "x", ""))]);
    let clearance = |(task, digest): (u64, u8)| {
        let record = postcard::to_stdvec(&(0u32, "node", 7u64, vec![(task, 1u32)])).unwrap();
        (Raw(keys::digested(keys::CLEARANCE, Digest([digest; 16]))), Some(Raw(record)))
    };
    writer.apply(Commit { sequence: 2, writes: [(1, 0), (2, u8::MAX)].map(clearance).into() }).unwrap();
    let reopened = open(writer.store().folder()).unwrap();
    assert_eq!([1, 2].map(|id| reopened.store().history(Id(id), None).unwrap().unwrap().attempts.len()), [1, 1]);
}
