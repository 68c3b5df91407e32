//! A stand-in for a bad network before etcd: it can deliver each transaction twice, and all of them again later.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Builder,
    sync::Mutex,
};

type Sender = client::conn::http2::SendRequest<Body>;

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    runtime: tokio::runtime::Handle,
    /// The proxy's thread ends when this is dropped.
    _alive: tokio::sync::oneshot::Sender<()>,
}

struct State {
    etcd: Sender,
    transactions: Vec<Request<Bytes>>,
    doubles: bool,
}

impl Proxy {
    pub fn start(etcd: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (listener, etcd) = runtime.block_on(async {
            let stream = TcpStream::connect(etcd.trim_start_matches("http://")).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let handshake = client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), sender)
        });
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { etcd, transactions: Vec::new(), doubles: false }));
        runtime.spawn(serve(listener, state.clone()));
        let (handle, (_alive, dropped)) = (runtime.handle().clone(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || runtime.block_on(dropped));
        Self { url, state, runtime: handle, _alive }
    }

    /// From now on the first answer to each transaction is lost, and the client gets that of a second copy.
    pub fn double(&self) {
        self.state.blocking_lock().doubles = true;
    }

    /// Delivers each transaction so far once more. Returns what `look` saw before and after, with nothing else between.
    pub fn repeat_all<T>(&self, look: impl Fn() -> T) -> (T, T) {
        let mut state = self.state.blocking_lock();
        let before = look();
        let State { etcd, transactions, .. } = &mut *state;
        transactions.iter().for_each(|transaction| self.runtime.block_on(deliver(etcd, transaction)));
        (before, look())
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let state = state.clone();
        // A task of its own, so that a client that gives up does not take its request back.
        let service = service_fn(move |request| {
            let passed = tokio::spawn(pass_on(request, state.clone()));
            async { passed.await.unwrap() }
        });
        let server = server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

async fn pass_on(request: Request<Incoming>, state: Arc<Mutex<State>>) -> hyper::Result<Response<Incoming>> {
    if !request.uri().path().ends_with("/Txn") {
        let mut etcd = state.lock().await.etcd.clone();
        return etcd.send_request(request.map(Body::new)).await;
    }
    let (head, body) = request.into_parts();
    let transaction = Request::from_parts(head, body.collect().await?.to_bytes());
    let mut state = state.lock().await;
    if state.doubles {
        deliver(&mut state.etcd, &transaction).await;
    }
    state.transactions.push(transaction.clone());
    state.etcd.send_request(transaction.map(Body::from)).await
}

async fn deliver(etcd: &mut Sender, transaction: &Request<Bytes>) {
    etcd.send_request(transaction.clone().map(Body::from)).await.unwrap().collect().await.unwrap();
}
