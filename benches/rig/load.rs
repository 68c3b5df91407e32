//! One client for every server, so that all bear the same client's cost: a thread that keeps one request open on each
//! connection.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use super::samples::seconds;

/// What is submitted, to duly and to the others alike.
pub const TASK: &str = r#"{"command":["gzip","--best","/var/log/archive/2027-01-01.log"]}"#;

pub type Connection = BufReader<UnixStream>;

pub fn connect(socket: &Path) -> Connection {
    BufReader::new(duly::protocol::paths::connect(socket).unwrap())
}

/// Requests a second. `answer` reads the answer to one, and panics unless it was accepted.
pub fn rate(
    socket: &Path,
    connections: usize,
    requests: usize,
    request: &[u8],
    answer: impl Fn(&mut Connection),
) -> f64 {
    let mut connections: Vec<_> = (0..connections.min(requests)).map(|_| connect(socket)).collect();
    let open = connections.len();
    let time = seconds(|| {
        for turn in 0..requests + open {
            let connection = &mut connections[turn % open];
            if turn >= open {
                answer(connection);
            }
            if turn < requests {
                connection.get_mut().write_all(request).unwrap();
            }
        }
    });
    requests as f64 / time
}

/// Tasks a second that duly accepts: single ones, or jobs of `batch`.
pub fn submissions(socket: &Path, connections: usize, batches: usize, batch: usize) -> f64 {
    let request = match batch {
        1 => http_request("POST", "/v1/tasks", TASK),
        _ => http_request("POST", "/v1/jobs", &format!(r#"{{"tasks":[{}]}}"#, vec![TASK; batch].join(","))),
    };
    rate(socket, connections, batches, &request, |connection| drop(http_answer(connection))) * batch as f64
}

pub fn line(connection: &mut Connection) -> String {
    let mut line = String::with_capacity(64);
    assert!(connection.read_line(&mut line).unwrap() > 0, "the server hung up");
    line
}

pub fn http_request(method: &str, path: &str, body: &str) -> Vec<u8> {
    format!("{method} {path} HTTP/1.1\r\nHost: duly\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

/// The body of a success.
pub fn http_answer(connection: &mut Connection) -> Vec<u8> {
    let (status, mut body) = (line(connection), Vec::new());
    loop {
        match line(connection).trim_end().split_once(": ") {
            Some(("content-length", length)) => body.resize(length.parse().unwrap(), 0),
            Some(_) => {}
            None => break,
        }
    }
    connection.read_exact(&mut body).unwrap();
    assert!(status.starts_with("HTTP/1.1 2"), "{status}{}", String::from_utf8_lossy(&body));
    body
}
