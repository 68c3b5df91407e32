use expect_test::{Expect, expect};

use crate::model::{JobSpec, MAX_JOB_TASKS, Schedule, Submission, document::JobFile};

/// The job in a file, or the message that its owner would see.
pub fn read(bytes: &[u8]) -> Result<JobSpec, String> {
    let file = JobFile::new("job", bytes)?;
    let job = file.job()?;
    let checked = match job.schedule {
        Some(_) => Schedule::new("owner".into(), job.clone().into()).map(drop),
        None => Submission::job("owner".into(), job.clone(), false).map(drop),
    };
    checked.map(|()| job).map_err(|refusal| file.locate(refusal).message)
}

fn check(texts: &[&str], expected: Expect) {
    let messages: Vec<_> = texts.iter().map(|text| read(text.as_bytes()).unwrap_err()).collect();
    expected.assert_eq(&messages.join("\n"));
}

#[test]
fn a_cycle_is_refused_with_its_path() {
    let task = |name, after| format!("[[tasks]]\nname = '{name}'\ncommand = 'true'\nafter = {after}\n");
    let three = [task("a", "[]"), task("b", "['a', 'd']"), task("c", "'b'"), task("d", "'c'")].concat();
    let ring: String =
        (0..50).map(|n| format!(r#"{{"name": "{n}", "command": "x", "after": "{}"}}"#, (n + 1) % 50) + "\n").collect();
    check(
        &[&three, &task("me", "'me'"), &ring],
        expect![[r#"
        job:5: the dependencies form a cycle: "b" after "d" after "c" after "b"
        job:1: the dependencies form a cycle: "me" after "me"
        job:1: the dependencies form a cycle: "0" after "1" after "2" after "3" after "4" after "5" after "6" after "7" after "8" after "9" after "10" after "11" after "12" after "13" after "14" after "15" after "16" after "17" after "18" after "19" after 30 more after "0""#]],
    );
}

#[test]
fn a_mistyped_word_gets_its_place_and_the_nearest_known_one() {
    check(
        &[
            "[[tasks]]\ncommand = 'x'\nwhithin = '4h'",
            "[[task]]\ncommand = 'x'",
            "{\"command\": \"x\"}\n\n{\"comand\": \"x\"}",
            "{\n\"tasks\": [\n{\"command\": \"x\", \"retry\": 2}]}",
            "[[tasks]]\nname = 'extract'\ncommand = 'x'\n\n[[tasks]]\nname = 'load'\ncommand = 'x'\nafter = ['extrct']",
        ],
        expect![[r#"
            job:3: unknown field "whithin"; did you mean "within"? (in `whithin = '4h'`)
            job:1: unknown field "task"; did you mean "tasks"? (in `[[task]]`)
            job:3: unknown field "comand"; did you mean "command"?
            job:3: unknown field "retry"; did you mean "retries"? (in tasks[0].retry)
            job:5: task "load" depends on "extrct", which is not in this job; did you mean "extract"?"#]],
    );
}

#[test]
fn a_bad_value_gets_its_place_and_what_to_write() {
    let task = |field: &str| format!("[[tasks]]\ncommand = 'x'\n{field}");
    let fields =
        ["within = 90", "memory = '512'", "cap = '5M'", "cap = '0s'", "cpus = -1", "at = 'soon'", "env = { A = 1 }"];
    check(
        &fields.map(task).each_ref().map(String::as_str),
        expect![[r#"
        job:3: the duration 90 needs a unit: 90s, 90m or 90h (in `within = 90`)
        job:3: the size 512 needs a unit: 512M or 512G (in `memory = '512'`)
        job:3: "5M" could mean minutes or months: write m for minutes, or d for days (in `cap = '5M'`)
        job:1: task number 1 of the job has a `cap` or `memory` of zero, which would kill it at once; leave it out for no limit
        job:3: "-1" is not a number of CPUs such as 2, 0.5 or all (in `cpus = -1`)
        job:3: "soon" is not a time such as 10m, 18:30, 2027-03-01 18:30 or one in RFC 3339 (in `at = 'soon'`)
        job:3: invalid type: integer `1`, expected a string (put it in quotes) (in `env = { A = 1 }`)"#]],
    );
    check(
        &[
            "",
            "[[tasks]]\nname = 'a'",
            "timezone = 'UTC'\n[[tasks]]\ncommand = 'x'",
            "schedule = '@daily'\n[[tasks]]\ncommand = 'x'",
        ],
        expect![[r#"
            job: the job has no tasks
            job:1: task "a" has no command
            job: `timezone` has a meaning only in a job with a `schedule`
            job: a job with a `schedule` needs a `name`"#]],
    );
}

#[test]
fn what_editors_and_other_programs_do_to_a_file_is_named() {
    check(
        &[
            "name =\u{a0}'x'",
            "{\"command\": \"x\", \"cpus\": NaN}\n{}",
            "{\"retries\": 2.0}",
            "[{\"command\": \"x\"},\n{}]",
        ],
        expect![[r#"
            job:1: missing opening quote, expected `'` (in `name = 'x'`); the line has a no-break space, so type it again
            job:1: expected value
            job:1: invalid type: floating point `2.0`, expected a whole number from 0 up (in retries)
            job:2: task number 2 of the job has no command"#]],
    );
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let locks: Vec<_> = (0..101).map(|lock| lock.to_string()).collect();
    check(
        &[
            &"{}\n".repeat(MAX_JOB_TASKS + 1),
            &format!(r#"{{"command": ["echo", "{}"]}}"#, "x".repeat(128 << 10)),
            &format!(r#"{{"command": "x", "name": "{}"}}"#, "x".repeat(1025)),
            &format!(r#"{{"command": "x", "locks": {locks:?}}}"#),
        ],
        expect![[r#"
            job: the job has more tasks than the limit of 1000000
            job:1: task number 1 of the job has an argument over Linux's limit of 128K; pass the data in `stdin`
            job:1: task number 1 of the job has a name, key, lock or label over the limit of 1024 bytes
            job:1: task number 1 of the job has more locks, labels or needs than the limit of 100"#]],
    );
}

#[test]
fn a_job_reads_the_same_in_every_form_however_it_was_saved() {
    let forms = [
        "[\n{\"name\": \"a\", \"command\": \"x\\ny\"},\n{\"command\": [\"z\"], \"after\": \"a\"}]\n",
        "[[tasks]]\nname = 'a'\ncommand = '''\nx\ny'''\n[[tasks]]\ncommand = ['z']\nafter = 'a'\n",
        "{\n\"tasks\": [{\"name\": \"a\", \"command\": \"x\\ny\"},\n{\"command\": [\"z\"], \"after\": [\"a\"]}]\n}\n",
        "{\"name\": \"a\", \"command\": \"x\\ny\"}\n{\"command\": [\"z\"], \"after\": \"a\"}\n",
    ];
    let clean = read(forms[0].as_bytes());
    assert!(clean.is_ok());
    for text in forms {
        for saved in [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), format!("\n\t\n{}", text.trim_end())] {
            assert_eq!(read(saved.as_bytes()), clean, "{saved:?}");
        }
    }
}
