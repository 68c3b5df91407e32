//! Members of etcd and some nodes, all on loopback, with the certificates that `duly cluster certs` makes.

use std::{
    fs::File,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Output},
    sync::atomic::{AtomicU16, Ordering},
};

use duly::protocol::api::Status;
use tempfile::TempDir;

use crate::harness::{Api, Daemon, until};

pub const NAMES: [&str; 4] = ["alpha", "beta", "gamma", "delta"];

/// Below the range that the kernel hands out, so that no connection takes it before it is listened on.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() % 100) as u16 * 200 + TAKEN.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Member {
    command: Command,
    process: Option<Child>,
    pub url: String,
    pub folder: PathBuf,
}

impl Member {
    pub fn start(&mut self) {
        self.process = Some(self.command.spawn().expect("etcd is installed"));
    }

    pub fn until_up(&self) {
        until("etcd listens", || TcpStream::connect(self.url.rsplit('/').next()?).ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Cluster {
    pub nodes: Vec<Daemon>,
    pub etcd: Vec<Member>,
    settings: String,
    /// The next node's `cluster.etcd`, and more lines of its `[cluster]`.
    pub addresses: Vec<String>,
    pub more: String,
    pub folder: TempDir,
}

impl Cluster {
    pub fn start(settings: &str) -> Self {
        Self::with_quota(settings, 2 << 30)
    }

    /// Three nodes, and an etcd of three members with TLS.
    pub fn with_quota(settings: &str, quota: u64) -> Self {
        let folder = TempDir::new().unwrap();
        let peers = [(); 3].map(|()| format!("https://127.0.0.1:{}", free_port()));
        let all = Vec::from_iter(NAMES.iter().zip(&peers).map(|(name, url)| format!("{name}={url}"))).join(",");
        let member = |(name, peer): (&&str, &String)| {
            let url = format!("https://127.0.0.1:{}", free_port());
            let mut command = Command::new("etcd");
            command.current_dir(&folder).stderr(File::create(folder.path().join(format!("{name}.log"))).unwrap());
            command.args(["--name", name, "--initial-cluster", &all, "--quota-backend-bytes", &quota.to_string()]);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            for side in ["--", "--peer-"] {
                command.arg(format!("{side}client-cert-auth")).arg(format!("{side}trusted-ca-file=certs/ca.pem"));
                command
                    .arg(format!("{side}cert-file=certs/{name}.pem"))
                    .arg(format!("{side}key-file=certs/{name}.key"));
            }
            Member { command, process: None, url, folder: folder.path().join(format!("{name}.etcd")) }
        };
        let etcd = NAMES.iter().zip(&peers).map(member).collect();
        let mut cluster = Self::new(etcd, settings, folder);
        (0..3).for_each(|_| cluster.add_node());
        cluster.until_connected(3);
        cluster
    }

    /// Alpha leads, on one member of etcd.
    pub fn small(nodes: usize) -> Self {
        let mut cluster = Self::on_lone_members(1, 2 << 30);
        cluster.add_nodes(nodes);
        cluster
    }

    /// No nodes yet, and members without TLS that are each an etcd of their own. Like members that were started with
    /// the default settings, they all have the same cluster id.
    pub fn on_lone_members(count: usize, quota: u64) -> Self {
        let (folder, url) = (TempDir::new().unwrap(), || format!("http://127.0.0.1:{}", free_port()));
        let peer = url();
        let member = |name: &&str| {
            let (mut command, client) = (Command::new("etcd"), url());
            command.current_dir(&folder).stderr(File::create(folder.path().join(format!("{name}.log"))).unwrap());
            command.args(["--name", name, "--initial-cluster", &format!("{name}={peer}")]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &url(), "--initial-advertise-peer-urls", &peer]);
            command.args(["--quota-backend-bytes", &quota.to_string()]);
            Member { command, process: None, url: client, folder: folder.path().join(format!("{name}.etcd")) }
        };
        let cluster = Self::new(NAMES[..count].iter().map(member).collect(), "", folder);
        cluster.etcd.iter().for_each(Member::until_up);
        cluster
    }

    fn new(mut etcd: Vec<Member>, settings: &str, folder: TempDir) -> Self {
        let mut certs = Command::new(crate::harness::binary());
        certs.args(["cluster", "certs", "certs"]).args(NAMES.map(|name| format!("{name}=127.0.0.1")));
        assert!(certs.current_dir(&folder).output().unwrap().status.success());
        etcd.iter_mut().for_each(Member::start);
        let addresses = etcd.iter().map(|member| member.url.clone()).collect();
        Self { nodes: Vec::new(), etcd, settings: settings.into(), addresses, more: String::new(), folder }
    }

    /// The next node, which is not running yet. Each has its own name as a label.
    pub fn configure_node(&self, name: &str) -> Daemon {
        let Self { settings, addresses, more, .. } = self;
        let (port, certificates) = (free_port(), self.folder.path().join("certs"));
        Daemon::new(&format!(
            "{settings}\n[cluster]\netcd = {addresses:?}\nnode = {name:?}\nlisten = '127.0.0.1:{port}'\n\
             certificates = {certificates:?}\nlabels = ['is-{name}']\n{more}"
        ))
    }

    pub fn add_node(&mut self) {
        let mut node = self.configure_node(NAMES[self.nodes.len()]);
        node.resume();
        self.nodes.push(node);
    }

    /// One after another, each once the one before is connected.
    pub fn add_nodes(&mut self, count: usize) {
        for _ in 0..count {
            self.add_node();
            self.until_connected(self.nodes.len());
        }
    }

    pub fn until_logged(&self, node: usize, text: &str) {
        until(&format!("the log says {text:?}"), || self.nodes[node].read("daemon.log").contains(text).then_some(()));
    }

    /// A client of this node whose tasks, like every such client's, run in the cluster's folder.
    pub fn api(&self, node: usize) -> Api {
        Api { socket: self.nodes[node].socket.clone(), folder: self.folder.path().into() }
    }

    /// As seen from a node that is running.
    pub fn until_status(&self, node: usize, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        until(what, || {
            let answer = self.api(node).get("/v1/status");
            (answer.status == 200).then(|| answer.ok()).filter(&holds)
        })
    }

    pub fn until_connected(&self, count: usize) {
        let connected = |status: &Status| status.nodes.iter().filter(|node| node.connected).count() == count;
        self.until_status(0, "the nodes are connected", connected);
    }

    /// As seen from a node that is running.
    pub fn leader(&self, node: usize) -> usize {
        let leader = self.until_status(node, "there is a leader", |_| true).leader.unwrap();
        NAMES.iter().position(|name| *name == leader.as_str()).unwrap()
    }

    pub fn duly(&self, node: usize, arguments: &[&str]) -> Output {
        let mut command = Command::new(crate::harness::binary());
        command.arg("--socket").arg(&self.nodes[node].socket).args(arguments).env_remove("DULY_TASK_ID");
        command.current_dir(&self.folder).output().unwrap()
    }
}
