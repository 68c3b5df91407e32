//! The API's listening socket, which comes back if its file is deleted.

use std::{
    io,
    os::unix::net,
    path::Path,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{Interest, unix::AsyncFd},
    net::{UnixListener, UnixStream, unix::SocketAddr},
    sync::watch,
    time::sleep,
};

use crate::protocol::{
    paths,
    socket_file::{RESTORE_DELAY, SocketFile},
};

#[derive(Clone)]
pub struct Listener {
    current: watch::Sender<Arc<UnixListener>>,
    /// Until `close`.
    file: Arc<Mutex<Option<SocketFile>>>,
}

impl Listener {
    /// The system's socket is open to the daemon's group, and any other to its user alone.
    pub fn new(socket: &Path, inherited: Option<net::UnixListener>) -> io::Result<Self> {
        let mode = if socket == Path::new(paths::SYSTEM_SOCKET) { 0o660 } else { 0o600 };
        let (file, listener) = SocketFile::listen(socket, mode, None, inherited)?;
        let current = watch::Sender::new(Arc::new(UnixListener::from_std(listener)?));
        let listener = Self { current, file: Arc::new(Mutex::new(Some(file))) };
        tokio::spawn(listener.clone().keep_file());
        Ok(listener)
    }

    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let mut current = self.current.subscribe();
        loop {
            let listener = current.borrow_and_update().clone();
            tokio::select! {
                biased;
                accepted = listener.accept() => return accepted,
                _ = current.changed() => {}
            }
        }
    }

    /// Removes the file, by which clients tell a daemon that was stopped from one that crashed.
    pub fn close(&self) {
        self.file.lock().expect("a panic ends the daemon").take().into_iter().for_each(SocketFile::remove);
    }

    async fn keep_file(self) -> Option<()> {
        let mut is_new = true;
        loop {
            match self.with_file(|file| file.watch()) {
                Some(watch) => {
                    // SAFETY: an `OwnedFd` stays open until it is dropped.
                    let watch = unsafe { AsyncFd::register_with_interest(watch, Interest::READABLE) }.ok()?;
                    watch.readable().await.ok()?.clear_ready();
                }
                // The file may have gone before it could be watched.
                None if is_new => {}
                None => return None,
            }
            sleep(RESTORE_DELAY).await;
            let restored = self.with_file(SocketFile::restore);
            is_new = restored.is_some();
            if let Some(listener) = restored {
                self.current.send_replace(Arc::new(UnixListener::from_std(listener).ok()?));
            }
        }
    }

    fn with_file<T>(&self, act: impl FnOnce(&mut SocketFile) -> Option<T>) -> Option<T> {
        self.file.lock().expect("a panic ends the daemon").as_mut().and_then(act)
    }
}
