//! `duly ui`: serves the web page on loopback, and relays its calls to the daemon as the user who ran it.

mod guard;
mod page;
mod relay;

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use anyhow::Context;
use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use guard::Guard;
use tokio::net::TcpListener;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    pub port: Option<u16>,
}

struct Server {
    guard: Guard,
    socket: PathBuf,
}

/// Prints the link, and serves until the process is ended.
pub fn main(options: Options, socket: PathBuf) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let port = options.port.unwrap_or(0);
        let listener = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await)
            .with_context(|| format!("cannot listen on 127.0.0.1:{port}; choose another with --port"))?;
        let guard = Guard::new(listener.local_addr()?).context("cannot draw a secret token")?;
        // No browser is started: its arguments would show the token to every local user.
        println!("{}", guard.link());
        eprintln!("Open this link in a browser. Whoever has it can run commands as you, until you press Ctrl-C.");
        let app = Router::new().fallback(answer).with_state(Arc::new(Server { guard, socket }));
        Ok(axum::serve(listener, app).await?)
    })
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let response = match server.guard.admit(request.uri(), request.headers()) {
        Err(denial) => denial.into_response(),
        Ok(target) if target.path().starts_with("/v1/") => relay::send(&server.socket, target, request).await,
        Ok(target) => page::file(target.path()),
    };
    guard::confine(response)
}
