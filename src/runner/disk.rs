//! Threads for the calls that wait for the disk, so that a slow sync delays no cap and no other task.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::poll::{Poller, Ready, Source, Watched};

/// Enough that a small log need not wait for a large one.
const THREADS: usize = 4;

type Work<T> = Box<dyn FnOnce() -> T + Send>;

pub struct Disk<T> {
    work: mpsc::Sender<Work<T>>,
    done: mpsc::Receiver<T>,
    wakeup: Watched<Arc<EventFd>>,
    outstanding: usize,
}

impl<T: Send + 'static> Disk<T> {
    pub fn new(poller: &Poller) -> io::Result<Self> {
        let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (work, queue) = mpsc::channel::<Work<T>>();
        let (finish, done) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let (queue, finish, wakeup) = (queue.clone(), finish.clone(), wakeup.clone());
            thread::Builder::new().name("disk".into()).spawn(move || {
                let next = || queue.lock().ok()?.recv().ok();
                while let Some(work) = next() {
                    _ = finish.send(work());
                    _ = wakeup.write(1);
                }
            })?;
        }
        let mut wakeup = poller.watch(wakeup, Source::Disk, 0);
        wakeup.want(Ready::EPOLLIN);
        Ok(Self { work, done, wakeup, outstanding: 0 })
    }

    pub fn run(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.outstanding += 1;
        self.work.send(Box::new(work)).expect("the disk's threads live as long as it does");
    }

    pub fn take_done(&mut self) -> Vec<T> {
        _ = self.wakeup.read();
        let done: Vec<T> = self.done.try_iter().collect();
        self.outstanding -= done.len();
        done
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }
}
