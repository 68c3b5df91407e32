//! `duly cluster`.

use anyhow::Result;
use hyper::Method;

use super::{
    client::{Client, Request},
    output::note,
};
use crate::model::check_node_name;

pub const EXAMPLES: &str = "Example:\n  duly cluster remove gamma";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make an authority and a certificate for each node; what is in the folder already is kept
    #[cfg(feature = "cluster")]
    #[command(after_help = "Example:\n  duly cluster certs certs alpha=10.0.0.1 beta=10.0.0.2 gamma")]
    Certs {
        folder: std::path::PathBuf,
        /// A node's name and, if etcd is to use its certificate too, the addresses that etcd is reached at
        #[arg(required = true, value_name = "NAME[=HOST,…]")]
        nodes: Vec<String>,
    },
    /// Forget a node that has stopped; whatever it was running is lost
    #[command(after_help = EXAMPLES)]
    Remove {
        #[arg(value_parser = |name: &str| check_node_name(name).map(|()| name.to_owned()))]
        node: String,
    },
}

pub fn main(command: Command, client: impl Fn() -> Result<Client>) -> Result<()> {
    match command {
        #[cfg(feature = "cluster")]
        Command::Certs { folder, nodes } => {
            for file in crate::daemon::make_certificates(&folder, &nodes)? {
                note!("Made {}", file.display());
            }
        }
        Command::Remove { node } => {
            client()?.call(&Request::new(Method::DELETE, format!("/v1/nodes/{node}")))?;
            note!("Removed the node {node}.");
        }
    }
    Ok(())
}
