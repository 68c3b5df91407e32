// The unwinder, which only backtraces need. As a shared library it adds 0.1 ms to every command.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    duly::model::abort_on_uncaught_panic();
    duly::cli::main()
}
