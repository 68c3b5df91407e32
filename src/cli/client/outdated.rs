//! A daemon that is older than this program, and still running.

use std::{env, fs, path::Path};

use anyhow::{Result, bail};

use super::{Client, address::Address};
use crate::{
    cli::{commands::control::Daemon, on_demand},
    model::{Code, Refusal},
    protocol::revision,
};

/// Whether the error is an older daemon's answer to a revision of the API that it lacks.
pub fn is_outdated_refusal(error: &anyhow::Error) -> bool {
    let Some(Refusal { code: Code::NotFound, message, .. }) = error.downcast_ref() else { return false };
    message.starts_with("there is no call") && message.contains(&revision::prefix())
}

/// Stops the user's own daemon if the next connection will start this program in its place. Otherwise the error says
/// what to do.
pub fn retire(client: &Client) -> Result<()> {
    // Of several commands at once, only the first must stop a daemon.
    let _lock = if let Address::Own(state) = &client.address { Some(on_demand::lock_startup(state)?) } else { None };
    let running = Client { address: Address::Named(client.address.socket()) };
    if !running.has_outdated_daemon() {
        return Ok(());
    }
    let daemon = Daemon::ask(&running)?;
    let advice = match &client.address {
        _ if daemon.leader.is_some() => "upgrade all nodes of the cluster together",
        Address::Own(state) if was_replaced(daemon.pid, state) => return daemon.stop(&running),
        Address::System => "upgrade it with the new package or `sudo duly install`",
        _ if daemon.supervised => "upgrade it with `duly install`",
        Address::Own(_) => "run `duly stop`, and the next command starts this version",
        Address::Named(_) => "stop it with `duly stop`, and start this version's `duly daemon`",
    };
    bail!("the daemon is an older version of duly, and nothing was done; {advice}. Running tasks go on")
}

/// Whether the daemon was started with no options, from a file that this program has since replaced.
fn was_replaced(pid: u32, state: &Path) -> bool {
    let (Ok(mut program), Ok(words)) = (env::current_exe(), fs::read(format!("/proc/{pid}/cmdline"))) else {
        return false;
    };
    program.as_mut_os_string().push(" (deleted)");
    let usual = [b"\0daemon\0--state\0", state.as_os_str().as_encoded_bytes(), b"\0"].concat();
    words.ends_with(&usual) && fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|file| file == program)
}
