//! What a panic does. A panic in a parser refuses that input. Any other panic is an impossible state, and ends the
//! process.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

#[cfg(panic = "abort")]
compile_error!("build duly with panic = \"unwind\": otherwise one bad request could end the daemon");

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `parse`, and turns its panic into a message. `parse` must change nothing that outlives it.
pub fn catch_panic<T>(parse: impl FnOnce() -> T) -> Result<T, String> {
    let was_catching = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    CATCHING.set(was_catching);
    result.map_err(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("duly failed on this input, which is a bug in duly: {:.200}", cause.unwrap_or("no cause was given"))
    })
}

/// Without this, a panic would end only its own thread or async task, and the rest would carry on without it.
pub fn abort_on_uncaught_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !CATCHING.get() {
            report(panic);
            std::process::abort();
        }
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, os::unix::process::ExitStatusExt, process::Command, thread};

    use super::*;

    /// The hook is for a whole process, so the test runs itself again in a child.
    #[test]
    fn only_a_panic_outside_a_parser_ends_the_process() {
        const IN_CHILD: &str = "DULY_TEST_PANIC";
        if env::var_os(IN_CHILD).is_some() {
            abort_on_uncaught_panic();
            let nested = catch_panic(|| assert!(catch_panic(|| panic!("inner")).is_ok(), "outer"));
            println!("{}", nested.unwrap_err());
            thread::spawn(|| panic!("impossible")).join().ok();
            return;
        }
        let (folder, mut child) = (tempfile::tempdir().unwrap(), Command::new(env::current_exe().unwrap()));
        child.args(["only_a_panic_outside_a_parser", "--nocapture"]).env(IN_CHILD, "").current_dir(&folder);
        let output = child.output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("a bug in duly: outer"), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("impossible"), "{output:?}");
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    }
}
