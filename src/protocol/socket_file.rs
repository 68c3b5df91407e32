//! The file of a listening socket. Nobody can connect once it has been deleted, so its owner watches it and listens
//! anew.

use std::{
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{MetadataExt, lchown},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
    time::Duration,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::paths;

/// The wait between a change to the file and `restore`, so that `rm -r` of its folder does not find a new file there.
pub const RESTORE_DELAY: Duration = Duration::from_millis(250);

/// A device and an inode. A bound socket keeps those of its file and its folder from being used again.
type FileId = (u64, u64);

pub struct SocketFile {
    path: PathBuf,
    mode: u32,
    owner: Option<u32>,
    folder: Option<FileId>,
    /// The file that this process made, as opposed to systemd's or a successor's.
    made: Option<FileId>,
}

impl SocketFile {
    /// Listens at `path`, unless systemd has passed a listener that can still be reached.
    pub fn listen(
        path: &Path,
        mode: u32,
        owner: Option<u32>,
        inherited: Option<UnixListener>,
    ) -> io::Result<(Self, UnixListener)> {
        let passed = inherited.as_ref().map(UnixListener::local_addr).transpose()?;
        let path = passed.as_ref().map_or(Some(path), |address| address.as_pathname()).unwrap_or(Path::new(""));
        let mut file = Self { path: path.into(), mode, owner, folder: path.parent().and_then(file_id), made: None };
        let listener = match inherited {
            Some(listener) if file.folder.is_none() => listener,
            inherited => file.bind().or_else(|error| inherited.ok_or(error))?,
        };
        listener.set_nonblocking(true).map(|()| (file, listener))
    }

    fn bind(&mut self) -> io::Result<UnixListener> {
        let listener = paths::listen(&self.path, self.mode)?;
        lchown(&self.path, self.owner, None)?;
        self.made = file_id(&self.path);
        Ok(listener)
    }

    /// A descriptor that becomes readable when the file may be gone. There is none once the user is out of watches.
    pub fn watch(&self) -> Option<OwnedFd> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
        inotify.add_watch(&self.path, AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MOVE_SELF).ok()?;
        Some(inotify.into())
    }

    /// A new listener, if the file is gone. A folder that has been made anew is left to whoever made it.
    pub fn restore(&mut self) -> Option<UnixListener> {
        if file_id(&self.path).is_some() || self.path.parent().and_then(file_id) != self.folder {
            return None;
        }
        let listener = self.bind().and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let path = self.path.display();
        match &listener {
            Ok(_) => log::warn!("the socket {path} was deleted; listening there again"),
            Err(error) => log::error!("the socket {path} was deleted, and cannot be made again: {error}; restart duly"),
        }
        listener.ok()
    }

    pub fn remove(self) {
        if self.made.is_some() && self.made == file_id(&self.path) {
            fs::remove_file(self.path).ok();
        }
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
