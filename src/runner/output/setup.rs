//! The `Setup` frame of an attached client, and the standard input that comes with it.
//!
//! The frame is only ever peeked at, so the descriptor stays in the socket, and the runner has a copy only while it
//! starts an attempt. Closing a file on a hung mount blocks, and every new process would have to close this one.

use std::{
    io::{self, ErrorKind},
    mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    thread,
};

use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv},
};

use crate::protocol::stream::{self, HEADER, Tag};

/// The frame's flags, once it has come.
pub fn peek_flags(socket: BorrowedFd) -> io::Result<Option<u8>> {
    let mut frame = [0; HEADER + 1];
    match recv(socket.as_raw_fd(), &mut frame, MsgFlags::MSG_PEEK).map(|length| stream::split(&frame[..length])) {
        Ok(Some((Tag::Setup, &[flags]))) => Ok(Some(flags)),
        Ok(_) => Err(ErrorKind::InvalidData.into()),
        Err(Errno::EAGAIN) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A copy of the client's standard input, which is closed on a thread of its own.
pub struct PassedInput(Option<OwnedFd>);

impl PassedInput {
    /// Nothing if the client passed none.
    pub fn peek(socket: BorrowedFd) -> io::Result<Option<Self>> {
        #[repr(C)]
        struct Rights(libc::cmsghdr, RawFd);

        // Fail with EMFILE if no descriptor is free. `recvmsg` would only report a truncated message.
        drop(socket.try_clone_to_owned()?);
        // SAFETY: all zeroes is valid for both structs, and the buffers outlive the call. There is room for exactly one
        // descriptor, which is new and known to nothing else.
        unsafe {
            let (mut byte, mut rights, mut message) = (0_u8, mem::zeroed::<Rights>(), mem::zeroed::<libc::msghdr>());
            let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
            Errno::result(libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_PEEK | libc::MSG_CMSG_CLOEXEC))?;
            if message.msg_controllen > 0 && rights.0.cmsg_type == libc::SCM_RIGHTS {
                Ok(Some(Self(Some(OwnedFd::from_raw_fd(rights.1)))))
            } else if message.msg_flags & libc::MSG_CTRUNC != 0 {
                Err(io::Error::other("the runner may not receive its standard input; try it through a pipe"))
            } else {
                Ok(None)
            }
        }
    }
}

impl AsFd for PassedInput {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is there until it is dropped").as_fd()
    }
}

impl Drop for PassedInput {
    fn drop(&mut self) {
        let descriptor = self.0.take();
        _ = thread::Builder::new().spawn(move || drop(descriptor));
    }
}
