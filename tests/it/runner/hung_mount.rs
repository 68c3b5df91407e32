//! Mounts that only one test sees, and a file system that stops answering.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
    process::Command,
};

use nix::sched::{CloneFlags, unshare};

/// From now on, this thread and the processes that it starts have mounts of their own.
pub fn own_mounts() {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(&["--make-rprivate"], Path::new("/"));
}

pub fn mount(arguments: &[&str], target: &Path) {
    assert!(Command::new("mount").args(arguments).arg(target).status().unwrap().success());
}

pub fn unmount(target: &Path) {
    assert!(Command::new("umount").args(["--lazy", "--no-canonicalize"]).arg(target).status().unwrap().success());
}

/// A FUSE mount whose server answers nothing. Whatever waits for it fails when this is dropped.
pub struct HungMount(File);

impl HungMount {
    pub fn new(folder: &Path) -> Self {
        fs::create_dir(folder).unwrap();
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-in", "-t", "fuse", "-o", "fd=0,rootmode=40000,user_id=0,group_id=0", "hung"]).arg(folder);
        assert!(mount.stdin(device.try_clone().unwrap()).status().unwrap().success());
        let mut hung = Self(device);
        // The answer to the kernel's greeting: a length, no error, the request's number, and protocol 7.22.
        let number = hung.take_request();
        let words = [40, 0, 0, 0, 7, 22, 0, 0, 0, 4096_u32];
        let mut answer = words.map(u32::to_ne_bytes).concat();
        answer[8..16].copy_from_slice(&number);
        hung.0.write_all(&answer).unwrap();
        hung
    }

    /// Waits for a request. Once that is taken, not even SIGKILL ends the process that made it.
    pub fn take_request(&mut self) -> [u8; 8] {
        let mut request = vec![0; 1 << 20];
        assert!(self.0.read(&mut request).unwrap() >= 16);
        request[8..16].try_into().unwrap()
    }
}
